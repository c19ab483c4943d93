"""A pretrained vision-language model that proposes short answers, and scores given ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from kbtools.errors import BadInput
from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.runtime.pretrained import from_pretrained, pin, quiet_transformers, split_revision
from kbtools.runtime.recent import LruCache
from kbtools.text.words import words
from kbtools.training.runtime import Runtime
from vqa_models.vlm.answers import Proposal, merge_answers, spell
from vqa_models.vlm.cpu_model import speed_up_bf16, speed_up_fp32
from vqa_models.vlm.decoding import (
    GenerateDecoder,
    PhotoPrefix,
    SpecialTokens,
    Tokens,
    TreeDecoder,
    supports_tree_decoding,
)
from vqa_models.vlm.fetching import fetch_weights
from vqa_models.vlm.image_encoding import FeatureCache, PromptEncoder
from vqa_models.vlm.packing import can_pack_bf16, can_pack_fp16
from vqa_models.vlm.precision import batch_size_of, precision_of
from vqa_models.vlm.prompt import ChatTemplate
from vqa_models.vlm.query import BEAMS, AnswerModel, LazyPhoto, Query

MAX_CACHED_PHOTOS = 8
# Image processors' switches for cutting a photo into tiles, each of which costs a pass of the image encoder.
TILING_OPTIONS = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")

Decoder = TreeDecoder | GenerateDecoder


class VisionLanguageModel(AnswerModel):
    """An image-text-to-text model with its processor. Not for use by two threads at once.

    It keeps the keys and values of the last few photos, so a second question runs only its own words, and `score`
    after `propose` runs only the candidates.

    Args:
        name: A Hugging Face id or a folder, pinned or not.
        runtime: The device and precision.
        adapter: The folder of a LoRA adapter, as `peft` saves one.
        feature_cache: Where to keep the image encoder's outputs.
    """

    def __init__(
        self,
        name: str,
        runtime: Runtime | None = None,
        adapter: Path | None = None,
        feature_cache: FeatureCache | None = None,
    ) -> None:
        runtime = (runtime or Runtime()).for_inference()
        name = pin(name)
        self.processor = load_processor(name)
        self.template = ChatTemplate(self.processor, split_revision(name)[0])
        fetch_weights(name)
        self.model = _load_model(name, runtime, adapter)
        self._special = _special_tokens(self.model, self.processor.tokenizer)
        self._decodes_as_tree = supports_tree_decoding(self.model) and self.template.has_image_token
        photo_count = max(MAX_CACHED_PHOTOS, batch_size_of(runtime))
        self._photo_prefixes: LruCache[tuple[str, str], PhotoPrefix] = LruCache(photo_count)
        self._encode = PromptEncoder(self.model, self.template, photo_count, feature_cache)
        self._last_prefill: tuple[Decoder, dict[Query, int]] | None = None

    def propose_batch(self, queries: Sequence[Query], beams: int = BEAMS) -> list[list[Proposal]]:
        if not queries:
            return []
        with torch.inference_mode(), quiet_transformers(), reuse_freed_memory():
            decoder, prompts = self._prefill(queries)
            searches = decoder.search([prompts[query] for query in queries], beams)
        decode = self.processor.tokenizer.decode
        outputs = ([Proposal(decode(reply), each) for reply, each in replies.items()] for replies in searches)
        return [merge_answers(proposals)[:beams] for proposals in outputs]

    def score_batch(self, candidates: Sequence[tuple[Query, str]]) -> list[float]:
        if empty := [answer for _, answer in candidates if not words(answer)]:
            raise BadInput(f"The candidate answer {empty[0]!r} has no word to score. Leave it out.")
        if not candidates:
            return []
        with torch.inference_mode(), quiet_transformers(), reuse_freed_memory():
            decoder, prompts = self._prefill([query for query, _ in candidates])
            capitalise = [self._prefers_capitals(log_probs) for log_probs in decoder.first_log_probs]
            replies = []
            for query, answer in candidates:
                text = spell(answer, capitalise[prompts[query]])
                replies.append((prompts[query], self.template.answer_tokens(self.template.render(query.message), text)))
            return decoder.score(replies)

    def _prefers_capitals(self, first_log_probs: torch.Tensor) -> bool:
        best = first_log_probs.exp().topk(min(BEAMS, len(first_log_probs)))
        initials = [self.processor.tokenizer.decode([token]).strip()[:1] for token in best.indices.tolist()]
        probabilities = list(zip(initials, best.values.tolist(), strict=True))
        upper = sum(probability for initial, probability in probabilities if initial.isupper())
        lower = sum(probability for initial, probability in probabilities if initial.islower())
        return upper >= lower

    def _prefill(self, queries: Sequence[Query]) -> tuple[Decoder, dict[Query, int]]:
        """Return a decoder that has run some queries' prompts, and each query's index in it."""
        if self._last_prefill is None or not self._last_prefill[1].keys() >= set(queries):
            distinct = list(dict.fromkeys(queries))
            prompts = [(query.photo, self.template.render(query.message)) for query in distinct]
            decoder: Decoder
            if self._decodes_as_tree:
                decoder = TreeDecoder(self.model, self._split_at_photos(prompts), self._special)
            else:
                decoder = GenerateDecoder(self.model, self._encode(prompts), self._special)
            self._last_prefill = decoder, {query: index for index, query in enumerate(distinct)}
        return self._last_prefill

    def _split_at_photos(self, prompts: Sequence[tuple[LazyPhoto, str]]) -> list[tuple[PhotoPrefix, Tokens]]:
        """Return each prompt's start, which questions about one photo share, and its tokens after the photo."""
        halves = [(photo, *self.template.split_at_photo(prompt)) for photo, prompt in prompts]
        starts = dict.fromkeys((photo, start) for photo, start, _ in halves)
        prefixes = {
            (photo, start): self._photo_prefixes[photo.digest, start]
            for photo, start in starts
            if (photo.digest, start) in self._photo_prefixes
        }
        missing = [each for each in starts if each not in prefixes]
        for (photo, start), inputs in zip(missing, self._encode(missing), strict=True):
            prefixes[photo, start] = self._photo_prefixes[photo.digest, start] = PhotoPrefix(inputs)
        return [(prefixes[photo, start], tokens) for photo, start, tokens in halves]


