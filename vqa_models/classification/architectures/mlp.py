"""The MLP and question-only baselines."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from kbtools.layers.dropout import Dropout
from kbtools.layers.masking import last_valid_state, masked_mean
from kbtools.layers.recurrent import Gru
from vqa_models.classification.answer_head import AnswerHead
from vqa_models.classification.batch import ClassifierBatch
from vqa_models.classification.classifier import Classifier, Output, Shapes
from vqa_models.classification.config import ClassifierConfig


@dataclass(frozen=True)
class MlpConfig(ClassifierConfig):
    """The MLP's sizes. The question and the image are each projected to `input_width`, then concatenated."""

    prefer_grid: bool = True
    epochs: int = 20
    question_width: int = 256
    input_width: int = 384
    width: int = 512
    layers: int = 1
    dropout: float = 0.3
    word_dropout: float = 0.4


def _dense(input_width: int, output_width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(input_width, output_width), nn.ReLU(), Dropout(dropout))


class Mlp(Classifier):
    """The MLP of Marino et al. 2019: the question and the pooled image, concatenated, then dense layers.

    Departures. The question GRU is trained from scratch, as skip-thought's weights are not used. The
    pooled image is the mean of the grid or the regions, with their labels.
    """

    PRESETS: ClassVar = {
        "small": MlpConfig(),
        "paper": MlpConfig(
            question_width=2400,
            input_width=1024,
            width=2048,
            layers=3,
            dropout=0.5,
            word_dropout=0.0,
            answers=2000,
            tokens=26,
            regions=100,
            loss="sampled-ce",
            learning_rate=1e-4,
            epochs=500,
        ).as_published(),
    }

    def __init__(self, config: MlpConfig, shapes: Shapes) -> None:
        joint_width = 2 * config.input_width if self.SEES_IMAGE else config.input_width
        super().__init__(config, shapes, memory_key_width=joint_width)
        self.word_dropout = Dropout(config.word_dropout)
        self.gru = Gru(shapes.word_width, config.question_width, batch_first=True)
        self.question = _dense(config.question_width, config.input_width, config.dropout)
        self.image = _dense(shapes.region_width, config.input_width, config.dropout) if self.SEES_IMAGE else None
        self.hidden = nn.Sequential(_dense(joint_width + self.recalled_width, config.width, config.dropout))
        for _ in range(config.layers - 1):
            self.hidden.append(_dense(config.width, config.width, config.dropout))
        self.head = AnswerHead(config.width, shapes, config.read_answers)

    def forward(self, batch: ClassifierBatch) -> Output:
        """Return the answers' logits, and the attention over memories."""
        tokens = batch["tokens"]  # [B, T]
        states, _ = self.gru(self.word_dropout(self.words(tokens)))  # [B, T, question_width]
        joint = self.question(last_valid_state(states, tokens != 0))  # [B, input_width]
        if self.image:
            image = self.image(masked_mean(self.regions(batch), batch["region_mask"]))
            joint = torch.cat([joint, image], 1)  # [B, 2 * input_width]
        joint, memory_weights = self.with_memories(joint, joint, batch)
        logits = self.head(self.hidden(joint), batch, self.words)  # [B, A]
        return Output(logits, memory_weights=memory_weights)


class QuestionOnly(Mlp):
    """The MLP without the image, which measures how much a dataset's questions give away."""

    SEES_IMAGE = False
