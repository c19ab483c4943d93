"""Encode sentences as unit vectors, through sentence-transformers."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.runtime.pretrained import NO_HUB_KERNELS, explain_load_errors, locate, quiet_transformers
from kbtools.training.runtime import Runtime

MAX_TOKENS = 96
BATCH_SIZES = {"cpu": 64, "cuda": 1024, "mps": 256}
BATCH_TOKENS = {"cpu": 1024, "cuda": 65_536, "mps": 8192}
E5_PROMPTS = {"query": "query: ", "document": "passage: "}


class SentenceEncoder:
    """A pretrained sentence encoder, with the pooling and the prompts that it was trained with.

    Args:
        name: A Hugging Face id or a folder, pinned or not.
        runtime: The device and precision.
        mean_pooling: Average the token states and add no prompt, whatever the model asks for.
    """

    def __init__(self, name: str, runtime: Runtime, mean_pooling: bool = False) -> None:
        runtime = runtime.for_inference()
        source, commit = locate(name)
        with explain_load_errors(source), quiet_transformers():
            self.model = SentenceTransformer(
                source,
                revision=commit,
                device=str(runtime.torch_device),
                trust_remote_code=False,
                model_kwargs=NO_HUB_KERNELS | {"dtype": torch.bfloat16 if runtime.uses_bf16 else torch.float32},
            )
        self.model.eval()
        self.model.max_seq_length = min(MAX_TOKENS, self.model.max_seq_length or MAX_TOKENS)
        if not any(self.model.prompts.values()) and _is_e5(source):
            self.model.prompts = dict(E5_PROMPTS)
        self.mean_pooling = mean_pooling
        self.batch_size = BATCH_SIZES[runtime.torch_device.type]
        self.batch_tokens = BATCH_TOKENS[runtime.torch_device.type]

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Encode documents as unit vectors [texts, width]."""
        return self._encode(texts, self.model.encode_document)

    def encode_queries(self, texts: Sequence[str]) -> np.ndarray:
        """Encode search queries as unit vectors [texts, width]."""
        return self._encode(texts, self.model.encode_query)

    @torch.inference_mode()
    @reuse_freed_memory()
    def encode_phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """Encode phrases as `encode` does, in batches of equal length. Padding would be much of a phrase's cost."""
        prompt = self.model.prompts.get("document") or ""
        texts = [prompt + phrase for phrase in phrases]
        token_ids = self.model.tokenizer(texts, truncation=True, max_length=self.model.max_seq_length)["input_ids"]
        lengths = np.array([len(ids) for ids in token_ids])
        order = []
        batches = []
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length).tolist()
            order += rows
            inputs = torch.tensor([token_ids[row] for row in rows], device=self.model.device)
            for batch in inputs.split(self.batch_tokens // int(length)):
                features = {"input_ids": batch, "attention_mask": torch.ones_like(batch)}
                batches.append(self.model(features)["sentence_embedding"].float())
        return torch.nn.functional.normalize(torch.cat(batches)).cpu().numpy()[np.argsort(order)]

    @reuse_freed_memory()
    def _encode(self, texts: Sequence[str], encode: Callable[..., torch.Tensor]) -> np.ndarray:
        options = {"batch_size": self.batch_size, "show_progress_bar": False}
        if self.mean_pooling:
            states = self.model.encode(list(texts), prompt="", output_value="token_embeddings", **options)
            vectors = torch.stack([token_states.float().mean(0) for token_states in states])
        else:
            vectors = encode(list(texts), convert_to_tensor=True, **options)
        return torch.nn.functional.normalize(vectors.float()).cpu().numpy()


def _is_e5(source: str) -> bool:
    """Tell whether a model is of the E5 family, which names its prompts only in its model card."""
    if re.search(r"(?:^|[-_])e5[-_](?:small|base|large)(?!.*instruct)", Path(source).name.lower()):
        return True
    card = Path(source, "README.md")
    return card.is_file() and all(prompt.encode() in card.read_bytes() for prompt in E5_PROMPTS.values())
