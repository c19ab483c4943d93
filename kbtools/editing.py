"""The `graph add` and `graph remove` commands: change the graph in use without rebuilding it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NotRequired, TypedDict

import sqlalchemy as sql

from kbtools.conceptnet.assertions import Fact
from kbtools.conceptnet.database import GRAPH_FILE
from kbtools.conceptnet.edits import Edits, Triple, find_edges, read_matched_facts
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.pipeline import edit_graph, unedited_recipe
from kbtools.conceptnet.store import check_target, copy_graph, stored_recipe
from kbtools.conceptnet.terms import SYMMETRIC_RELATIONS
from kbtools.conceptnet.triples import column_order
from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.embeddings.extension import extend_vectors
from kbtools.errors import BadInput
from kbtools.files.sql import redacted_url
from kbtools.files.streams import require_file
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.refs import CURRENT
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace


class EditResult(TypedDict):
    """The graph's size after an edit, the rows `skipped` for each reason, and the id of what is now in use."""

    nodes: int
    edges: int
    skipped: dict[str, int]
    database: NotRequired[str]
    artifact: str


class GraphAddResult(EditResult):
    """What `graph_add` returns."""

    added: int


class GraphRemoveResult(EditResult):
    """What `graph_remove` returns."""

    removed: int


# Given the graph and a table's facts, returns all of the graph's edits and the number of edges that they change.
_Plan = Callable[[Artifact, list[Fact], Counter[str]], tuple[Edits, int]]


def graph_add(
    workspace: WorkspaceLike,
    path: str | Path,
    columns: str | Sequence[str] | None = None,
    db: str | None = None,
    runtime: Runtime | None = None,
) -> GraphAddResult:
    """Add facts to the graph in use. New concepts get vectors at once, and later builds keep the facts.

    Args:
        workspace: The workspace or its path.
        path: A table of start, relation and end. A fact that the graph already has is left as it is.
        columns: The order of the columns in a table that has no header, such as "relation,head,tail".
        db: The URL of a database that holds a copy of this workspace's graph, to update as well.
        runtime: Where the text encoder runs.

    Returns:
        The number of edges `added`, the graph's total `nodes` and `edges`, and the rows `skipped`, by reason.
    """
    count, result = _edit(as_workspace(workspace), path, columns, db, runtime or Runtime(), _plan_addition)
    return {"added": count, **result}


def graph_remove(
    workspace: WorkspaceLike, path: str | Path, columns: str | Sequence[str] | None = None, db: str | None = None
) -> GraphRemoveResult:
    """Take facts out of the graph in use, with any concept that is left without an edge. Later builds omit them too.

    Args:
        workspace: The workspace or its path.
        path: A table of start, relation and end.
        columns: The order of the columns in a table that has no header, such as "relation,head,tail".
        db: The URL of a database that holds a copy of this workspace's graph, to update as well.

    Returns:
        The number of edges `removed`, the graph's total `nodes` and `edges`, and the rows `skipped`, by reason.
    """
    count, result = _edit(as_workspace(workspace), path, columns, db, Runtime(), _plan_removal)
    return {"removed": count, **result}


def edits_in_use(workspace: Workspace) -> Edits | None:
    """Return the edits of the graph in use, or None if there are none."""
    # No artifact is opened, so that a rebuild can mend one that is damaged.
    graph_id = workspace.graph_id()
    return Edits.read(workspace.artifacts / graph_id) if graph_id else None


def apply_edits(workspace: Workspace, last_stage: Artifact, edits: Edits, runtime: Runtime) -> Artifact:
    """Publish an edited graph and the stages that `last_stage` has after its graph. Return the last of them."""
    graph = edit_graph(workspace, _graph_of(last_stage), edits)
    return extend_vectors(workspace, last_stage, graph, runtime)


@contextmanager
def graph_locked(workspace: Workspace) -> Iterator[None]:
    """Keep other commands from replacing the graph in use during the block, so that no edit is lost."""
    from filelock import FileLock

    if not workspace.is_writable:
        yield
        return
    workspace.staging.mkdir(exist_ok=True)
    with FileLock(workspace.staging / "conceptnet.lock"):
        yield


