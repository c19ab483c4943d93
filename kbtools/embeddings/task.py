"""Link prediction as a task for the training core."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.losses import n3, sampled_softmax
from kbtools.embeddings.scorers import SCORERS
from kbtools.training.batches import Arrays, Batches
from kbtools.training.compiling import CheckedCompile
from kbtools.training.optim import RowAdagrad, SparseTable
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task

INIT_STD = 0.01


class KgeTask(Task):
    """The embedding tables and a loss that predicts both ends of each triple.

    The inverse of relation r is row r + `num_relations` of `relations`.
    """

    def __init__(self, config: KgeConfig, num_concepts: int, num_relations: int, compiled: bool = False) -> None:
        super().__init__()
        self.config = config
        self.scorer = SCORERS[config.scorer]
        self.compiled = compiled
        self.concepts = SparseTable(torch.empty(num_concepts, config.dim).normal_(std=INIT_STD))
        identity = torch.tensor(self.scorer.identity(config.dim))
        noise = torch.randn(2 * num_relations, len(identity))
        std = self.scorer.init_std
        self.relations = nn.Parameter(std * noise if config.for_ranking else identity + std / 5 * noise)
        self.loss = CheckedCompile(KgeTask._loss, _try_loss, "the loss") if compiled else KgeTask._loss
        self.validate: Callable[[Runtime], dict[str, float]] | None = None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Compute the loss of a batch of `triples` [B, 3] and shared `negatives` [N]."""
        starts, relations, ends = batch["triples"].unbind(1)
        anchors = self.concepts(torch.cat([starts, ends]))
        negatives = self.concepts(batch["negatives"])
        return {"loss": self.loss(self, anchors, relations, negatives)}

    def _loss(self, anchors: Tensor, relations: Tensor, negatives: Tensor) -> Tensor:
        """Compute the mean loss. anchors [2B, D] holds the starts, then the ends: each half is the other's targets."""
        scorer = self.scorer
        relation_ids = torch.cat([relations, relations + len(self.relations) // 2])
        queries = scorer.query(torch, anchors, self.relations.index_select(0, relation_ids))
        candidates = scorer.candidate(torch, anchors)
        targets = candidates.roll(len(relations), 0)
        scores = [(queries * targets).sum(-1)]
        if self.config.for_ranking:
            scores.append((queries * candidates).sum(-1))  # the anchor, as a negative for its own query
        loss = sampled_softmax(queries, torch.stack(scores, 1), scorer.candidate(torch, negatives))
        if self.config.relation_prediction:
            logits = scorer.relation_scores(torch, anchors, anchors.roll(len(relations), 0), self.relations)  # [2B, 2R]
            relation_loss = nn.functional.cross_entropy(logits.float(), relation_ids, reduction="sum")
            loss = loss + self.config.relation_prediction * relation_loss
        # Each concept is counted twice, as an anchor and as a target.
        penalty = 2 * n3(anchors, scorer.is_complex)
        if not scorer.by_distance:
            relation_counts = torch.zeros_like(self.relations[:, 0]).index_add_(
                0, relation_ids, torch.ones_like(anchors[:, 0])
            )
            # Scaling by the cube root counts a relation's cubed moduli once for each use.
            penalty = penalty + n3(self.relations * relation_counts[:, None] ** (1 / 3), scorer.is_complex)
        return (loss + self.config.regularisation * penalty) / len(anchors)

    def optimizers(self) -> list[Optimizer]:
        """Create row-wise Adagrad for the concepts, and plain Adagrad for the relations."""
        learning_rate = self.config.learning_rate
        # As if each row had seen one triple, or its first turn as a negative would move it a full step.
        initial_accumulator = 1 / (self.config.dim * (2 * self.config.batch_size) ** 2)
        return [
            RowAdagrad(self.concepts, learning_rate, initial_accumulator, self.compiled),
            torch.optim.Adagrad([self.relations], learning_rate),
        ]

    def padded_axes(self) -> Mapping[str, tuple[int, ...]]:
        """Let the step run as a CUDA graph. Every batch has the same shape already."""
        return {"triples": ()}

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        """Return the validation metrics, if `validate` has been set."""
        return self.validate(runtime) if self.validate else {}


def _try_loss(
    loss: Callable[..., Tensor], task: KgeTask, anchors: Tensor, relations: Tensor, negatives: Tensor
) -> list[Tensor]:
    """Return the value and the gradients that a version of `KgeTask._loss` gives, and accumulate none of them."""
    value = loss(task, anchors, relations, negatives)
    with torch.autocast(anchors.device.type, enabled=False):
        return [value.detach(), *torch.autograd.grad(value, [anchors, negatives, task.relations])]


class NegativeSampler:
    """A source of batches of triples with shared negatives.

    Uniform negatives reach rare concepts; those drawn from the batch keep hubs from winning by default.
    """

    def __init__(self, triples: np.ndarray, num_concepts: int, config: KgeConfig) -> None:
        self.triples = triples
        self.num_concepts = num_concepts
        self.config = config
        # Leave room for each query's private scores, so that the softmax has a round width.
        num_private = 2 if config.for_ranking else 1
        self.num_uniform = max(1, min(config.uniform_negatives - num_private, num_concepts))
        self.num_in_batch = min(config.batch_negatives, num_concepts, 2 * config.batch_size)

    def batches(self) -> Batches:
        """Return the training batches."""
        return Batches(len(self.triples), self.config.batch_size, self.config.seed, self._collate)

    def priors(self) -> Tensor:
        """Return the log of each concept's relative sampling rate. A sampled softmax learns log p less this."""
        frequencies = np.bincount(self.triples[:, ::2].ravel(), minlength=self.num_concepts) / (2 * len(self.triples))
        in_batch_over_uniform = frequencies * self.num_in_batch * self.num_concepts / self.num_uniform
        return torch.from_numpy(np.log1p(in_batch_over_uniform)).float()

    def _collate(self, indices: np.ndarray, rng: np.random.Generator) -> Arrays:
        triples = self.triples.take(indices, axis=0).astype(np.int64)
        uniform = rng.integers(self.num_concepts, size=self.num_uniform)
        in_batch = triples[:, ::2].ravel()[: self.num_in_batch]
        return {"triples": triples, "negatives": np.concatenate([uniform, in_batch])}
