"""Fit a `Scorer` on the shared training loop."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kbtools.text.padding import pad_rows
from kbtools.training.batches import Batches
from kbtools.training.loop import FitResult, Schedule, fit
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task
from vqa_models.vlm.scorer import ScoredQuestion, Scorer

MIN_SCALE = 1e-3
CPU = Runtime("cpu", "fp32")  # a few hundred weights are not worth a GPU's launches


class ScorerTask(Task):
    """Maximise the likelihood of a right answer, or of "none of them" where no candidate is right.

    Args:
        scorer: It is trained in place.
        learning_rate: Adam's.
        penalty: The factor on the squared distance of its weights from where they start.
    """

    def __init__(self, scorer: Scorer, learning_rate: float, penalty: float) -> None:
        super().__init__()
        self.scorer = scorer
        self.learning_rate = learning_rate
        self.penalty = penalty
        self.start = {name: value.detach().clone() for name, value in scorer.named_parameters() if "bias" not in name}

    def logits(self, batch: Batch) -> Tensor:
        """Return the candidates' logits [B, C], padding included."""
        return self.scorer(batch["features"])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.logits(batch).masked_fill(~batch["is_candidate"], -1e4)
        log_total = torch.logaddexp(logits.logsumexp(1), logits.new_zeros(()))
        accuracies = batch["accuracies"]
        log_right = (logits + accuracies.clamp(min=1e-20).log()).logsumexp(1)
        distance = sum((getattr(self.scorer, name) - start).square().sum() for name, start in self.start.items())
        return {"loss": (log_total - accuracies.amax(1) * log_right).mean() + self.penalty * distance}

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.Adam(self.parameters(), self.learning_rate)]


def to_arrays(scorer: Scorer, questions: Sequence[ScoredQuestion]) -> dict[str, np.ndarray]:
    """Pad questions into `features` [Q, C, F], `accuracies` [Q, C] and `is_candidate` [Q, C]."""
    accuracies = pad_rows([question.accuracies for question in questions], np.float32, fill=-1)
    is_candidate = accuracies >= 0
    features = np.zeros((*accuracies.shape, len(scorer.names)), np.float32)
    features[is_candidate] = scorer.to_array([each for question in questions for each in question.candidates])
    return {"features": features, "accuracies": accuracies.clip(min=0), "is_candidate": is_candidate}


def mean_and_scale(arrays: Mapping[str, np.ndarray]) -> tuple[Tensor, Tensor]:
    """Return each feature's mean and standard deviation over all candidates. A constant feature's scale is 1."""
    features = torch.from_numpy(arrays["features"][arrays["is_candidate"]])
    deviations = features.std(0, correction=0)
    return features.mean(0), deviations.where(deviations > MIN_SCALE, 1.0)


def fit_scorer(
    task: ScorerTask, arrays: Mapping[str, np.ndarray], schedule: Schedule, batch_size: int, seed: int, folder: Path
) -> FitResult:
    """Train a task on what `to_arrays` returned, keeping its checkpoint in `folder`."""

    def collate(indices: np.ndarray, _: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: array[indices] for name, array in arrays.items()}

    return fit(task, Batches(len(arrays["features"]), batch_size, seed, collate), schedule, CPU, folder, "Verifier")
