"""`graph export`."""

from pathlib import Path
from typing import Any

from kbtools.conceptnet.export import EDGE_SUFFIXES, export_edges
from kbtools.conceptnet.graph import Graph
from kbtools.embeddings.space import ConceptSpace
from kbtools.errors import BadInput
from kbtools.workspace.workspace import Workspace

VECTOR_SUFFIXES = (".txt", ".vec", ".w2v", ".txt.gz", ".vec.gz", ".bin")


def export(workspace: Workspace, path: str | Path, db: str | None = None) -> dict[str, Any]:
    """Write the edges or the vectors, as the file's name says. An old file stays until the new one is whole."""
    name = Path(path).name.lower()
    if name.endswith(EDGE_SUFFIXES):
        return {"file": str(path), "edges": export_edges(Graph.open(workspace, db), path)}
    if name.endswith(VECTOR_SUFFIXES):
        return {"file": str(path), "vectors": ConceptSpace.open(workspace).export(path)}
    raise BadInput(
        f"Cannot tell a format from the name {path}. End it in {', '.join(EDGE_SUFFIXES)} for the edges, "
        f"or in {', '.join(VECTOR_SUFFIXES)} for the vectors."
    )
