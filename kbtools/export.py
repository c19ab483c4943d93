"""The `graph export` command: write the graph's edges or vectors to a file."""

from pathlib import Path
from typing import NotRequired, TypedDict

from kbtools.conceptnet.export import EDGE_SUFFIXES, export_edges
from kbtools.conceptnet.graph import Graph
from kbtools.console.progress import log
from kbtools.embeddings.space import ConceptSpace
from kbtools.errors import BadInput
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import WorkspaceLike, as_workspace

VECTOR_SUFFIXES = (".txt", ".vec", ".w2v", ".txt.gz", ".vec.gz", ".bin")


class ExportResult(TypedDict):
    """What `export` returns."""

    file: str
    edges: NotRequired[int]
    vectors: NotRequired[int]


def export(
    workspace: WorkspaceLike,
    path: str | Path,
    db: str | None = None,
    replace: bool = False,
    graph_vectors: bool = False,
) -> ExportResult:
    """Write the graph's edges or its concept vectors to a file. An earlier export stays until the new one is whole.

    Args:
        workspace: The workspace or its path.
        path: The file. Its suffix chooses the format, and so whether edges or vectors are written.
        db: The URL of a database to read the edges from, instead of the workspace.
        replace: Overwrite the file even if it is not an earlier export.
        graph_vectors: Write the trained embeddings, and not the vectors that `similar` uses.

    Returns:
        The `file`, and the number of `edges` or `vectors` in it.
    """
    workspace = as_workspace(workspace)
    name = Path(path).name.lower()
    if name.endswith(EDGE_SUFFIXES):
        graph = Graph.open(workspace, db)
        with output_file(workspace, path, "graph export", replace) as draft:
            return {"file": str(path), "edges": export_edges(graph, draft)}
    if name.endswith(VECTOR_SUFFIXES):
        space = ConceptSpace.open(workspace)
        if space.note and not graph_vectors:
            log.info("%s", space.note)
        with output_file(workspace, path, "graph export", replace) as draft:
            return {"file": str(path), "vectors": space.export(draft, graph_vectors)}
    raise BadInput(
        f"Cannot tell a format from the name {path}. End it in {', '.join(EDGE_SUFFIXES)} for the edges, "
        f"or in {', '.join(VECTOR_SUFFIXES)} for the vectors."
    )
