"""A classifier as a task for the training core."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kbtools.training.batches import Batches, in_order
from kbtools.training.loop import Schedule
from kbtools.training.optim import adamw, stepwise, warm_up_then_cosine
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task
from vqa_models.batch import Targets, VqaArrays
from vqa_models.classifier import Classifier, Output
from vqa_models.config import ClassifierConfig

EVALUATION_BATCH = 128


def answer_loss(kind: str, logits: Tensor, batch: Batch) -> Tensor:
    """The mean over questions. One with no answer in the vocabulary adds nothing, except to "bce"."""
    classes, credits, votes = batch["classes"], batch["credits"], batch["votes"]
    if kind == "bce":
        return (functional.softplus(logits).sum() - (logits.gather(1, classes) * credits).sum()) / len(logits)
    weights = credits if kind == "soft-ce" else votes
    shares = weights / weights.sum(1, keepdim=True).clamp_min(1e-6)
    if kind == "sampled-ce":
        drawn = (shares / torch.empty_like(shares).exponential_()).argmax(1)
        shares = functional.one_hot(drawn, shares.shape[1]) * (shares > 0)
    entropy = -torch.xlogy(shares, shares).sum() if kind == "kl" else 0
    return (-(logits.log_softmax(1).gather(1, classes) * shares).sum() - entropy) / len(logits)


@torch.no_grad()
def outputs(
    model: Classifier, arrays: VqaArrays, indices: np.ndarray, runtime: Runtime
) -> Iterator[tuple[np.ndarray, Output]]:
    """Batches of indices with the model's output. Always in fp32, so that an answer does not depend on its batch."""
    for places in in_order(len(indices), EVALUATION_BATCH, arrays.questions.lengths[indices]):
        yield indices[places], model(runtime.tensors(arrays.batch(indices[places])))


class VqaTask(Task):
    def __init__(
        self,
        model: Classifier,
        config: ClassifierConfig,
        arrays: VqaArrays,
        targets: Targets,
        held_out: np.ndarray,
    ) -> None:
        super().__init__()
        self.model, self.config, self.arrays, self.targets, self.held_out = (
            model,
            config,
            arrays,
            targets,
            held_out,
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": answer_loss(self.config.loss, self.model(batch).logits, batch)}

    def optimizers(self) -> list[Optimizer]:
        config, rate = self.config, self.config.learning_rate
        if config.optimizer == "adamax":
            return [torch.optim.Adamax(self.parameters(), rate, config.betas, foreach=True)]
        return [adamw(self, rate, config.weight_decay, config.betas)]

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        credits = [
            self.targets.credit(indices, output.logits.argmax(1).cpu().numpy())
            for indices, output in outputs(self.model, self.arrays, self.held_out, runtime)
        ]
        return {"accuracy": 100 * float(np.concatenate(credits).mean())} if credits else {}

    def batches(self, questions: np.ndarray) -> Batches:
        def collate(places: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
            batch = self.arrays.batch(questions[places]) | self.targets.batch(questions[places])
            batch["region_mask"] &= rng.random(batch["region_mask"].shape) >= self.config.region_dropout
            return batch

        lengths = self.arrays.questions.lengths[questions]
        return Batches(len(questions), self.config.batch_size, self.config.seed, collate, lengths)

    def schedule(self, epochs: int) -> Schedule:
        rate = stepwise(self.config.rate_steps) if self.config.rate_steps else warm_up_then_cosine(epochs)
        return Schedule(epochs, rate, self.config.clip, self.config.patience)
