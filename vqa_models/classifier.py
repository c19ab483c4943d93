"""What every classifier shares: its inputs, its word table and its output."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from kbtools.layers.regions import region_vectors, region_width
from kbtools.layers.words import WordTable
from kbtools.training.task import Batch
from vqa_models.config import ClassifierConfig


@dataclass(frozen=True)
class Shapes:
    """The sizes that come from the data. A width of 0 means that input is absent."""

    words: int
    word_width: int
    pixel_width: int
    memory_width: int
    answer_words: np.ndarray  # [A, W] word ids

    @property
    def region_width(self) -> int:
        return region_width(self.word_width, self.pixel_width)


class Output(NamedTuple):
    logits: Tensor  # [B, A]
    region_weights: Tensor | None = None  # [B, R]
    memory_weights: Tensor | None = None  # [B, M]
    word_weights: Tensor | None = None  # [B, T]

    def of(self, question: int) -> "Output":
        """One question's part, without the batch axis."""
        return Output._make(None if part is None else part[question] for part in self)


class Classifier(nn.Module):
    """Maps a batch to answer logits.

    A batch has `tokens` [B, T] (0 pads), the region arrays with `region_mask` [B, R], and, with
    ArticleNet, `memories` [B, M, D] with `memory_mask`. Any mask may be all False.
    """

    PRESETS: ClassVar[dict[str, ClassifierConfig]]

    def __init__(self, config: Any, shapes: Shapes) -> None:
        super().__init__()
        self.words = WordTable(shapes.words, shapes.word_width)

    def regions(self, batch: Batch) -> Tensor:
        return region_vectors(batch, self.words)

    def word_tables(self) -> list[WordTable]:
        return [module for module in self.modules() if isinstance(module, WordTable)]

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError
