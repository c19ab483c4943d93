"""Search an index artifact for the concepts nearest to a vector. Nothing here imports torch."""

import sys
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from indexes.vectors import VectorIndex, l2_normalize
from kbtools.embeddings.tables import EditedTable, Table, base_file, open_table
from kbtools.files.arrays import mmap_array
from kbtools.workspace.artifact import Artifact

CONCEPT_VECTORS = "concepts.npy"
INDEXED_VECTORS = "vectors.npy"
ALL_INDEX = "all"
COMMON_INDEX = "common"  # only the well-connected concepts of a large graph
REMOVED = -1
FAISS_CLASHES_WITH_TORCH = sys.platform == "darwin"  # two OpenMP runtimes in one process crash there

Neighbours = tuple[np.ndarray, np.ndarray]  # ids and cosines, nearest first


def indexed_table(index: Artifact) -> Path:
    """Return the path of the vectors that an index searches: its own, or else those of its embeddings."""
    own = index.path / INDEXED_VECTORS
    return own if base_file(own).exists() else index.input("embeddings").path / CONCEPT_VECTORS


def nearest_among(vectors: Table, ids: np.ndarray, query: np.ndarray, count: int) -> Neighbours:
    """Find the `count` concepts among `ids` that are nearest to a unit vector [D], by comparing it with each."""
    return _best(ids, l2_normalize(vectors[ids]) @ query, count)


class ConceptIndex:
    """A graph's faiss indexes. They know nothing of later edits, so the concepts that those added are scanned.

    Attributes:
        vectors: [concepts, D], the vectors that are searched.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.path = indexed_table(artifact).resolve()
        self.vectors = open_table(self.path)
        self._faiss_index = cache(self._open_faiss_index)

    def search(self, query: np.ndarray, count: int, rare: bool = False, in_worker: bool = False) -> Neighbours:
        """Find the concepts nearest to a unit vector.

        Args:
            query: [D].
            count: The most to return.
            rare: Also search a large graph's poorly connected concepts.
            in_worker: Run faiss in another process, because this one may load torch.
        """
        name = ALL_INDEX if rare or COMMON_INDEX not in self.artifact.metrics else COMMON_INDEX
        if not isinstance(self.vectors, EditedTable):
            return self._search_base(name, query, count, in_worker)
        base_ids, added_ids, added_vectors = self._edited_rows
        wanted = count
        while True:
            rows, cosines = self._search_base(name, query, wanted, in_worker)
            is_kept = base_ids[rows] != REMOVED
            if is_kept.sum() >= count or len(rows) < wanted:
                break
            wanted *= 4
        ids = np.concatenate([base_ids[rows[is_kept]], added_ids])
        return _best(ids, np.concatenate([cosines[is_kept], added_vectors @ query]), count)

    def _search_base(self, name: str, query: np.ndarray, count: int, in_worker: bool) -> Neighbours:
        if not in_worker:
            return self._faiss_index(name).search(query[None], count)[0]
        from indexes.subprocess import search_in_subprocess

        return search_in_subprocess(self.artifact.path.resolve() / name, base_file(self.path), query[None], count)[0]

    def _open_faiss_index(self, name: str) -> VectorIndex:
        return VectorIndex.open(self.artifact.path / name, mmap_array(base_file(self.path)))

    @cached_property
    def _edited_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The concept id of each row that faiss knows, and the ids and unit vectors of the added concepts."""
        table = self.vectors
        assert isinstance(table, EditedTable)
        ids = np.full(len(table.base) + len(table.added), REMOVED)
        ids[table.rows] = np.arange(len(table))
        return ids[: len(table.base)], ids[len(table.base) :], l2_normalize(table.added)


def _best(ids: np.ndarray, cosines: np.ndarray, count: int) -> Neighbours:
    order = np.argsort(-cosines, kind="stable")[:count]
    return ids[order], cosines[order]
