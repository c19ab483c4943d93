"""Run the pixel passes over photos."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from kbtools.errors import BadInput
from kbtools.training.allocator import reusing_memory
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.vision.extraction_config import NONE, ExtractionConfig
from kbtools.vision.passes import Backbone, Captioner, Detector, Pass
from kbtools.vision.photos import decode, read_photo

BATCHES_AHEAD = 4
BATCHES_WAITING = 16  # for more photos of their shape


class Extractor:
    """Each model is loaded when a photo first needs it."""

    def __init__(self, config: ExtractionConfig, runtime: Runtime) -> None:
        self.config, self.runtime = config, runtime
        self.load = cache(self._load)

    def describe(self, photo: Image.Image, name: str) -> ImageContent:
        """One photo, as the feature store would hold it."""

        def run(kind: str) -> ImageContent:
            return self.load(kind).run(self.load(kind).prepare(photo)[None].copy())[0]

        with reusing_memory():
            content = replace(ImageContent("") if self.config.detector == NONE else run("detector"), image=name)
            if self.config.backbone != NONE:
                grid = run("backbone")
                content = replace(content, tags=grid.tags, grid=grid)
            return replace(content, captions=run("captioner").captions) if self.config.captions else content

    def run_pass(self, kind: str, photos: Mapping[str, Path]) -> Iterator[tuple[str, ImageContent | BadInput]]:
        """Each photo's key with its content, or with why it has none, in no set order."""
        if not photos:
            return
        model = self.load(kind)
        waiting: dict[tuple[int, ...], dict[str, np.ndarray]] = {}

        def run(shape: tuple[int, ...]) -> Iterable[tuple[str, ImageContent]]:
            batch = waiting.pop(shape)
            return zip(batch, model.run(np.stack(list(batch.values()))), strict=True)

        with reusing_memory():
            for key, pixels in _decoded(model, photos):
                if isinstance(pixels, BadInput):
                    yield key, pixels
                    continue
                waiting.setdefault(pixels.shape, {})[key] = pixels
                fullest = max(waiting, key=lambda shape: len(waiting[shape]))
                if len(waiting[fullest]) == model.batch_size or len(waiting) > BATCHES_WAITING:
                    yield from run(fullest)
            for shape in list(waiting):
                yield from run(shape)

    def _load(self, kind: str) -> Pass:
        if kind == "detector":
            return Detector(self.config.detector, self.runtime)
        if kind == "backbone":
            return Backbone(self.config.backbone, self.config.grid, self.runtime)
        return Captioner(self.config.captioner, self.config.captions, self.runtime)


def _decoded(model: Pass, photos: Mapping[str, Path]) -> Iterator[tuple[str, np.ndarray | BadInput]]:
    """Threads decode a few batches ahead of the model."""

    def prepare(key: str) -> tuple[str, np.ndarray | BadInput]:
        try:
            return key, model.prepare(decode(read_photo(photos[key]), str(photos[key])))
        except BadInput as error:
            return key, error

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        submitted = (pool.submit(prepare, key) for key in photos)
        ahead: deque[Future] = deque(islice(submitted, BATCHES_AHEAD * model.batch_size))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield ahead.popleft().result()
