"""Extract the subgraph that connects two texts, which KagNet (Lin et al. 2019) calls a schema graph."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import sqlalchemy as sql

from kbtools.conceptnet.edges import Edge, EdgeCollection, EdgeSummary
from kbtools.conceptnet.linking import link_many
from kbtools.conceptnet.lookups import GraphReader, relation_names, select_terms
from kbtools.conceptnet.queries import EDGES, ORIGINS
from kbtools.conceptnet.terms import to_term
from kbtools.console.messages import argument
from kbtools.errors import BadInput, KbtoolsError
from kbtools.files.sql import KEYS, select_by_keys
from kbtools.runtime.config import as_list

if TYPE_CHECKING:
    import networkx
    import numpy as np

    from kbtools.conceptnet.adjacency import Adjacency

DEFAULT_HOPS = 2
MAX_HOPS = 4
PAIRS_PER_BATCH = 2_000
MAX_PENDING_EDGES = 500_000

Text = str | Sequence[str]

_EDGE_DETAILS = (
    sql.select(EDGES.c.weight, EDGES.c.origin_id, EDGES.c.surface_text).where(EDGES.c.id.in_(KEYS)).order_by(EDGES.c.id)
)
_ORIGINS = ORIGINS.select().where(ORIGINS.c.id.in_(KEYS))


class SchemaGraphSummary(TypedDict):
    """The result of `graph subgraph`."""

    from_concepts: list[str]
    to_concepts: list[str]
    concepts: list[str]
    edges: list[EdgeSummary]


@dataclass(frozen=True)
class SchemaGraph(EdgeCollection):
    """The concepts that two texts mention, those that connect them, and every edge among these.

    Attributes:
        from_concepts: The terms that the first text mentions.
        to_concepts: Those that the second does.
        concepts: Both of these, and then the connecting concepts, best connected first.
        edges: Heaviest first.
    """

    from_concepts: list[str]
    to_concepts: list[str]
    concepts: list[str]
    edges: list[Edge]

    def iter_edges(self) -> Iterable[Edge]:
        return self.edges

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Return a multigraph as `EdgeCollection` does, which also has the mentioned concepts that have no edge."""
        network = super().to_networkx()
        network.add_nodes_from(self.concepts)
        return network

    def summary(self) -> SchemaGraphSummary:
        """Return the subgraph as the dictionary that `graph subgraph --json` prints."""
        return {
            "from_concepts": self.from_concepts,
            "to_concepts": self.to_concepts,
            "concepts": self.concepts,
            "edges": [edge.summary() for edge in self.edges],
        }


class _Ids(NamedTuple):
    """A `SchemaGraph` before its terms and edges are read from the database."""

    sources: list[int]
    targets: list[int]
    concepts: list[int]
    edges: "np.ndarray"


class SchemaGraphFinder:
    """Extracts one graph's subgraphs, and keeps its adjacency lists in memory between calls.

    Args:
        triples_file: The graph's triples as an array. Without it they are read from the database, which is slower.
    """

    def __init__(self, triples_file: Path | None) -> None:
        self._triples_file = triples_file
        self._lock = threading.Lock()
        self._adjacencies: dict[tuple[str, frozenset[int] | None], Adjacency] = {}

    def find(
        self,
        graph: GraphReader,
        pairs: Iterable[tuple[Text, Text]],
        hops: int,
        relation: str | Sequence[str] | None,
        all_pairs: bool,
    ) -> Iterator[SchemaGraph]:
        """Yield the subgraph of each pair of texts. See `Graph.subgraph`."""
        if not 1 <= hops <= MAX_HOPS:
            raise BadInput(f"{argument('hops')} must be from 1 to {MAX_HOPS}, not {hops}.")
        relations = frozenset(graph.find_relations(relation).values()) if relation else None
        fingerprint, adjacency = self._adjacency(graph, relations)
        remaining = iter(pairs)
        while batch := list(islice(remaining, PAIRS_PER_BATCH)):
            seeds = _link(graph, fingerprint, list(chain.from_iterable(batch)))
            pending: list[_Ids] = []
            pending_edges = 0
            for sources, targets in zip(seeds[::2], seeds[1::2], strict=True):
                pending.append(_connect(adjacency, sources, targets, hops, all_pairs))
                pending_edges += len(pending[-1].edges)
                # With more hops, a whole batch's edges would not fit in memory.
                if pending_edges > MAX_PENDING_EDGES:
                    yield from _read(graph, fingerprint, adjacency, pending)
                    pending = []
                    pending_edges = 0
            if pending:
                yield from _read(graph, fingerprint, adjacency, pending)

    def _adjacency(self, graph: GraphReader, relations: frozenset[int] | None) -> tuple[str, "Adjacency"]:
        """Return the graph's fingerprint and its adjacency lists, built again if it or the relations have changed."""
        from kbtools.conceptnet.adjacency import Adjacency, select_triples
        from kbtools.files.arrays import mmap_array

        with self._lock, graph.connection() as connection:
            fingerprint = graph.fingerprint(connection)
            if (fingerprint, relations) not in self._adjacencies:
                triples = mmap_array(self._triples_file) if self._triples_file else select_triples(connection)
                self._adjacencies = {(fingerprint, relations): Adjacency(triples, relations)}
            return fingerprint, self._adjacencies[fingerprint, relations]


