"""A small network that scores a question's candidate answers by their features."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

Features = Mapping[str, float]

DECIMALS = 5


class Scorer(nn.Module):
    """A linear layer plus one hidden layer, then a softmax over the candidates and "none of them", whose logit is 0.

    Args:
        names: The features that it reads.
        hidden: The hidden layer's width, which may be 0.
        gate: A feature by which the hidden layer's output is multiplied, so that only the linear layer counts where it
            is 0.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, names: Sequence[str], hidden: int, gate: str | None = None) -> None:
        super().__init__()
        self.names = list(names)
        self.gate = gate
        self.register_buffer("mean", torch.zeros(len(names)))
        self.register_buffer("scale", torch.ones(len(names)))
        self.bias = nn.Parameter(torch.zeros(()))
        self.linear = nn.Parameter(torch.zeros(len(names)))
        self.hidden = nn.Parameter(torch.randn(len(names), hidden) / len(names) ** 0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.output = nn.Parameter(torch.zeros(hidden))

    def forward(self, features: Tensor) -> Tensor:
        """features [..., F] -> logits [...]."""
        inputs = (features - self.mean) / self.scale
        nonlinear = (inputs @ self.hidden + self.hidden_bias).relu() @ self.output
        if self.gate:
            nonlinear = nonlinear * features[..., self.names.index(self.gate)]
        return self.bias + inputs @ self.linear + nonlinear

    def to_array(self, candidates: Sequence[Features]) -> np.ndarray:
        """Return candidates' features in this network's order: [C, F]."""
        rows = [[features[name] for name in self.names] for features in candidates]
        return np.array(rows, np.float32).reshape(len(candidates), len(self.names))

    @torch.inference_mode()
    def logits(self, candidates: Sequence[Features]) -> np.ndarray:
        """Return each candidate's logit."""
        return self(torch.from_numpy(self.to_array(candidates)).to(self.mean.device)).double().cpu().numpy()

    def probabilities(self, candidates: Sequence[Features]) -> np.ndarray:
        """Return each candidate's probability. What they leave of 1 is the probability that none is right."""
        logits = self.logits(candidates)
        return np.exp(logits - np.logaddexp.reduce(logits, initial=0.0))

    def to_json(self) -> dict[str, Any]:
        """Return the features' names and the rounded weights."""
        state = {name: np.round(value.double().cpu().numpy(), DECIMALS) for name, value in self.state_dict().items()}
        return {"names": self.names, "gate": self.gate} | {name: value.tolist() for name, value in state.items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Rebuild what `to_json` returned."""
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
            scorer = cls(record["names"], len(record["output"]), record["gate"])
        scorer.load_state_dict({name: torch.tensor(record[name]) for name in scorer.state_dict()})
        return scorer


class ScoredQuestion(NamedTuple):
    """A training question: its candidates' features, and the accuracy from 0 to 1 that each would score."""

    candidates: Sequence[Features]
    accuracies: Sequence[float]