def load_processor(name: str) -> Any:
    """Load a model's processor, set to give each photo as one tile."""
    processor = from_pretrained(AutoProcessor, name)
    for option in TILING_OPTIONS:
        if hasattr(processor.image_processor, option):
            setattr(processor.image_processor, option, False)
    return processor


def _load_model(name: str, runtime: Runtime, adapter: Path | None) -> Any:
    device = runtime.torch_device
    if runtime.uses_bf16:
        model = _load_weights(name, torch.bfloat16, adapter).to(device)
        return speed_up_bf16(model) if device.type == "cpu" and can_pack_bf16() else model
    if device.type != "cpu" or not can_pack_fp16():
        return _load_weights(name, torch.float32, adapter).to(device)
    # Packed straight from the checkpoint's own precision, so that no fp32 copy of the whole model is ever made.
    return speed_up_fp32(_load_weights(name, "auto", adapter), quantize_encoder=precision_of(runtime) == "int8")


def _load_weights(name: str, dtype: torch.dtype | str, adapter: Path | None) -> Any:
    if adapter is None:
        return from_pretrained(AutoModelForImageTextToText, name, dtype=dtype)

    from peft import PeftModel

    # Merged in fp32, since bf16 would round away much of a small update.
    base = from_pretrained(AutoModelForImageTextToText, name, dtype=torch.float32)
    merged = PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()
    return merged if dtype == "auto" else merged.to(dtype)


def _special_tokens(model: Any, tokenizer: Any) -> SpecialTokens:
    configured = model.generation_config.eos_token_id
    end = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])} - {None}
    special = {token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special}
    vocabulary_size = model.get_output_embeddings().out_features
    banned = sorted(token_id for token_id in special - end if token_id < vocabulary_size)
    full_stop = tokenizer.encode("cat.", add_special_tokens=False)[-1]
    return SpecialTokens(sorted(end), banned, full_stop, tokenizer.decode)
