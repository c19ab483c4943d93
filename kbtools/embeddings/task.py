"""Link prediction as a task for the training core."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.losses import n3, sampled_softmax
from kbtools.embeddings.scorers import SCORERS
from kbtools.training.batches import Arrays, Batches
from kbtools.training.optim import RowAdagrad, SparseTable
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task

INITIAL_SCALE = 0.01


class KgeTask(Task):
    """Predicts both ends of each triple. Relation r read backwards is row r + `relations`."""

    def __init__(self, config: KgeConfig, concepts: int, relations: int, compiled: bool = False) -> None:
        super().__init__()
        self.config, self.scorer, self.compiled = config, SCORERS[config.scorer], compiled
        self.concepts = SparseTable(torch.empty(concepts, config.dim).normal_(std=INITIAL_SCALE))
        identity = torch.tensor(self.scorer.identity(config.dim))
        noise = torch.randn(2 * relations, len(identity))
        spread = self.scorer.spread
        self.relations = nn.Parameter(spread * noise if config.for_ranking else identity + spread / 5 * noise)
        self.loss = torch.compile(KgeTask._loss, dynamic=False) if compiled else KgeTask._loss
        self.validate: Callable[[Runtime], dict[str, float]] | None = None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        starts, relations, ends = batch["triples"].unbind(1)
        anchors, negatives = self.concepts(torch.cat([starts, ends])), self.concepts(batch["negatives"])
        return {"loss": self.loss(self, anchors, relations, negatives)}

    def _loss(self, anchors: Tensor, relations: Tensor, negatives: Tensor) -> Tensor:
        """anchors [2B, D]: the starts, then the ends. Each half is the other's targets."""
        scorer = self.scorer
        directed = torch.cat([relations, relations + len(self.relations) // 2])
        queries = scorer.query(torch, anchors, self.relations.index_select(0, directed))
        candidates = scorer.candidate(torch, anchors)
        own = [candidates.roll(len(relations), 0)] + [candidates] * self.config.for_ranking
        own_scores = torch.stack([(queries * each).sum(-1) for each in own], 1)
        loss = sampled_softmax(queries, own_scores, scorer.candidate(torch, negatives))
        # Each concept is counted twice, as an anchor and as a target.
        penalty = 2 * n3(anchors, scorer.is_complex)
        if not scorer.by_distance:
            uses = torch.zeros_like(self.relations[:, 0]).index_add_(0, directed, torch.ones_like(anchors[:, 0]))
            penalty = penalty + n3(self.relations * uses[:, None] ** (1 / 3), scorer.is_complex)
        return (loss + self.config.regularisation * penalty) / len(anchors)

    def optimizers(self) -> list[Optimizer]:
        rate = self.config.learning_rate
        # As if each row had seen one triple, or its first turn as a negative would move it a full step.
        start = 1 / (self.config.dim * (2 * self.config.batch_size) ** 2)
        return [RowAdagrad(self.concepts, rate, start, self.compiled), torch.optim.Adagrad([self.relations], rate)]

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        return self.validate(runtime) if self.validate else {}


class NegativeSampling:
    """Uniform negatives reach rare concepts; those drawn from the batch keep hubs from winning by default."""

    def __init__(self, triples: np.ndarray, concepts: int, config: KgeConfig) -> None:
        self.triples, self.concepts, self.config = triples, concepts, config
        # Fewer than asked for: with each query's own scores, the softmax then has a round width.
        self.uniform = max(1, min(config.uniform_negatives - 1 - config.for_ranking, concepts))
        self.frequent = min(config.batch_negatives, concepts, 2 * config.batch_size)

    def batches(self) -> Batches:
        return Batches(len(self.triples), self.config.batch_size, self.config.seed, self._collate)

    def priors(self) -> Tensor:
        """The log of how often each concept is drawn. A sampled softmax learns log p less this."""
        shares = np.bincount(self.triples[:, ::2].ravel(), minlength=self.concepts) / (2 * len(self.triples))
        return torch.from_numpy(np.log1p(shares * self.frequent * self.concepts / self.uniform)).float()

    def _collate(self, indices: np.ndarray, rng: np.random.Generator) -> Arrays:
        chosen = self.triples.take(indices, axis=0).astype(np.int64)
        negatives = [rng.integers(self.concepts, size=self.uniform), chosen[:, ::2].ravel()[: self.frequent]]
        return {"triples": chosen, "negatives": np.concatenate(negatives)}
