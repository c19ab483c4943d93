"""Score candidate edges by the graph's own structure, which adds much to what the embeddings know of a sparse graph.

The weights were fitted by maximum likelihood to validation edges of a ConceptNet sample, together with the
embeddings' scores. Those edges were not the held-out ones that a build reports.
"""

from collections.abc import Callable, Collection

import numpy as np
from scipy import sparse

FREQUENCY_WEIGHT = 0.75  # of how often the candidate is an end of this relation
PATH_WEIGHT = 0.7  # of the two-edge paths to it
INHERITED_WEIGHT = 0.55  # of those whose second edge has this relation
PRIOR_WEIGHT = 0.1  # of the sampling prior, since the frequency says most of the same
FREQUENCY_SCALE = 1 / 0.3
PATH_SCALE = 10.0

Candidates = np.ndarray | slice


class GraphScores:
    """Logits to add to the embeddings' scores for queries (concept, relation, ?).

    Args:
        triples: Ids [edges, 3] of start, relation and end.
        priors: [concepts], the embeddings' sampling priors, which the scores to be added to must leave out.
        num_relations: The number of relations. The inverse of relation r has the id r + `num_relations`.
        symmetric: The relations whose edges count in both directions.
    """

    def __init__(self, triples: np.ndarray, priors: np.ndarray, num_relations: int, symmetric: Collection[int]) -> None:
        self._starts, self._relations, self._ends = (np.ascontiguousarray(column) for column in triples.T)
        self._priors = PRIOR_WEIGHT * priors
        self._num_relations = num_relations
        self._symmetric = symmetric
        degrees = sum(np.bincount(ids, minlength=len(priors)) for ids in (self._starts, self._ends))
        self._path_weights = (PATH_SCALE / np.sqrt(np.maximum(degrees, 1))).astype(np.float32)  # hubs count less

    def for_queries(self, anchors: np.ndarray, relation_ids: np.ndarray) -> Callable[[Candidates], np.ndarray]:
        """Return a function from C candidates to their logits [Q, C] for Q queries."""
        first_steps = self._adjacency(*self._edges_from(anchors)[::2])[anchors]
        first_steps.data = self._path_weights[first_steps.indices]
        starts, relations, ends = self._edges_from(first_steps.indices)
        paths = PATH_WEIGHT * (first_steps @ self._adjacency(starts, ends)).log1p()

        distinct, rows = np.unique(relation_ids, return_inverse=True)
        inherited = []
        for row, relation in enumerate(distinct):
            has_relation = np.isin(relations, self._directions(relation))
            inherited.append(first_steps[rows == row] @ self._adjacency(starts[has_relation], ends[has_relation]))
        query_order = np.argsort(np.argsort(rows, kind="stable"))
        paths = (paths + INHERITED_WEIGHT * sparse.vstack(inherited, "csr")[query_order].log1p()).tocsc()
        by_relation = np.stack([self._priors + self._frequency_logits(relation) for relation in distinct])
        return lambda candidates: by_relation[:, candidates][rows] + paths[:, candidates].toarray()

    def _frequency_logits(self, relation: int) -> np.ndarray:
        ends = self._ends if relation < self._num_relations else self._starts
        counts = np.bincount(ends[self._relations == relation % self._num_relations], minlength=len(self._priors))
        return FREQUENCY_WEIGHT * np.log1p(FREQUENCY_SCALE * counts.astype(np.float32))

    def _directions(self, relation: int) -> list[int]:
        forward = relation % self._num_relations
        return [forward, forward + self._num_relations] if forward in self._symmetric else [relation]

    def _edges_from(self, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the starts, relations and ends of some concepts' edges. An incoming edge is given as its inverse."""
        is_chosen = np.zeros(len(self._priors), bool)
        is_chosen[concepts] = True
        outgoing, incoming = (np.flatnonzero(is_chosen[ids]) for ids in (self._starts, self._ends))
        return (
            np.concatenate([self._starts[outgoing], self._ends[incoming]]),
            np.concatenate([self._relations[outgoing], self._relations[incoming] + self._num_relations]),
            np.concatenate([self._ends[outgoing], self._starts[incoming]]),
        )

    def _adjacency(self, starts: np.ndarray, ends: np.ndarray) -> sparse.csr_array:
        """Return a matrix with a 1 for each pair of concepts that has any of these edges."""
        size = len(self._priors)
        return sparse.csr_array((np.ones(len(starts), bool), (starts, ends)), (size, size)).astype(np.float32)
