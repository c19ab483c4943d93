"""Sentences as vectors."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from kbtools.layers.masking import masked_mean
from kbtools.layers.pretrained import from_pretrained
from kbtools.layers.vocabulary import pad_rows
from kbtools.training.allocator import reusing_memory
from kbtools.training.batches import in_order
from kbtools.training.runtime import Runtime

MOST_TOKENS = 96


class SentenceEncoder:
    """The mean of a transformer's last states, as the sentence-transformers MiniLM and MPNet models expect."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.runtime, self.tokenizer = runtime, from_pretrained(AutoTokenizer, name)
        dtype = torch.bfloat16 if runtime.uses_bf16 else torch.float32
        self.model = from_pretrained(AutoModel, name, dtype=dtype).to(runtime.torch_device).eval()
        self.width: int = self.model.config.hidden_size

    @torch.inference_mode()
    @reusing_memory()
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        tokens = self.tokenizer(list(texts), truncation=True, max_length=MOST_TOKENS)["input_ids"]
        lengths, vectors = (np.array([len(each) for each in tokens]), np.empty((len(texts), self.width), np.float32))
        for indices in in_order(len(texts), 64 if self.runtime.torch_device.type == "cpu" else 1024, lengths):
            ids = pad_rows([tokens[at] for at in indices], np.int64, self.tokenizer.pad_token_id or 0)
            batch = self.runtime.tensors(
                {"input_ids": ids, "attention_mask": np.arange(ids.shape[1]) < lengths[indices, None]}
            )
            states = self.model(**batch).last_hidden_state
            vectors[indices] = masked_mean(states.float(), batch["attention_mask"]).cpu().numpy()
        return vectors
