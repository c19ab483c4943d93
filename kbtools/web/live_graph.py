"""Keep a long-running server on the graph that is in use, while other commands edit or rebuild it."""

import threading
import time
from typing import TYPE_CHECKING

from kbtools.conceptnet.graph import Graph
from kbtools.workspace.refs import CURRENT, Ref
from kbtools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kbtools.embeddings.space import ConceptSpace

DATABASE_CHECK_SECONDS = 1.0


class Snapshot:
    """One version of the graph, and the workspace's vectors at that time. A request uses only one."""

    def __init__(self, workspace: Workspace, db: str | None) -> None:
        # A new object holds a lease of its own, so that `prune` can free this version once it has been dropped.
        self._workspace = Workspace(workspace.root)
        self._lock = threading.Lock()
        self._space: ConceptSpace | None = None
        self.graph = Graph.open(self._workspace, db)
        self._checked_at = time.monotonic()

    def has_other_settings(self) -> bool:
        """Return whether a shared database's graph has been rebuilt with another language or with other senses.

        Its edges are always read afresh, so this rare change is looked for only now and then.
        """
        if time.monotonic() - self._checked_at < DATABASE_CHECK_SECONDS:
            return False
        self._checked_at = time.monotonic()
        latest = Graph(self.graph.engine)
        return (latest.language, latest.keeps_senses) != (self.graph.language, self.graph.keeps_senses)

    def space(self) -> "ConceptSpace":
        """Return the vectors, opening them on first use, or raise `MissingArtifact`."""
        from kbtools.embeddings.space import ConceptSpace

        with self._lock:
            if self._space is None:
                self._space = ConceptSpace.open(self._workspace)
            return self._space


class LiveGraph:
    """The graph that a workspace has in use, or the one in a database. One instance can serve many threads."""

    def __init__(self, workspace: Workspace, db: str | None = None) -> None:
        self.db = db
        self._workspace = workspace
        self._ref = Ref(workspace.root, "conceptnet", CURRENT)
        self._lock = threading.Lock()
        self._latest: tuple[str | None, Snapshot] | None = None

    def current(self) -> Snapshot:
        """Return the graph as it is now, or raise `MissingArtifact`."""
        version = self._ref.read()
        with self._lock:
            if self._latest is None or self._latest[0] != version or (self.db and self._latest[1].has_other_settings()):
                self._latest = version, Snapshot(self._workspace, self.db)
            return self._latest[1]
