"""CCAN: the cross-modality co-attention network."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from kbtools.errors import BadInput
from kbtools.layers.dropout import Dropout
from kbtools.layers.masking import last_valid_state, masked_mean, masked_softmax
from kbtools.layers.recurrent import Lstm
from vqa_models.classification.answer_head import AnswerHead
from vqa_models.classification.batch import ClassifierBatch
from vqa_models.classification.classifier import Classifier, Output, Shapes
from vqa_models.classification.config import ClassifierConfig


@dataclass(frozen=True)
class CcanConfig(ClassifierConfig):
    """CCAN's sizes and dropout rates.

    Attributes:
        ablation: The paper's model number. 1 is the baseline, 2 adds word attention, 3 channel attention, 4 the
            two spatial attention heads, and 5 (the full model) fuses by product where 4 sums.
        bottleneck: The hidden width of the channel attention.
    """

    ablation: int = 5
    loss: str = "kl"
    epochs: int = 18
    lstm_width: int = 256
    width: int = 256
    bottleneck: int = 64
    classifier_width: int = 512
    lstm_dropout: float = 0.3
    dropout: float = 0.1
    input_dropout: float = 0.4
    classifier_dropout: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.ablation <= 5:
            raise BadInput(f"ablation must be one of the paper's models, 1 to 5, not {self.ablation}.")


def soft_threshold(values: Tensor, threshold: Tensor) -> Tensor:
    """Return sign(x) * max(|x| - threshold, 0), computed in two passes."""
    return values - torch.clamp(values, -threshold, threshold)


class ChannelAttention(nn.Module):
    """Residual channel attention, whose output is shrunk by a learned threshold for each image and channel."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.gates = nn.Sequential(nn.Linear(width, bottleneck), nn.ReLU(), nn.Linear(bottleneck, width), nn.Sigmoid())
        self.mix = nn.Linear(width, width)
        # Each channel's threshold, as a fraction of its mean magnitude.
        self.shares = nn.Sequential(
            nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width), nn.Sigmoid()
        )

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        """Refine regions [B, R, D], whose mask is [B, R]."""
        gates = self.gates(masked_mean(regions, mask))  # [B, D]
        residual = self.mix((regions * gates[:, None]).relu())  # [B, R, D]
        magnitude = masked_mean(residual.abs(), mask)  # [B, D]
        threshold = self.shares(magnitude) * magnitude
        return regions + soft_threshold(residual, threshold[:, None].to(residual.dtype))


class SpatialAttention(nn.Module):
    """One head of question-guided attention over the regions."""

    def __init__(self, config: CcanConfig, region_width: int) -> None:
        super().__init__()
        self.regions = _projection(region_width, config)
        self.question = _projection(config.lstm_width, config)
        self.score = nn.Linear(config.width, 1, bias=False)

    def forward(self, regions: Tensor, mask: Tensor, question: Tensor) -> Tensor:
        """Return weights [B, R] for regions [B, R, region_width], given the question [B, lstm_width]."""
        # w·(a * b) = a·(w * b), which never builds the [B, R, D] product.
        query = self.question(question) * self.score.weight  # [B, D]
        scores = (self.regions(regions) @ query[..., None])[..., 0]  # [B, R]
        return masked_softmax(scores, mask)


def _projection(input_width: int, config: CcanConfig) -> nn.Module:
    return nn.Sequential(nn.Linear(input_width, config.width), nn.ReLU(), Dropout(config.dropout))


class Ccan(Classifier):
    """CCAN (Wang, Peng and Lu 2022). The paper gives no equations, so they are rebuilt from its prose.

    Departures. A region also carries its label and box. ArticleNet's memories are read with the
    question as the key, and join the fused vector. The schedule's steps are counted as VQA v1's epochs.
    """

    PRESETS: ClassVar = {
        "small": CcanConfig(),
        "paper": CcanConfig(
            lstm_width=2048,
            width=1024,
            bottleneck=128,
            classifier_width=2048,
            input_dropout=0.0,
            classifier_dropout=0.1,
            regions=36,
            learning_rate=1e-4,
            betas=(0.9, 0.99),
            rate_steps=((0, 1.0), (16, 0.5)),
            batch_size=100,
            epochs=20,
        ).as_published(),
    }

    def __init__(self, config: CcanConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes, memory_key_width=config.lstm_width)
        self.ablation = config.ablation
        self.input_dropout = Dropout(config.input_dropout)
        self.lstm_dropout = Dropout(config.lstm_dropout)
        self.lstm = Lstm(shapes.word_width, config.lstm_width, batch_first=True)
        if config.ablation >= 2:
            self.word_scores = nn.Sequential(
                _projection(config.lstm_width, config), nn.Linear(config.width, 1, bias=False)
            )
        if config.ablation >= 3:
            self.channels = ChannelAttention(shapes.region_width, config.bottleneck)
        if config.ablation >= 4:
            self.first_head = SpatialAttention(config, shapes.region_width)
            self.second_head = SpatialAttention(config, shapes.region_width)
        self.question = _projection(config.lstm_width, config)
        self.image = _projection(shapes.region_width, config)
        self.hidden = nn.Sequential(
            nn.Linear(config.width + self.recalled_width, config.classifier_width),
            nn.ReLU(),
            Dropout(config.classifier_dropout),
        )
        self.head = AnswerHead(config.classifier_width, shapes, config.read_answers)

    def forward(self, batch: ClassifierBatch) -> Output:
        """Return the answers' logits, and whichever attention weights this ablation has."""
        word_mask = batch["tokens"] != 0
        region_mask = batch["region_mask"]
        states, _ = self.lstm(self.input_dropout(self.words(batch["tokens"])))
        states = self.lstm_dropout(states)  # [B, T, lstm_width]
        last_state = last_valid_state(states, word_mask)  # [B, lstm_width]
        regions = self.input_dropout(self.regions(batch))  # [B, R, region_width]

        if self.ablation >= 2:
            word_weights = masked_softmax(self.word_scores(states)[..., 0], word_mask)  # [B, T]
            question = (word_weights[:, None] @ states)[:, 0]
        else:
            word_weights = None
            question = last_state

        if self.ablation >= 3:
            regions = self.channels(regions, region_mask)

        if self.ablation >= 4:
            first_weights = self.first_head(regions, region_mask, last_state)
            second_weights = self.second_head(regions, region_mask, question)
            region_weights = (first_weights + second_weights) / 2  # [B, R]
            image = 2 * (region_weights[:, None] @ regions)[:, 0]  # the paper sums the two heads
        else:
            region_weights = None
            image = masked_mean(regions, region_mask)

        fuse = torch.add if self.ablation == 4 else torch.mul
        joint = fuse(self.question(question), self.image(image))  # [B, D]
        joint, memory_weights = self.with_memories(joint, question, batch)
        logits = self.head(self.hidden(joint), batch, self.words)  # [B, A]
        return Output(logits, region_weights, memory_weights, word_weights)
