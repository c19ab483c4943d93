"""Smooth vectors over a graph: add to each concept's vector those of its neighbours."""

from collections.abc import Iterator

import numpy as np

from indexes.vectors import l2_normalize
from kbtools.embeddings.tables import Table

# Vectors are centred on the best-connected concepts. The mean of all is mostly that of rare words.
CENTRE_CONCEPTS = 20_000
HUB_DISCOUNT = 0.25  # a neighbour weighs its degree to the minus this power
CHUNK_EDGES = 16_384


def centre_of(vectors: Table) -> np.ndarray:
    """Return the vector [D] that a table is centred on."""
    return vectors[:CENTRE_CONCEPTS].mean(0, dtype=np.float32)


class Smoother:
    """A graph's weighted adjacency matrix, which ignores the relations and the direction of edges.

    Args:
        triples: Ids [edges, 3] of start, relation and end.
        num_concepts: The number of concepts.
    """

    def __init__(self, triples: np.ndarray, num_concepts: int) -> None:
        from scipy.sparse import csr_array

        concepts = triples[:, ::2].ravel()
        neighbours = triples[:, ::-2].ravel()
        self.degrees = np.bincount(concepts, minlength=num_concepts)
        weights = self.degrees[neighbours].astype(np.float32) ** -HUB_DISCOUNT
        self.adjacency = csr_array((weights, (concepts, neighbours)), shape=(num_concepts, num_concepts))

    def smooth(self, vectors: Table, ids: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the smoothed unit vectors of some concepts, in chunks that depend only on the graph and `ids`.

        A concept's own centred vector counts as much as the sum of its neighbours'.
        """
        centre = centre_of(vectors)
        chunk_numbers = np.cumsum(self.degrees[ids]) // CHUNK_EDGES
        for chunk in np.split(ids, np.flatnonzero(np.diff(chunk_numbers)) + 1):
            weights = self.adjacency[chunk]
            neighbours = np.unique(weights.indices)
            neighbourhood = weights[:, neighbours] @ l2_normalize(vectors[neighbours] - centre)
            yield l2_normalize(l2_normalize(vectors[chunk] - centre) + l2_normalize(neighbourhood))
