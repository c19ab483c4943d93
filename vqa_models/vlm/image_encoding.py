"""Turn prompts and their photos into a model's inputs, running the image encoder once for each photo."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import safetensors.torch
import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from kbtools.runtime.recent import LruCache
from vqa_models.vlm.decoding import accepts_image_features, is_on_gpu
from vqa_models.vlm.prompt import ChatTemplate
from vqa_models.vlm.query import LazyPhoto

MAX_PHOTO_THREADS = 8

Inputs = dict[str, Any]


class FeatureCache(Protocol):
    """Keeps image features between processes, by the photo's digest."""

    def get(self, digest: str) -> bytes | None: ...

    def put(self, digest: str, features: bytes) -> None: ...


class PromptEncoder:
    """Makes a model's inputs, with image features in place of pixels where it accepts them.

    On a GPU, photos are decoded by several threads and encoded in batches.

    Args:
        model: An image-text-to-text model.
        template: Its chat template.
        photo_count: How many photos' features to keep in memory.
        feature_cache: Where to keep them between processes.
    """

    def __init__(
        self, model: Any, template: ChatTemplate, photo_count: int, feature_cache: FeatureCache | None
    ) -> None:
        self._model = model
        self._template = template
        self._feature_cache = feature_cache
        self._recent: LruCache[str, Any] = LruCache(photo_count)

    def __call__(self, prompts: Sequence[tuple[LazyPhoto, str]]) -> list[Inputs]:
        """Return the inputs for each photo and prompt."""
        if is_on_gpu(self._model):
            with ThreadPoolExecutor(MAX_PHOTO_THREADS) as pool:
                processed = list(pool.map(self._process, prompts))
        else:
            processed = list(map(self._process, prompts))
        inputs = [dict(each.to(self._model.device, self._model.dtype)) for each in processed]
        if not accepts_image_features(self._model) or not all("pixel_values" in each for each in inputs):
            return inputs
        digests = [photo.digest for photo, _ in prompts]
        features = self._features(dict(zip(digests, inputs, strict=True)))
        return [
            {name: value for name, value in each.items() if not name.startswith("pixel_")}
            | {"mm_encoder_outputs": {"image": features[digest]}}
            for digest, each in zip(digests, inputs, strict=True)
        ]

    def _process(self, photo_and_prompt: tuple[LazyPhoto, str]) -> Any:
        photo, prompt = photo_and_prompt
        return self._template.process(prompt, photo.load())

    def _features(self, inputs: Mapping[str, Inputs]) -> dict[str, Any]:
        """Return the image encoder's output by the photo's digest, from a cache where one has it."""
        features = {}
        batches = defaultdict(list)
        for digest, each in inputs.items():
            if digest in self._recent:
                features[digest] = self._recent[digest]
            elif stored := self._feature_cache and self._feature_cache.get(digest):
                features[digest] = self._as_output(safetensors.torch.load(stored)["tokens"])
            else:
                batches[each["pixel_values"].shape if is_on_gpu(self._model) else digest].append(digest)
        for digests in batches.values():
            features |= self._encode({digest: inputs[digest] for digest in digests})
        for digest, output in features.items():
            self._recent[digest] = output
        return features

    def _encode(self, batch: Mapping[str, Inputs]) -> dict[str, Any]:
        encode = self._model.base_model.get_image_features
        first = next(iter(batch.values()))
        names = [name for name in inspect.signature(encode).parameters if name in first]
        output = encode(
            **{name: torch.cat([each[name] for each in batch.values()]) for name in names}, return_dict=True
        )
        # Some decoders read more than one list of tokens for a photo. Such an output can be neither split nor stored.
        if set(output) - {"last_hidden_state", "pooler_output"} or len(output.pooler_output) != len(batch):
            if len(batch) == 1:
                return dict.fromkeys(batch, output)
            return {digest: self._encode({digest: each})[digest] for digest, each in batch.items()}
        # Always rounded, so that an answer does not depend on whether its photo was in the cache.
        rounded = {digest: tokens.bfloat16() for digest, tokens in zip(batch, output.pooler_output, strict=True)}
        if self._feature_cache:
            for digest, tokens in rounded.items():
                self._feature_cache.put(digest, safetensors.torch.save({"tokens": tokens.contiguous()}))
        return {digest: self._as_output(tokens) for digest, tokens in rounded.items()}

    def _as_output(self, tokens: torch.Tensor) -> Any:
        return BaseModelOutputWithPooling(pooler_output=[tokens.to(self._model.device, self._model.dtype)])
