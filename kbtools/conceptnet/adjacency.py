"""A graph's structure in memory, for finding the concepts and edges between sets of concepts."""

import threading
from collections.abc import Sequence, Set
from itertools import chain

import numpy as np
import sqlalchemy as sql

from kbtools.conceptnet.lookups import CHUNK_ROWS
from kbtools.conceptnet.queries import EDGES


class _Rows:
    """Edges grouped by one of their ends, as in a CSR matrix."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, edge_ids: np.ndarray, num_concepts: int) -> None:
        # Sorting the pairs as single integers is several times faster than an argsort.
        keys = rows.astype(np.int64)
        keys <<= 32
        keys |= edge_ids
        keys.sort()
        self.edge_ids = keys.astype(np.int32)  # the low halves
        self.columns = columns
        self.offsets = np.zeros(num_concepts + 1, np.int64)
        np.cumsum(np.bincount(rows, minlength=num_concepts), out=self.offsets[1:])

    def edges_of(self, concepts: np.ndarray) -> np.ndarray:
        """Return the ids of all the edges in these concepts' rows."""
        stops = self.offsets[concepts + 1]
        counts = stops - self.offsets[concepts]
        positions = np.repeat(stops - counts.cumsum(), counts)
        positions += np.arange(len(positions))
        return self.edge_ids.take(positions)

    def neighbours_of(self, concepts: np.ndarray) -> np.ndarray:
        """Return the other end of each of those edges."""
        return self.columns.take(self.edges_of(concepts))


class Adjacency:
    """The undirected adjacency lists of a graph. One instance can serve many threads.

    Args:
        triples: [edges, 3], the ids of start, relation and end. Row i is the edge with id i.
        relations: Use only the edges that have these relation ids.
    """

    def __init__(self, triples: np.ndarray, relations: Set[int] | None = None) -> None:
        self.triples = triples
        smaller = np.minimum(triples[:, 0], triples[:, 2])
        larger = np.maximum(triples[:, 0], triples[:, 2])
        self.num_concepts = int(larger.max(initial=-1)) + 1
        edge_ids = np.arange(len(triples), dtype=np.int32)
        kept = slice(None) if relations is None else np.isin(triples[:, 1], list(relations))
        # Hubs have the smallest ids, so every row of `_to_smaller` is short, and yet it holds each edge once.
        self._to_smaller = _Rows(larger[kept], smaller, edge_ids[kept], self.num_concepts)
        self._to_larger = _Rows(smaller[kept], larger, edge_ids[kept], self.num_concepts)
        self._per_thread = threading.local()

    def between(self, sources: Set[int], targets: Set[int], hops: int) -> list[int]:
        """Find the concepts on the paths of at most `hops` edges that lead from a source to a different target.

        A path repeats no concept, follows edges in either direction, and has no source or target inside it.
        `hops` is at most 4.

        Returns:
            The sorted ids of the concepts inside those paths.
        """
        ends = _as_array(sources | targets)
        # A concept that is both a source and a target must not find its way back to itself.
        searches = [(sources - targets, targets), *(({each}, targets - {each}) for each in sources & targets)]
        found = [
            self._search(_as_array(first), _as_array(last), ends, hops) for first, last in searches if first and last
        ]
        return _distinct(np.concatenate(found)).tolist() if found else []

    def edges_among(self, ids: Sequence[int]) -> np.ndarray:
        """Return the sorted ids of the edges that have both ends among some distinct concepts."""
        concepts = np.array(ids, np.int32)
        edge_ids = self._to_smaller.edges_of(concepts)
        return np.sort(edge_ids[self._is_in(self._to_smaller.columns.take(edge_ids), concepts)])

    def union(self, edge_ids: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sorted, distinct ids among several results of `edges_among`."""
        return _distinct(np.concatenate(edge_ids))

    def _search(self, sources: np.ndarray, targets: np.ndarray, ends: np.ndarray, hops: int) -> np.ndarray:
        """Do the work of `between` for disjoint sources and targets. The result may hold repeats."""
        if hops < 2:
            return sources[:0]
        near_source = self._neighbours(sources)
        near_target = self._neighbours(targets)
        found = [self._without(self._intersect(near_source, near_target), ends)]
        if hops >= 3:
            near_source = _distinct(self._without(near_source, ends))
            near_target = _distinct(self._without(near_target, ends))
            two_from_source = self._without(self._neighbours(near_source), ends)
            two_from_target = self._without(self._neighbours(near_target), ends)
            found += [self._intersect(near_source, two_from_target), self._intersect(near_target, two_from_source)]
        if hops == 4:
            middles = _distinct(self._intersect(two_from_source, two_from_target))
            found += self._inside_four_hops(middles, np.concatenate([near_source, near_target]))
        return np.concatenate(found)

    def _inside_four_hops(self, middles: np.ndarray, near_ends: np.ndarray) -> list[np.ndarray]:
        """Return the concepts inside the paths that have two edges on each side of one of `middles`."""
        pairs = []
        for rows, opposite in ((self._to_smaller, self._to_larger), (self._to_larger, self._to_smaller)):
            edge_ids = rows.edges_of(middles)
            edge_ids = edge_ids[self._is_in(rows.columns[edge_ids], near_ends)]
            pairs.append(opposite.columns[edge_ids].astype(np.int64) * self.num_concepts + rows.columns[edge_ids])
        middles, neighbours = np.divmod(_distinct(np.concatenate(pairs)), self.num_concepts)
        # With only one such neighbour, a middle is a dead end: the way in is also the way out.
        is_on_a_path = np.bincount(middles)[middles] > 1
        return [middles[is_on_a_path], neighbours[is_on_a_path]]

    def _neighbours(self, concepts: np.ndarray) -> np.ndarray:
        """Return the concepts at the other end of these concepts' edges, with repeats."""
        return np.concatenate([rows.neighbours_of(concepts) for rows in (self._to_smaller, self._to_larger)])

    def _without(self, concepts: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        return concepts[~self._is_in(concepts, excluded)]

    def _intersect(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first[self._is_in(first, second)]

    def _is_in(self, concepts: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Do what `np.isin` does many times faster, with a mask of all concepts that is kept between calls."""
        # Taken away while in use, so that an interrupt cannot leave it with marks.
        mask = vars(self._per_thread).pop("mask", None)
        if mask is None:
            mask = np.zeros(self.num_concepts, bool)
        mask.put(members, True)
        is_member = mask.take(concepts)
        mask.put(members, False)
        self._per_thread.mask = mask
        return is_member


def select_triples(connection: sql.Connection) -> np.ndarray:
    """Read the triples [edges, 3] of a graph that is stored only in a database."""
    query = sql.select(EDGES.c.start_id, EDGES.c.relation_id, EDGES.c.end_id).order_by(EDGES.c.id)
    rows = connection.execute(query.execution_options(yield_per=CHUNK_ROWS))
    return np.fromiter(chain.from_iterable(rows), np.int32).reshape(-1, 3)


def _as_array(ids: Set[int]) -> np.ndarray:
    return np.fromiter(ids, np.int32, len(ids))


def _distinct(ids: np.ndarray) -> np.ndarray:
    """Do what `np.unique` does, by sorting, which is ten times as fast on integers."""
    ids = np.sort(ids)
    is_first = np.ones(len(ids), bool)
    is_first[1:] = ids[1:] != ids[:-1]
    return ids[is_first]
