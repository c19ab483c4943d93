"""Open a stored graph, and look up edges, paths, mentions and subgraphs. Only subgraphs import numpy."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import sqlalchemy as sql

from kbtools.conceptnet.database import GRAPH_FILE, TRIPLES_FILE, connect
from kbtools.conceptnet.edges import Edge
from kbtools.conceptnet.linking import Mention, link
from kbtools.conceptnet.lookups import GraphReader
from kbtools.conceptnet.paths import DEFAULT_MAX_HOPS, DEFAULT_PATHS, shortest_paths
from kbtools.conceptnet.queries import TABLES
from kbtools.conceptnet.schema_graph import DEFAULT_HOPS, SchemaGraph, SchemaGraphFinder, Text
from kbtools.console.messages import command
from kbtools.errors import MissingArtifact
from kbtools.files.sql import open_read_only, redacted_url, transaction
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import WorkspaceLike, as_workspace


class Graph(GraphReader):
    """A read-only ConceptNet graph. One instance can serve many threads.

    `edges`, `concept`, `relations` and the other single look-ups are inherited from `GraphReader`.

    Example:
        graph = Graph.open("my-workspace")
        graph.edges("dog", relation="IsA")
        graph.paths("dog", "owl")
        graph.link("two zebras")
        graph.subgraph("What does a zebra eat?", "grass").to_networkx()
    """

    def __init__(self, engine: sql.Engine, triples_file: Path | None = None) -> None:
        super().__init__(engine)
        self._schema_graphs = SchemaGraphFinder(triples_file)

    @classmethod
    def open(cls, workspace: WorkspaceLike = None, db: str | None = None) -> "Graph":
        """Open the graph that a workspace has in use, or the one in a database.

        Args:
            workspace: A workspace or its path.
            db: The URL of a database to read instead.
        """
        if db is None:
            return cls.of(as_workspace(workspace).require("conceptnet"))
        engine = connect(db)
        if not _has_graph(engine):
            remedy = command("build_conceptnet", db="URL")
            raise MissingArtifact(f"{redacted_url(engine)} holds no graph. Run: {remedy}")
        return cls(engine)

    @classmethod
    def of(cls, artifact: Artifact) -> "Graph":
        """Open a graph artifact, or the graph that another artifact was built from."""
        graph = artifact.find("graph")
        assert graph is not None
        return cls(open_read_only(graph.path / GRAPH_FILE), graph.path / TRIPLES_FILE)

    def paths(
        self, start: str, end: str, limit: int = DEFAULT_PATHS, max_hops: int = DEFAULT_MAX_HOPS
    ) -> list[list[Edge]]:
        """Find up to `limit` shortest paths of at most `max_hops` edges between two concepts. See `shortest_paths`."""
        return shortest_paths(self, start, end, limit, max_hops)

    def link(self, text: str) -> list[Mention]:
        """Find the concepts that a text mentions, with their positions in it. See `linking.link`."""
        return link(self, text)

    def subgraph(
        self,
        source: Text,
        target: Text,
        hops: int = DEFAULT_HOPS,
        relation: str | Sequence[str] | None = None,
        all_pairs: bool = False,
    ) -> SchemaGraph:
        """Extract the subgraph that connects the concepts of two texts, such as a question and an answer.

        The first call reads the graph's structure into memory.

        Args:
            source: A text, a URI, or a list of either.
            target: The same, for the other side.
            hops: The most edges in a path from a source concept to a target concept, from 1 to 4.
            relation: Use only these relations, given as for `edges`.
            all_pairs: Also follow the paths between two concepts of the same side, as QA-GNN does.

        Returns:
            The texts' concepts, the concepts on those paths, and every edge among them all.
        """
        [subgraph] = self.subgraphs([(source, target)], hops, relation, all_pairs)
        return subgraph

    def subgraphs(
        self,
        pairs: Iterable[tuple[Text, Text]],
        hops: int = DEFAULT_HOPS,
        relation: str | Sequence[str] | None = None,
        all_pairs: bool = False,
    ) -> Iterator[SchemaGraph]:
        """Yield the `subgraph` of each (source, target) in order. This is faster than a call for each."""
        return self._schema_graphs.find(self, pairs, hops, relation, all_pairs)


def _has_graph(engine: sql.Engine) -> bool:
    # Connecting to a mistyped SQLite path would create the file.
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return False
    with transaction(engine) as connection:
        return sql.inspect(connection).has_table(TABLES.graph.name)