def _link(graph: GraphReader, fingerprint: str, sides: list[Text]) -> list[list[int]]:
    """Return the ids of the concepts that each side's texts mention, with all their senses."""
    texts = {text for side in sides for text in as_list(side)}
    terms = {text: [to_term(text, graph.language, graph.keeps_senses)] for text in texts if _is_uri(text)}
    running_texts = list(texts - terms.keys())
    for text, mentions in zip(running_texts, link_many(graph, running_texts), strict=True):
        terms[text] = [mention.term for mention in mentions]
    with _connection(graph, fingerprint) as connection:
        senses = graph.senses(connection, set(chain.from_iterable(terms.values())))
    ids = {text: [sense.id for term in terms[text] for sense in senses.get(term, [])] for text in texts}
    return [list(dict.fromkeys(chain.from_iterable(ids[text] for text in as_list(side)))) for side in sides]


def _is_uri(text: str) -> bool:
    return text.startswith("/c/") and text.isprintable()


def _connect(adjacency: "Adjacency", sources: list[int], targets: list[int], hops: int, all_pairs: bool) -> _Ids:
    mentioned = list(dict.fromkeys(sources + targets))
    if all_pairs:
        inside = adjacency.between(set(mentioned), set(mentioned), hops)
    else:
        inside = adjacency.between(set(sources), set(targets), hops)
    concepts = mentioned + inside
    return _Ids(sources, targets, concepts, adjacency.edges_among(concepts))


def _read(graph: GraphReader, fingerprint: str, adjacency: "Adjacency", subgraphs: list[_Ids]) -> Iterator[SchemaGraph]:
    """Look up the terms and edges of many subgraphs, reading those that they share only once."""
    with _connection(graph, fingerprint) as connection:
        terms = select_terms(connection, sorted(set(chain.from_iterable(ids.concepts for ids in subgraphs))))
        edge_ids = adjacency.union([ids.edges for ids in subgraphs])
        edges = _select_edges(connection, edge_ids.tolist(), adjacency.triples[edge_ids].T.tolist(), terms)
    for ids in subgraphs:
        yield SchemaGraph(
            from_concepts=[terms[concept_id] for concept_id in ids.sources],
            to_concepts=[terms[concept_id] for concept_id in ids.targets],
            concepts=[terms[concept_id] for concept_id in ids.concepts],
            edges=[edges[index] for index in edge_ids.searchsorted(ids.edges).tolist()],
        )


def _select_edges(
    connection: sql.Connection, ids: list[int], triples: list[list[int]], terms: dict[int, str]
) -> list[Edge]:
    """Return the edges that have sorted ids. With the triples [3, edges] at hand, this is twice as fast as a join."""
    relations = relation_names(connection)
    details = list(select_by_keys(connection, _EDGE_DETAILS, ids))
    origin_ids = {origin_id for _, origin_id, _ in details}
    origins = {row.id: tuple(row) for row in select_by_keys(connection, _ORIGINS, origin_ids)}
    edges = []
    for start, relation, end, (weight, origin_id, text) in zip(*triples, details, strict=True):
        _, dataset, licence, sources = origins[origin_id]
        edges.append(Edge(terms[start], relations[relation], terms[end], weight, dataset, text, licence, sources))
    return edges


@contextmanager
def _connection(graph: GraphReader, fingerprint: str) -> Iterator[sql.Connection]:
    """Open a transaction, unless a shared database has been given another graph, whose ids mean other things."""
    with graph.connection() as connection:
        if graph.fingerprint(connection) != fingerprint:
            raise KbtoolsError("The database's graph was replaced while subgraphs were being extracted. Start again.")
        yield connection
