"""Run the image models over photos, and publish their output.

A photo is known by its content, and goes through each model only once. In this module a `role` is a model's
field in `ExtractionConfig`: "detector", "backbone" or "captioner".
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from loky import cpu_count
from PIL import Image

from kbtools.console.messages import argument
from kbtools.console.progress import log, progress
from kbtools.datasets.photos import Photo, digest_photos
from kbtools.errors import BadInput, KbtoolsError
from kbtools.files.durable import atomic_write
from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.runtime.distributed import current_ranks
from kbtools.runtime.prefetch import prefetch
from kbtools.runtime.pretrained import split_revision
from kbtools.runtime.resources import require_disk
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.vision.extraction.config import NONE, ExtractionConfig
from kbtools.vision.extraction.image_models import Captioner, GridBackbone, ImageModel, RegionDetector
from kbtools.vision.photos import decode, read_photo
from kbtools.vision.store import FeatureStore, write_store
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace

PREFETCH_BATCHES = 4
MAX_PARTIAL_BATCHES = 16  # each waits for more photos of its shape

# By a photo's digest: the store that already holds a model's output for it, and its key there.
_StoredOutputs = dict[str, tuple[FeatureStore, str]]


class _ModelInput(NamedTuple):
    pixels: np.ndarray
    original_size: tuple[int, int]


class Extractor:
    """The image models of one `ExtractionConfig`. Each is loaded when a photo first needs it."""

    def __init__(self, config: ExtractionConfig, runtime: Runtime) -> None:
        self.config = config
        self.runtime = runtime.for_inference()
        self._models: dict[str, ImageModel] = {}

    def load(self, role: str) -> ImageModel:
        """Return the "detector", "backbone" or "captioner", loading it on first use."""
        if role not in self._models:
            if role == "detector":
                self._models[role] = RegionDetector(self.config.detector, self.runtime)
            elif role == "backbone":
                self._models[role] = GridBackbone(self.config.backbone, self.config.grid, self.runtime)
            else:
                self._models[role] = Captioner(self.config.captioner, self.config.captions, self.runtime)
        return self._models[role]

    def describe(self, photo: Image.Image, name: str) -> ImageContent:
        """Run every model on one decoded photo, and return what a feature store would hold under the key `name`."""
        content = ImageContent(name)
        with reuse_freed_memory():
            if self.config.detector != NONE:
                content = replace(self._run_one("detector", photo), image=name)
            if self.config.backbone != NONE:
                grid = self._run_one("backbone", photo)
                content = replace(content, tags=grid.tags, grid=grid)
            if self.config.captions:
                content = replace(content, captions=self._run_one("captioner", photo).captions)
        return content

    def run_model(self, role: str, photos: Mapping[str, Path]) -> Iterator[tuple[str, ImageContent | BadInput]]:
        """Run one model over photo files, in batches of equal shape, while threads decode the next ones.

        Yields:
            Each photo's key with the model's output, or with the error that reading it raised, in no set order.
        """
        if not photos:
            return
        model = self.load(role)
        batches: dict[tuple[int, ...], dict[str, _ModelInput]] = {}
        with reuse_freed_memory(), ThreadPoolExecutor(cpu_count()) as pool:
            inputs = prefetch(partial(_read_input, model), photos.values(), pool, PREFETCH_BATCHES * model.batch_size)
            for key, model_input in zip(photos, inputs, strict=True):
                if isinstance(model_input, BadInput):
                    yield key, model_input
                    continue
                batches.setdefault(model_input.pixels.shape, {})[key] = model_input
                fullest = max(batches, key=lambda shape: len(batches[shape]))
                if len(batches[fullest]) == model.batch_size or len(batches) > MAX_PARTIAL_BATCHES:
                    yield from _run_batch(model, batches.pop(fullest))
            for batch in batches.values():
                yield from _run_batch(model, batch)

    def _run_one(self, role: str, photo: Image.Image) -> ImageContent:
        model = self.load(role)
        [(_, content)] = _run_batch(model, {"": _ModelInput(model.preprocess(photo), photo.size)})
        return content


def _read_input(model: ImageModel, path: Path) -> _ModelInput | BadInput:
    try:
        photo = decode(read_photo(path), str(path))
        return _ModelInput(model.preprocess(photo), photo.size)
    except BadInput as error:
        return error


def _run_batch(model: ImageModel, batch: Mapping[str, _ModelInput]) -> Iterator[tuple[str, ImageContent]]:
    contents = model.run(np.stack([model_input.pixels for model_input in batch.values()]))
    for (key, model_input), content in zip(batch.items(), contents, strict=True):
        yield key, model.postprocess(content, model_input.original_size)


class ExtractionJob:
    """An extraction of one set of photos into a workspace. It resumes after a kill, and is shared among ranks.

    Attributes:
        failed: The problem with each photo that has been left out so far.
    """

    def __init__(
        self, workspace: Workspace, photos: Mapping[str, Photo], config: ExtractionConfig, runtime: Runtime
    ) -> None:
        self.workspace = workspace
        self.photos = dict(sorted(photos.items()))
        self.config = config.pinned()
        self.extractor = Extractor(self.config, runtime)
        self.uses_bf16 = runtime.uses_bf16
        self.failed: dict[str, str] = {}

    def publish_features(self) -> Artifact:
        """Run the backbone and the detector. The grid is an artifact of its own, and an input of the features."""
        config = self.config
        grid = None
        if config.backbone != NONE:
            grid = self._publish(kinds.GRID, "backbone", {"grid": config.grid})
        extraction = {"detector": config.detector, "backbone": config.backbone, "grid": config.grid}
        return self._publish(kinds.FEATURES, "detector", {}, extraction, grid)

    def publish_captions(self) -> Artifact:
        """Run the captioner."""
        extraction = {"captioner": self.config.captioner, "captions": self.config.captions}
        return self._publish(kinds.CAPTIONS, "captioner", {"captions": self.config.captions}, extraction)

    def _publish(
        self,
        kind: kinds.Kind,
        role: str,
        options: Mapping[str, int],
        extraction: Mapping[str, object] | None = None,
        grid: Artifact | None = None,
    ) -> Artifact:
        """Publish one model's output.

        Args:
            kind: The kind of artifact to make.
            role: The model to run.
            options: The settings that change this model's output.
            extraction: The `ExtractionConfig` fields to record, so that the artifact can be made again.
            grid: The backbone's output, whose tags are copied to each image.
        """
        name, revision = split_revision(getattr(self.config, role))
        model_settings = {**options, "model": name, "revision": revision, "bf16": self.uses_bf16}

        def build(stage: Stage) -> dict[str, object]:
            stored = {} if name == NONE else self._find_stored_outputs(kind, model_settings)
            self._run_on_new_photos(role, stored, stage.work)
            if not current_ranks().is_main:
                return {}
            contents = self._collect_outputs(role, stored, stage.work, FeatureStore(grid) if grid else None)
            return {**write_store(stage.out, contents), "failed": self.failed}

        settings: dict[str, object] = {"pass": model_settings, "photos": digest_photos(self.photos)}
        if extraction:
            settings["extraction"] = extraction
        recipe = Recipe(kind, settings, {"grid": grid} if grid else {})
        artifact = self.workspace.publish(recipe, build, distributed=True)
        self.failed |= artifact.metrics["failed"]
        return artifact

    def _find_stored_outputs(self, kind: kinds.Kind, model_settings: dict[str, Any]) -> _StoredOutputs:
        """Look through the workspace for what the same model made of any photo."""
        name = model_settings["model"]
        stored: _StoredOutputs = {}
        other_revisions = set()
        for path in sorted((self.workspace.artifacts / kind.name).glob("*")):
            try:
                artifact = Artifact.open(path)
            except KbtoolsError:
                continue
            other = artifact.settings.get("pass", {})
            if other | {"model": name} == model_settings:  # the same weights may go by another name
                store = FeatureStore(artifact)
                stored |= {digest: (store, image) for digest, image in store.by_digest.items()}
            elif name in other.values() and other.get("revision") != model_settings["revision"]:
                other_revisions.add(other.get("revision"))
        if other_revisions and not stored:
            reason = "has changed since it was last used"
            if other_revisions == {None}:
                reason = "was last used by an older kbtools, which did not record its revision"
            log.warning("%s %s, so the photos go through it again", name, reason)
        return stored

    def _run_on_new_photos(self, role: str, stored: _StoredOutputs, work: Path) -> None:
        """Save in `work` the model's output for each photo that has none yet, or add the photo to `failed`."""
        readable = {image: photo for image, photo in self.photos.items() if image not in self.failed}
        new_images = []
        if getattr(self.config, role) != NONE:
            new_images = [
                image
                for image, photo in readable.items()
                if photo.digest not in stored and not _output_path(work, photo).exists()
            ]
        ranks = current_ranks()
        new_images = ranks.broadcast(new_images)  # a quick rank's files must not change a slow one's list
        self._require_disk(role, len(new_images), work)
        shard = {image: Path(self.photos[image].path) for image in new_images[ranks.rank :: ranks.count]}
        with progress(f"Running the {role}", len(readable), " photos", len(readable) - len(new_images)) as bar:
            for image, output in self.extractor.run_model(role, shard):
                if isinstance(output, BadInput):
                    self.failed[image] = str(output)
                else:
                    _save_output(_output_path(work, self.photos[image]), output)
                bar.update(ranks.count)
        for failed in ranks.all_gather(self.failed):
            self.failed |= failed
        if len(self.failed) == len(self.photos):
            raise BadInput(f"None of the photos could be read. {next(iter(self.failed.values()))}")

    def _require_disk(self, role: str, photo_count: int, work: Path) -> None:
        # Float16 vectors of the default models' widths.
        bytes_per_photo = {"backbone": 2 * 2048 * self.config.grid**2, "detector": 2 * 256 * 16, "captioner": 4096}
        # Each output is written twice: on its own, to resume from, and then into the store.
        size = 2 * photo_count * bytes_per_photo[role]
        remedy = f"Lower {argument('grid')}, or leave the grid out with {argument('backbone', NONE)}"
        require_disk(work, size, f"Running the {role} on {photo_count:,} photos", remedy)

    def _collect_outputs(
        self, role: str, stored: _StoredOutputs, work: Path, grid: FeatureStore | None
    ) -> Iterator[ImageContent]:
        """Yield each readable photo's content, from an earlier store or from `work`."""
        for image, photo in self.photos.items():
            if image in self.failed:
                continue
            if photo.digest in stored:
                store, stored_image = stored[photo.digest]
                content = store[stored_image]
            elif getattr(self.config, role) == NONE:
                content = ImageContent(image)
            else:
                content = _load_output(_output_path(work, photo))
            if role == "detector":
                content = replace(content, tags=grid[image].tags if grid else ())
            yield replace(content, image=image, digest=photo.digest)


def _output_path(work: Path, photo: Photo) -> Path:
    return work / f"{photo.digest}.npz"


def _save_output(path: Path, content: ImageContent) -> None:
    with atomic_write(path) as draft:
        np.savez(draft, **{name: value for name, value in vars(content).items() if value is not None})


def _load_output(path: Path) -> ImageContent:
    with np.load(path) as saved:
        return ImageContent(
            image="",
            boxes=saved["boxes"],
            scores=saved["scores"],
            labels=tuple(saved["labels"].tolist()),
            tags=tuple(saved["tags"].tolist()),
            vectors=saved.get("vectors"),
            captions=tuple(saved["captions"].tolist()),
        )
