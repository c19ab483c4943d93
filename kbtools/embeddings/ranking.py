"""Filtered link-prediction metrics, ranked against every concept a chunk at a time."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from kbtools.embeddings.scorers import Scorer
from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.text.padding import concat_ranges

if TYPE_CHECKING:
    from kbtools.embeddings.graph_scores import GraphScores

HITS_AT = (1, 3, 10)
QUERY_BATCH_SIZE = 2048
CANDIDATE_BATCH_SIZE = 4096


def hold_out(triples: np.ndarray, num_concepts: int, num_pairs: int, seed: int) -> np.ndarray:
    """Choose the triples of about `num_pairs` pairs of concepts to keep out of training, and return their mask.

    All the edges between a pair of concepts stay together, so no reverse or parallel edge gives a
    held-out one away. Every concept keeps a training edge.
    """
    low, high = np.sort(triples[:, ::2].astype(np.int64), axis=1).T
    pair_keys, pair_of_triple = np.unique(low * num_concepts + high, return_inverse=True)
    pairs = np.stack(np.divmod(pair_keys, num_concepts), axis=1)  # [pairs, 2]
    neighbours = np.bincount(pairs.ravel(), minlength=num_concepts)
    eligible = np.flatnonzero((neighbours[pairs] > 1).all(1))
    chosen = np.random.default_rng(seed).choice(eligible, min(num_pairs, len(eligible)), replace=False)
    neighbours_left = neighbours - np.bincount(pairs[chosen].ravel(), minlength=num_concepts)
    keeps_both_connected = (neighbours_left[pairs[chosen]] > 0).all(1)
    return np.isin(pair_of_triple, chosen[keeps_both_connected])


class LinkModel(NamedTuple):
    """A trained link predictor. A candidate's score is the scorer's plus its entry in `priors`."""

    scorer: Scorer
    concepts: torch.Tensor
    relations: torch.Tensor
    priors: torch.Tensor


class LinkRanking:
    """The filtered ranking evaluation of some triples, which predicts both ends of each.

    Args:
        triples: The triples to rank, as ids [triples, 3].
        known: All true triples. A query's other true answers do not count against its target.
        num_relations: The number of relations, without their inverses.
        symmetric: The relations whose known edges count in both directions.
        self_loops: False if the graph can hold none. A concept is then no candidate for its own queries.
    """

    def __init__(
        self,
        triples: np.ndarray,
        known: np.ndarray,
        num_relations: int,
        symmetric: Collection[int] = (),
        self_loops: bool = True,
    ) -> None:
        self.queries = _with_inverses(triples, num_relations)
        anchors = np.unique(self.queries[:, 0])
        known = known[np.isin(known[:, 0], anchors) | np.isin(known[:, 2], anchors)]
        mirrored = known[np.isin(known[:, 1], list(symmetric))][:, ::-1]
        facts = _with_inverses(np.concatenate([known, mirrored, triples]), num_relations)
        if not self_loops:
            facts = np.concatenate([facts, self.queries[:, [0, 1, 0]]])
        # Sorted by (anchor, relation), each query's true answers are one range of the facts.
        fact_keys = _query_keys(facts, num_relations)
        order = np.argsort(fact_keys)
        sorted_keys = fact_keys[order]
        query_keys = _query_keys(self.queries, num_relations)
        self.answers = facts[order, 2]
        self.answer_starts = np.searchsorted(sorted_keys, query_keys, "left")
        self.answer_stops = np.searchsorted(sorted_keys, query_keys, "right")

    @torch.no_grad()
    @reuse_freed_memory()
    def metrics(self, model: LinkModel, graph: "GraphScores | None" = None) -> dict[str, float]:
        """Compute MRR and Hits@k. A tie counts as half a loss, so equal scores earn nothing.

        With `graph`, its logits take the place of the model's priors.
        """
        blocks = [slice(start, start + QUERY_BATCH_SIZE) for start in range(0, len(self.queries), QUERY_BATCH_SIZE)]
        ranks = torch.cat([self._ranks(block, model, graph) for block in blocks])
        hits = {f"hits_at_{k}": (ranks <= k).double().mean().item() for k in HITS_AT}
        return {"mrr": ranks.reciprocal().mean().item(), **hits}

    def _ranks(self, block: slice, model: LinkModel, graph: "GraphScores | None") -> torch.Tensor:
        scorer, concepts, relations, priors = model
        anchors, relation_ids, targets = self.queries[block].T
        queries = scorer.query(torch, concepts[anchors], relations[relation_ids])
        graph_logits = graph.for_queries(anchors, relation_ids) if graph else None

        def score(candidates: np.ndarray | slice) -> torch.Tensor:
            scores = queries @ scorer.candidate(torch, concepts[candidates]).T
            return scores.add_(
                torch.from_numpy(graph_logits(candidates)).to(scores) if graph_logits else priors[candidates]
            )

        # Computed like the rest, so that a concept with the same vector ties exactly.
        target_scores = score(targets).diagonal()[:, None]
        positions, query_rows = concat_ranges(self.answer_starts[block], self.answer_stops[block])
        answers = self.answers[positions]
        ranked_above = []
        for start in range(0, len(concepts), CANDIDATE_BATCH_SIZE):
            stop = start + CANDIDATE_BATCH_SIZE
            # 1 beats the target, 0 ties, -1 loses.
            signs = score(slice(start, stop)).sub_(target_scores).sign_()
            in_chunk = (answers >= start) & (answers < stop)
            signs[query_rows[in_chunk], answers[in_chunk] - start] = -1  # true answers never count against the target
            ranked_above.append((signs.sum(1) + signs.shape[1]) / 2)
        return 1 + torch.stack(ranked_above).cpu().double().sum(0)  # Apple's GPU has no float64


def _query_keys(triples: np.ndarray, num_relations: int) -> np.ndarray:
    return triples[:, 0] * 2 * num_relations + triples[:, 1]


def _with_inverses(triples: np.ndarray, num_relations: int) -> np.ndarray:
    """Append each triple read backwards. The inverse of relation r has the id r + `num_relations`."""
    triples = triples.astype(np.int64)
    return np.concatenate([triples, triples[:, ::-1] + [0, num_relations, 0]])
