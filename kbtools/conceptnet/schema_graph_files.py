"""`graph subgraph` in batch: a JSON Lines file of text pairs in, and one of subgraphs out."""

from collections.abc import Iterator, Sequence
from itertools import starmap, tee
from operator import itemgetter
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from kbtools.conceptnet.edges import SUMMARY_FIELDS
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.schema_graph import DEFAULT_HOPS, SchemaGraph, Text
from kbtools.console.messages import argument
from kbtools.console.progress import progress
from kbtools.errors import BadInput
from kbtools.files.streams import read_json_lines
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import WorkspaceLike, as_workspace

EXPECTED_LINE = 'an object such as {"from": "What does a zebra eat?", "to": "grass"}'

_EdgeSummary = msgspec.defstruct("EdgeSummary", SUMMARY_FIELDS, gc=False)  # encoded as a dictionary is, but faster
_summary_values = itemgetter(slice(len(SUMMARY_FIELDS)))


class SubgraphsResult(TypedDict):
    """What `write_subgraphs` returns."""

    file: str
    subgraphs: int
    concepts: int
    edges: int
    unlinked: int


def write_subgraphs(
    workspace: WorkspaceLike,
    input: str | Path,
    output: str | Path,
    hops: int = DEFAULT_HOPS,
    relation: str | Sequence[str] | None = None,
    all_pairs: bool = False,
    db: str | None = None,
    replace: bool = False,
) -> SubgraphsResult:
    """Extract the subgraph of each pair of texts in a file. `hops`, `relation` and `all_pairs` are `Graph.subgraph`'s.

    Args:
        workspace: The workspace or its path.
        input: JSON Lines, with `from` and `to` on each line.
        output: JSON Lines to write: each line of `input`, with the keys of `SchemaGraph.summary` added.
        db: The URL of a database to read the graph from, instead of the workspace.
        replace: Overwrite `output` even if this command did not write it.

    Returns:
        The `file`, its number of `subgraphs`, their total `concepts` and `edges`, and the number of lines that are
        `unlinked`, because one side mentions no concept.
    """
    workspace = as_workspace(workspace)
    input = Path(input).expanduser()
    graph = Graph.open(workspace, db)
    if Path(output).suffix.lower() in (".gz", ".bz2", ".zip", ".csv", ".tsv", ".parquet"):
        raise BadInput(f"Subgraphs are written as plain JSON Lines. End {argument('output')} in .jsonl.")
    result = SubgraphsResult(file=str(output), subgraphs=0, concepts=0, edges=0, unlinked=0)
    lines, lines_ahead = tee(_read_lines(input))
    subgraphs = graph.subgraphs((pair for _, pair in lines_ahead), hops, relation, all_pairs)
    with (
        output_file(workspace, output, "graph subgraph", replace) as draft,
        draft.open("wb") as file,
        progress("Extracting subgraphs", None, " subgraphs") as bar,
    ):
        for subgraph, (line, _) in zip(subgraphs, lines, strict=True):
            file.write(_encode(line, subgraph))
            result["subgraphs"] += 1
            result["concepts"] += len(subgraph.concepts)
            result["edges"] += len(subgraph.edges)
            if not subgraph.from_concepts or not subgraph.to_concepts:
                result["unlinked"] += 1
            bar.update()
    return result


def _encode(line: dict[str, Any], subgraph: SchemaGraph) -> bytes:
    edges = list(starmap(_EdgeSummary, map(_summary_values, subgraph.edges)))
    return msgspec.json.encode(line | vars(subgraph) | {"edges": edges}) + b"\n"


def _read_lines(path: Path) -> Iterator[tuple[dict[str, Any], tuple[Text, Text]]]:
    """Yield each line's object, and its two texts."""
    for number, line in read_json_lines(path, dict[str, Any], EXPECTED_LINE):
        place = f"{path}, line {number}"
        values = {key.strip().lower(): value for key, value in line.items()}
        yield line, (_texts(values, "from", place), _texts(values, "to", place))


def _texts(values: dict[str, Any], key: str, place: str) -> list[str]:
    value = values.get(key)
    items = value if isinstance(value, list) else [value]
    # An answer such as 2 is often saved as a number.
    if not all(type(item) in (str, int, float) for item in items):
        raise BadInput(f'{place}: "{key}" must be a text or a list of texts. Each line must be {EXPECTED_LINE}.')
    return [str(item) for item in items]
