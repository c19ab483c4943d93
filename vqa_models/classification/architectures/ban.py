"""BAN: bilinear attention networks."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from kbtools.layers.dropout import Dropout
from kbtools.layers.masking import last_valid_state, masked_mean, masked_softmax
from kbtools.layers.recurrent import Gru
from kbtools.layers.words import WordTable
from vqa_models.classification.answer_head import AnswerHead
from vqa_models.classification.architectures.counting import CountingModule
from vqa_models.classification.batch import ClassifierBatch
from vqa_models.classification.classifier import Classifier, Output, Shapes
from vqa_models.classification.config import ClassifierConfig


@dataclass(frozen=True)
class BanConfig(ClassifierConfig):
    """BAN's sizes and dropout rates.

    Attributes:
        attention_rank: The rank of the bilinear attention, as a multiple of `width`.
        frozen_words: Whether to concatenate a second, frozen word table, as the paper does.
    """

    epochs: int = 20
    width: int = 256
    glimpses: int = 2
    attention_rank: int = 1
    frozen_words: bool = False
    dropout: float = 0.3
    word_dropout: float = 0.45
    classifier_dropout: float = 0.5


def _weight_norm_linear(input_width: int, output_width: int) -> nn.Module:
    return weight_norm(nn.Linear(input_width, output_width), dim=None)  # type: ignore[arg-type]


def _projection(input_width: int, output_width: int, dropout: float) -> nn.Module:
    return nn.Sequential(Dropout(dropout), _weight_norm_linear(input_width, output_width), nn.ReLU())


class BilinearAttention(nn.Module):
    """Low-rank bilinear attention logits for every pair of a region and a word, one map for each glimpse."""

    def __init__(self, region_width: int, width: int, rank: int, glimpses: int, dropout: float) -> None:
        super().__init__()
        self.regions = nn.Sequential(_projection(region_width, rank, dropout), Dropout(0.5))
        self.words = _projection(width, rank, dropout)
        # Each glimpse's weight vector, under weight normalisation with one scalar gain.
        self.directions = nn.Parameter(torch.randn(glimpses, rank))
        self.gain = nn.Parameter(self.directions.detach().norm())
        self.biases = nn.Parameter(torch.zeros(glimpses, 1, 1))

    def forward(self, regions: Tensor, words: Tensor) -> Tensor:
        """Map regions [B, R, region_width] and words [B, T, D] to fp32 logits [B, G, R, T]."""
        keys = self.words(words)  # [B, T, rank]
        weights = (self.directions * (self.gain / self.directions.norm())).to(keys.dtype)  # [G, rank]
        # The glimpses scale the words, of which there are fewer than regions.
        keys = (keys[:, None] * weights[:, None]).flatten(1, 2)  # [B, G * T, rank]
        logits = (self.regions(regions) @ keys.mT).unflatten(2, (len(weights), -1))  # [B, R, G, T]
        return logits.transpose(1, 2).float() + self.biases


class Glimpse(nn.Module):
    """One residual step: bilinear pooling of regions and words under an attention map, plus the object count."""

    def __init__(self, region_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.regions = _projection(region_width, width, dropout)
        self.words = _projection(width, width, dropout)
        self.output = nn.Sequential(Dropout(dropout), _weight_norm_linear(width, width))
        self.count = _projection(CountingModule.OUTPUT_WIDTH, width, dropout=0.0)

    def forward(self, regions: Tensor, words: Tensor, attention: Tensor, count: Tensor) -> Tensor:
        """Return the residual [B, D] to add to every word. `attention` is [B, R, T], and `count` [B, 11]."""
        attended = attention.mT @ self.regions(regions)  # [B, T, D]
        pooled = (attended * self.words(words)).sum(1)  # [B, D]
        return self.output(pooled) + self.count(count)


class Ban(Classifier):
    """BAN (Kim, Jun and Zhang 2018) with the counting module, sized for OK-VQA as in Marino et al. 2019.

    Departures. Padded words are masked and the words are averaged, not summed, so that an answer does
    not depend on its batch. The last linear layer has no weight norm. A region also carries its label
    and box. Labels of the whole image are attended to, but not counted.
    """

    PRESETS: ClassVar = {
        "small": BanConfig(),
        "paper": BanConfig(
            width=512,
            attention_rank=3,
            frozen_words=True,
            dropout=0.2,
            word_dropout=0.0,
            answers=2000,
            tokens=14,
            regions=100,
            loss="bce",
            optimizer="adamax",
            learning_rate=1e-3,
            rate_steps=((0, 0.5), (1, 1.0), (2, 1.5), (3, 2.0), (150, 0.5), (180, 0.125)),
            clip=0.25,
            batch_size=256,
            epochs=200,
        ).as_published(),
    }

    def __init__(self, config: BanConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes, memory_key_width=config.width)
        width = config.width
        region_width = shapes.region_width
        self.frozen_words: WordTable | None = None
        if config.frozen_words:
            self.frozen_words = WordTable(shapes.words, shapes.word_width).requires_grad_(False)
        embedding_width = 2 * shapes.word_width if config.frozen_words else shapes.word_width
        self.word_dropout = Dropout(config.word_dropout)
        self.gru = Gru(embedding_width, width, batch_first=True)
        rank = config.attention_rank * width
        self.attention = BilinearAttention(region_width, width, rank, config.glimpses, config.dropout)
        self.counter = CountingModule()
        self.glimpses = nn.ModuleList(Glimpse(region_width, width, config.dropout) for _ in range(config.glimpses))
        self.hidden = nn.Sequential(
            _projection(width + self.recalled_width, 2 * width, dropout=0.0), Dropout(config.classifier_dropout)
        )
        self.head = AnswerHead(2 * width, shapes, config.read_answers)

    def forward(self, batch: ClassifierBatch) -> Output:
        """Return the answers' logits, and the attention over regions, memories and words."""
        tokens = batch["tokens"]  # [B, T]
        word_mask = tokens != 0
        regions = self.regions(batch)  # [B, R, region_width]
        embedded = torch.cat([table(tokens) for table in self.word_tables()], -1)
        states, _ = self.gru(self.word_dropout(embedded))  # [B, T, D]

        # Each glimpse has one softmax over all pairs of a region and a word.
        attention_logits = self.attention(regions, states)  # [B, G, R, T]
        pair_mask = (batch["region_mask"][:, :, None] & word_mask[:, None])[:, None]  # [B, 1, R, T]
        attention = masked_softmax(attention_logits.flatten(2), pair_mask.flatten(2)).view(attention_logits.shape)
        region_logits = attention_logits.masked_fill(~pair_mask, -1e4).amax(3)  # [B, G, R]
        counts = self._count_objects(region_logits, batch)

        words = states
        for glimpse, attention_map, count in zip(self.glimpses, attention.unbind(1), counts, strict=True):
            words = words + glimpse(regions, words, attention_map, count)[:, None]

        joint = masked_mean(words, word_mask)  # [B, D]
        joint, memory_weights = self.with_memories(joint, last_valid_state(states, word_mask), batch)
        logits = self.head(self.hidden(joint), batch, self.words)  # [B, A]
        mean_attention = attention.mean(1)  # [B, R, T]
        return Output(logits, mean_attention.sum(2), memory_weights, mean_attention.sum(1))

    def _count_objects(self, region_logits: Tensor, batch: ClassifierBatch) -> tuple[Tensor, ...]:
        """Return a count [B, 11] for each glimpse of logits [B, G, R], all computed in one pass."""
        glimpses = region_logits.shape[1]
        has_box = batch["region_mask"] & (batch["region_scores"] > 0)
        boxes = batch["boxes"].repeat(glimpses, 1, 1)  # [G * B, R, 4]
        counts = self.counter(boxes, region_logits.transpose(0, 1).flatten(0, 1), has_box.repeat(glimpses, 1))
        return counts.chunk(glimpses)
