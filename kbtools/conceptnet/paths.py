"""Shortest paths between two concepts, by breadth-first search from both ends."""

import heapq
from typing import NamedTuple

import sqlalchemy as sql

from kbtools.conceptnet.edges import Edge
from kbtools.conceptnet.lookups import GraphReader
from kbtools.conceptnet.queries import EDGES
from kbtools.files.sql import KEYS, select_by_keys
from kbtools.runtime.config import require_at_least

DEFAULT_PATHS = 5
DEFAULT_MAX_HOPS = 4
MIN_WEIGHT = 1e-6  # an edge costs 1 / weight, and a weight may be 0 or negative


class _Path(NamedTuple):
    cost: float
    edge_ids: tuple[int, ...]


class _Search:
    """One end's breadth-first search. `frontier` maps each concept at the current depth to its cheapest paths."""

    def __init__(self, graph: GraphReader, connection: sql.Connection, text: str) -> None:
        _, senses = graph.resolve(connection, text)
        self.connection = connection
        self.frontier = {sense.id: [_Path(0.0, ())] for sense in senses}
        self.visited = set(self.frontier)

    def expand(self, limit: int) -> None:
        """Go one edge deeper, keeping at most `limit` paths to each concept."""
        reached: dict[int, list[_Path]] = {}
        for source, target in ((EDGES.c.start_id, EDGES.c.end_id), (EDGES.c.end_id, EDGES.c.start_id)):
            query = sql.select(EDGES.c.id, source, target, EDGES.c.weight).where(source.in_(KEYS))
            for edge_id, concept, neighbour, weight in select_by_keys(self.connection, query, self.frontier):
                if neighbour not in self.visited:
                    edge_cost = 1 / max(weight, MIN_WEIGHT)
                    paths = (_Path(cost + edge_cost, (*ids, edge_id)) for cost, ids in self.frontier[concept])
                    reached.setdefault(neighbour, []).extend(paths)
        self.frontier = {concept: sorted(paths)[:limit] for concept, paths in reached.items()}
        self.visited.update(self.frontier)


def shortest_paths(
    graph: GraphReader, start: str, end: str, limit: int = DEFAULT_PATHS, max_hops: int = DEFAULT_MAX_HOPS
) -> list[list[Edge]]:
    """Find the paths with the fewest edges between two concepts, following edges in either direction.

    Args:
        graph: An open `Graph`.
        start: A phrase, a term or a URI.
        end: The same, for the other end.
        limit: Return at most this many paths.
        max_hops: Give up on paths with more edges than this.

    Returns:
        Each path's edges from `start` to `end`. The paths with the heaviest edges come first.
    """
    require_at_least(1, limit=limit, max_hops=max_hops)
    with graph.connection() as connection:
        forward = _Search(graph, connection, start)
        backward = _Search(graph, connection, end)
        for _ in range(max_hops):
            smaller = forward if len(forward.frontier) <= len(backward.frontier) else backward
            if not smaller.frontier or forward.frontier.keys() & backward.frontier.keys():
                break
            smaller.expand(limit)
    paths = (
        _Path(first_half.cost + second_half.cost, first_half.edge_ids + second_half.edge_ids[::-1])
        for middle in forward.frontier.keys() & backward.frontier.keys()
        for first_half in forward.frontier[middle]
        for second_half in backward.frontier[middle]
    )
    cheapest = heapq.nsmallest(limit, paths)
    edge_ids = [edge_id for path in cheapest for edge_id in path.edge_ids]
    edges = dict(zip(edge_ids, graph.edges_by_id(edge_ids), strict=True))
    return [[edges[edge_id] for edge_id in path.edge_ids] for path in cheapest]
