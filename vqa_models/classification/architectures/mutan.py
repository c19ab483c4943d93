"""MUTAN: multimodal Tucker fusion."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from kbtools.layers.dropout import Dropout
from kbtools.layers.masking import last_valid_state, masked_mean, masked_softmax
from kbtools.layers.recurrent import Gru
from vqa_models.classification.answer_head import AnswerHead
from vqa_models.classification.batch import ClassifierBatch
from vqa_models.classification.classifier import Classifier, Output, Shapes
from vqa_models.classification.config import ClassifierConfig


@dataclass(frozen=True)
class MutanConfig(ClassifierConfig):
    """MUTAN's sizes and dropout rates.

    Attributes:
        projection_width: The width of each input to a Tucker fusion.
        attention_width: The output width of the fusion that gives the attention.
        fusion_width: The output width of the fusion that gives the answer.
        rank: The number of terms in each fusion.
    """

    prefer_grid: bool = True
    question_width: int = 384
    projection_width: int = 256
    attention_width: int = 64
    fusion_width: int = 384
    rank: int = 3
    glimpses: int = 2
    dropout: float = 0.5
    word_dropout: float = 0.45


def _projection(input_width: int, output_width: int, dropout: float) -> nn.Module:
    return nn.Sequential(Dropout(dropout), nn.Linear(input_width, output_width), nn.Tanh())


class TuckerFusion(nn.Module):
    """Rank-constrained Tucker fusion: the sum over r of Linear_r(x) * Linear'_r(y), with one matrix for each side."""

    def __init__(self, first_width: int, second_width: int, width: int, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.first = nn.Linear(first_width, rank * width)
        self.second = nn.Linear(second_width, rank * width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Fuse two inputs, whose leading axes broadcast, into [..., width]."""
        product = self.first(first) * self.second(second)  # [..., rank * width]
        return product.unflatten(-1, (self.rank, -1)).sum(-2)


class Mutan(Classifier):
    """MUTAN (Ben-younes, Cadene, Cord and Thome 2017) with attention, as used in Marino et al. 2019.

    Departures. The question GRU is trained from scratch, as skip-thought's weights are not used.
    Attention runs over the grid and the image's labels or, with no grid stored, over its regions.
    """

    PRESETS: ClassVar = {
        "small": MutanConfig(),
        "paper": MutanConfig(
            question_width=2400,
            projection_width=310,
            attention_width=510,
            fusion_width=510,
            rank=5,
            word_dropout=0.25,
            answers=2000,
            tokens=26,
            regions=100,
            loss="sampled-ce",
            learning_rate=1e-4,
            batch_size=128,
            epochs=500,
        ).as_published(),
    }

    def __init__(self, config: MutanConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes, memory_key_width=config.projection_width)
        question_width = config.question_width
        region_width = shapes.region_width
        width = config.projection_width
        dropout = config.dropout
        self.word_dropout = Dropout(config.word_dropout)
        self.dropout = Dropout(dropout)
        self.gru = Gru(shapes.word_width, question_width, batch_first=True)

        # The first fusion, of the question with each region, gives the attention.
        self.attended_regions = _projection(region_width, width, dropout)
        self.attending_question = _projection(question_width, width, dropout)
        self.attention_fusion = TuckerFusion(width, width, config.attention_width, config.rank)
        self.attention = nn.Linear(config.attention_width, config.glimpses)

        # The second, of the question with the glimpses, gives the answer.
        self.glimpses = nn.ModuleList(_projection(region_width, width, dropout) for _ in range(config.glimpses))
        self.question = _projection(question_width, width, dropout)
        if self.memory:
            self.memory_key = _projection(region_width + question_width, width, dropout)
        image_width = config.glimpses * width + self.recalled_width
        self.fusion = TuckerFusion(image_width, width, config.fusion_width, config.rank)
        self.head = AnswerHead(config.fusion_width, shapes, config.read_answers)

    def forward(self, batch: ClassifierBatch) -> Output:
        """Return the answers' logits, and the attention over regions and memories."""
        tokens = batch["tokens"]  # [B, T]
        region_mask = batch["region_mask"]
        regions = self.regions(batch)  # [B, R, region_width]
        states, _ = self.gru(self.word_dropout(self.words(tokens)))
        question = last_valid_state(states, tokens != 0)  # [B, question_width]

        fused = self.attention_fusion(self.attended_regions(regions), self.attending_question(question)[:, None])
        attention = masked_softmax(self.attention(self.dropout(fused)).mT, region_mask[:, None])  # [B, G, R]
        attended = (attention @ regions).unbind(1)  # G of [B, region_width]
        glimpses = [project(vector) for project, vector in zip(self.glimpses, attended, strict=True)]

        memory_key = question
        if self.memory:
            memory_key = self.memory_key(torch.cat([masked_mean(regions, region_mask), question], 1))
        image, memory_weights = self.with_memories(torch.cat(glimpses, 1), memory_key, batch)
        joint = self.dropout(self.fusion(image, self.question(question)))  # [B, fusion_width]
        logits = self.head(joint, batch, self.words)  # [B, A]
        return Output(logits, attention.mean(1), memory_weights)
