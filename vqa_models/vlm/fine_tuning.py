"""Fit the shipped verifier to a user's questions, with any further features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kbtools.training.loop import FitResult
from kbtools.training.task import Batch
from vqa_models.vlm.config import VlmConfig
from vqa_models.vlm.scorer import ScoredQuestion, Scorer
from vqa_models.vlm.scorer_training import ScorerTask, fit_scorer, mean_and_scale, to_arrays
from vqa_models.vlm.verifier import Verifier

# Features of the model's confidence, whose weights fine-tuning does not raise.
CONFIDENCE = ("log_probability", "probability", "best_probability")
# Where new features' weights start, if not at 0. A model that knows the training questions leaves a reader little to
# add on them, so this was chosen on A-OKVQA's.
START_WEIGHTS = {"reader": 0.25}


class FineTuningTask(ScorerTask):
    """A `ScorerTask` with two more weights, for how much more the model is to be trusted on these questions."""

    def __init__(self, scorer: Scorer, learning_rate: float, penalty: float) -> None:
        super().__init__(scorer, learning_rate, penalty)
        self.extra_trust = nn.Parameter(torch.zeros(()))
        self.extra_bias = nn.Parameter(torch.zeros(()))
        self.column = scorer.names.index("log_probability")

    def logits(self, batch: Batch) -> Tensor:
        return super().logits(batch) + self.extra_trust * batch["features"][..., self.column] + self.extra_bias

    @torch.no_grad()
    def keep_extra_trust(self) -> None:
        """Add the two weights to the scorer's own."""
        self.scorer.linear[self.column] += self.extra_trust * self.scorer.scale[self.column]
        self.scorer.bias.add_(self.extra_bias + self.extra_trust * self.scorer.mean[self.column])


def fine_tune(
    start: Verifier,
    names: Sequence[str],
    questions: Sequence[ScoredQuestion],
    config: VlmConfig,
    epochs: int,
    work: Path,
) -> tuple[Verifier, FitResult]:
    """Return a verifier that starts from another, and also reads the features in `names`. Its linear layer is trained.

    A pretrained model may know these very questions, as SmolVLM knows OK-VQA's training ones. So training may lower
    the trust in its probabilities, but any extra trust is used only to fit the other weights, and is then dropped.
    """
    with torch.random.fork_rng(devices=[]):
        scorer = Scorer([*start.scorer.names, *names], len(start.scorer.output), start.scorer.gate)
    arrays = to_arrays(scorer, questions)
    _start_from(scorer, start.scorer, arrays)
    scorer.requires_grad_(False)
    is_trained = torch.tensor([name not in CONFIDENCE for name in scorer.names])
    scorer.linear.requires_grad_().register_hook(lambda gradient: gradient * is_trained)
    task = FineTuningTask(scorer, config.learning_rate, config.weight_decay / len(questions))
    result = fit_scorer(task, arrays, config.schedule(epochs), config.batch_size, config.seed, work)
    if task.extra_trust <= 0:
        task.keep_extra_trust()
    return replace(start, scorer=scorer), result


def _start_from(scorer: Scorer, start: Scorer, arrays: Mapping[str, np.ndarray]) -> None:
    """Give a scorer that has more features the weights of `start`, and `START_WEIGHTS` for the others."""
    known = len(start.names)
    mean, scale = mean_and_scale(arrays)
    state = start.state_dict()
    state["mean"] = torch.cat([start.mean, mean[known:]])
    state["scale"] = torch.cat([start.scale, scale[known:]])
    for name in ("linear", "hidden"):
        state[name] = torch.cat([state[name], torch.zeros_like(getattr(scorer, name)[known:])])
    state["linear"] += torch.tensor([START_WEIGHTS.get(name, 0.0) for name in scorer.names]) * state["scale"]
    scorer.load_state_dict(state)
