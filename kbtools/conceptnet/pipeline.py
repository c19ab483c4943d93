"""The graph stage: build a `graph` artifact from a dump and tables of triples, or by editing another."""

from collections.abc import Sequence
from dataclasses import asdict
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from kbtools.conceptnet.assertions import Assertions
from kbtools.conceptnet.config import GraphConfig
from kbtools.conceptnet.database import GRAPH_FILE, TRIPLES_FILE
from kbtools.conceptnet.dump import read_dump
from kbtools.conceptnet.edits import Edits, find_edges
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.store import GraphInfo, read_graph, write_graph
from kbtools.conceptnet.subgraph import Subgraph, select
from kbtools.conceptnet.triples import column_order, read_triples
from kbtools.console.progress import log
from kbtools.files.arrays import write_array
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe, Source
from kbtools.workspace.workspace import Stage, Workspace

CREDIT = "Includes data from ConceptNet 5 (Speer, Chin and Havasi 2017; https://conceptnet.io), CC BY-SA 4.0."


class GraphMetrics(TypedDict):
    """The size of a graph, the number of input edges that were `dropped` for each reason, and any `edits`."""

    nodes: int
    edges: int
    relations: int
    dropped: dict[str, int]
    edits: NotRequired[dict[str, int]]


def build_graph(
    workspace: Workspace,
    config: GraphConfig,
    dump: Path | None,
    tables: Sequence[Path] = (),
    around: Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
) -> Artifact:
    """Merge a dump and any tables of triples into a graph artifact, without putting it in use.

    Args:
        workspace: Where to store it.
        config: Which edges to keep.
        dump: A ConceptNet assertions dump, or None to use only the tables.
        tables: Tables of start, relation and end.
        around: Keep only the neighbourhood of these phrases.
        columns: The order of the columns in tables that have no header, such as "relation,head,tail".
    """
    order = column_order(columns)
    around_digest = None if around is None else sha256("\n".join(sorted(set(around))).encode()).hexdigest()
    sources = [Source.of(path) for path in (dump, *tables) if path]
    settings = asdict(config) | {"has_dump": dump is not None, "around": around_digest}
    if order:
        settings["columns"] = order
    recipe = Recipe(kinds.GRAPH, settings, sources=sources, credit=CREDIT if dump else "")

    def build(stage: Stage) -> GraphMetrics:
        assertions = Assertions()
        language = config.languages[0]
        # A mistake in a small table should not wait for the dump.
        for table in tables:
            read_triples(table, language, config.keep_senses, assertions, order)
        if dump:
            log.info("Reading %s", dump)
            read_dump(dump, config.languages, config.keep_senses, assertions)
        return _store(select(assertions, config, around), recipe, stage)

    return workspace.publish(recipe, build)


def edit_graph(workspace: Workspace, graph: Artifact, edits: Edits) -> Artifact:
    """Publish a graph with some edits made to it, numbered as a fresh build would be, without putting it in use.

    The new artifact has no input, so that `prune` can free the old one.

    Args:
        workspace: Where to store it.
        graph: A graph artifact. It may have some of the edits already.
        edits: All the edits so far. The graph's filters do not apply to them.
    """
    reader = Graph.of(graph)
    edits = edits.spelled_for(reader)
    # It depends only on the unedited graph and the edits, so a rebuild finds it again.
    settings = graph.settings | {"unedited": unedited_recipe(graph), "edits": edits.digest()}
    sources = [Source(**record) for record in graph.manifest["sources"]]
    recipe = Recipe(kinds.GRAPH, settings, sources=sources, credit=graph.manifest["credit"])

    def build(stage: Stage) -> GraphMetrics:
        graph.verify()
        removed_ids = list(chain.from_iterable(find_edges(graph, edits.removed).values()))
        assertions = read_graph(graph.path, without_edges=removed_ids)
        assertions.extend(edits.added)
        edited = select(assertions, GraphConfig(max_nodes=np.iinfo(np.int32).max))
        edits.write(stage.out)
        metrics = _store(edited, recipe, stage)
        metrics["dropped"] = graph.metrics["dropped"]
        metrics["edits"] = {"added": len(edits.added), "removed": len(edits.removed)}
        return metrics

    return workspace.publish(recipe, build)


def unedited_recipe(graph: Artifact) -> str:
    """Return the recipe's digest of a graph as it was before any edit."""
    return graph.settings.get("unedited", graph.manifest["recipe"])


def _store(graph: Subgraph, recipe: Recipe, stage: Stage) -> GraphMetrics:
    log.info("Storing %s concepts and %s edges", f"{len(graph.terms):,}", f"{len(graph.triples):,}")
    info = GraphInfo(
        language=recipe.settings["languages"][0],
        keep_senses=recipe.settings["keep_senses"],
        recipe=recipe.digest,
        credit=recipe.credit,
    )
    write_graph(graph, info, stage.out / GRAPH_FILE)
    write_array(stage.out / TRIPLES_FILE, graph.triples)
    return GraphMetrics(
        nodes=len(graph.terms), edges=len(graph.triples), relations=len(graph.relations), dropped=graph.dropped
    )