def _edit(
    workspace: Workspace,
    path: str | Path,
    columns: str | Sequence[str] | None,
    db: str | None,
    runtime: Runtime,
    plan: _Plan,
) -> tuple[int, EditResult]:
    """Read a table, make the edits that `plan` derives from it, and put the result in use."""
    table = require_file(path)
    order = column_order(columns)
    if db and not workspace.lookup("conceptnet"):
        raise BadInput(
            f"The workspace {workspace.root} has no graph. A database's graph is edited from the workspace that "
            f"built it, which keeps the edits and the vectors. Name that with {argument('workspace')}."
        )
    skipped: Counter[str] = Counter()
    with graph_locked(workspace):
        in_use = workspace.require("conceptnet")
        graph = _graph_of(in_use)
        engine = _check_database(workspace, graph, db) if db else None
        edits, count = plan(graph, read_matched_facts(Graph.of(graph), table, order, skipped), skipped)
        if count:
            in_use = apply_edits(workspace, in_use, edits, runtime)
            graph = _graph_of(in_use)
        result: EditResult = {
            "nodes": graph.metrics["nodes"],
            "edges": graph.metrics["edges"],
            "skipped": dict(+skipped),
            "artifact": in_use.id,
        }
        workspace.set_ref("conceptnet", CURRENT, in_use)
        # Last, so that the workspace has every edit that the database has, and a rerun can finish the copy.
        if engine:
            copy_graph(graph.path / GRAPH_FILE, engine)
            result["database"] = redacted_url(engine)
            engine.dispose()
        elif os.environ.get("KBTOOLS_DB"):
            log.warning(
                "The database in $KBTOOLS_DB is unchanged. To update it, run this with %s", argument("db", "URL")
            )
    return count, result


def _plan_addition(graph: Artifact, facts: list[Fact], skipped: Counter[str]) -> tuple[Edits, int]:
    present = find_edges(graph, [fact.triple for fact in facts])
    new: dict[Triple, Fact] = {}
    for fact in sorted(facts, key=lambda fact: -fact.weight):  # of duplicates, the heaviest stays
        if fact.start == fact.end:
            skipped["self_loop"] += 1
        elif fact.triple in present:
            skipped["already_in_graph"] += 1
        elif fact.triple in new:
            skipped["duplicate"] += 1
        else:
            new[fact.triple] = fact
    return Edits.of(graph).with_added(list(new.values())), len(new)


def _plan_removal(graph: Artifact, facts: list[Fact], skipped: Counter[str]) -> tuple[Edits, int]:
    triples = [fact.triple for fact in facts]
    present = find_edges(graph, triples)
    absent = [triple for triple in triples if triple not in present]
    if absent:
        skipped["not_in_graph"] = len(absent)
        log.warning("The graph has no edge %s. Rows like this one are skipped and counted", " ".join(absent[0]))
    mirrored = {(end, relation, start) for start, relation, end in present if relation in SYMMETRIC_RELATIONS}
    if kept := find_edges(graph, mirrored - present.keys()):
        log.warning("The graph also has %s, the other way round. To remove it, give it a row", " ".join(min(kept)))
    ids = sorted(set(chain.from_iterable(present.values())))
    if len(ids) == graph.metrics["edges"]:
        raise BadInput("That would remove every edge of the graph. Leave some, or build another graph.")
    edges = [(edge.start, edge.relation, edge.end) for edge in Graph.of(graph).edges_by_id(ids)]
    return Edits.of(graph).with_removed(edges), len(edges)


def _check_database(workspace: Workspace, graph: Artifact, db: str) -> sql.Engine:
    """Connect to a database, refusing one that holds anything but this graph or an earlier state of it."""
    engine = Graph.open(db=db).engine
    recipe = stored_recipe(engine)
    stored = [Artifact.open(workspace.artifacts / name) for name in workspace.stored_ids(f"graph/{recipe}-*")]
    if unedited_recipe(graph) not in (recipe, *map(unedited_recipe, stored)):
        raise BadInput(
            f"{redacted_url(engine)} holds another graph than this workspace, or someone else's edits. Edit it from "
            f"the workspace that built it. To replace it, run: {workspace.spell_command('build_conceptnet', db='URL')}"
        )
    check_target(engine)
    return engine


def _graph_of(stage: Artifact) -> Artifact:
    return stage.stages()[-1]
