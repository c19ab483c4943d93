"""`build-conceptnet`: dump, graph, embeddings, index."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kbtools.conceptnet.database import GRAPH_FILE, connect
from kbtools.conceptnet.pipeline import build_graph
from kbtools.conceptnet.store import check_target, copy_graph
from kbtools.conceptnet.subgraph import GraphConfig
from kbtools.config import choose, comma_separated, override
from kbtools.datasets.dataset import Dataset
from kbtools.embeddings.config import KGE_PRESETS
from kbtools.embeddings.pipeline import build_embeddings, build_index
from kbtools.embeddings.word_vectors import check_word_vectors
from kbtools.files.download import address, local_copy
from kbtools.files.streams import read_phrases, require_file
from kbtools.progress import log
from kbtools.sql import public_name
from kbtools.text import content_words
from kbtools.training.runtime import Runtime
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import CURRENT, Workspace

OFFICIAL = "official"
STAGES = ("graph", "embeddings", "index")


def build_conceptnet(
    workspace: Workspace,
    dump: str | Path | None = None,
    *,
    triples: Sequence[str | Path] = (),
    max_nodes: int = GraphConfig.max_nodes,
    languages: str | Sequence[str] = GraphConfig.languages,
    keep_senses: bool = False,
    relations: str | Sequence[str] = (),
    min_weight: float | None = None,
    around: str | Path | None = None,
    around_dataset: str | None = None,
    hops: int = GraphConfig.hops,
    db: str | None = None,
    until: str = "index",
    preset: str = "small",
    init: str | Path | None = None,
    runtime: Runtime | None = None,
    **embedding_settings: Any,
) -> dict[str, Any]:
    """Build the graph, its embeddings and their index, skipping the stages that are already there.

    `dump` is a path, a URL or "official"; left out, it is the official dump unless `triples` are given.
    `embedding_settings` are fields of `KgeConfig`. An earlier graph stays in use until all is done.
    """
    until, runtime = choose("stage", until, STAGES), runtime or Runtime()
    languages = tuple(language.lower() for language in comma_separated(languages))
    graph_config = GraphConfig(max_nodes, languages, keep_senses, tuple(comma_separated(relations)), min_weight, hops)
    kge_config = override(KGE_PRESETS[choose("preset", preset, KGE_PRESETS)], **embedding_settings)
    tables = [require_file(path) for path in triples]
    phrases = _phrases(workspace, around, around_dataset)
    if init:
        check_word_vectors(Path(init))
    if until != "graph":
        log.info("Embeddings will train on the %s", runtime.torch_device.type.upper())
    engine = connect(db) if db else None
    if engine:
        check_target(engine)
    if str(dump) == OFFICIAL or (dump is None and not tables):
        dump = address("KBTOOLS_CONCEPTNET_URL")
    remedy = "Fetch it another way, then run: kbtools build-conceptnet --dump FILE"
    dump_file = None if dump is None else require_file(local_copy(dump, workspace.cache, remedy))

    previous = workspace.lookup("conceptnet")
    last = graph = build_graph(workspace, graph_config, dump_file, tables, phrases)
    result: dict[str, Any] = dict(graph.metrics)
    if previous is None:
        workspace.point("conceptnet", CURRENT, graph)  # look-ups need not wait for the training
    if until != "graph":
        last = build_embeddings(workspace, graph, kge_config, runtime, Path(init) if init else None)
        result["embeddings"] = {"scorer": kge_config.scorer, "dim": kge_config.dim, **last.metrics}
    if until == "index":
        last = build_index(workspace, last)
        result["index"] = last.metrics
    if engine:
        copy_graph(graph.path / GRAPH_FILE, engine)
        result["database"] = public_name(engine)
        engine.dispose()
    if not _already_covers(previous, last):
        workspace.point("conceptnet", CURRENT, last)
    return result | {"artifact": last.id}


def _already_covers(previous: Artifact | None, built: Artifact) -> bool:
    """Stopping early at a stage that is in use must not take the later stages out of use."""
    return previous is not None and any(each.id == built.id for each in previous.lineage())


def _phrases(workspace: Workspace, word_list: str | Path | None, dataset: str | None) -> list[str] | None:
    if word_list is None and dataset is None:
        return None
    phrases = [] if word_list is None else read_phrases(Path(word_list))
    if dataset is not None:
        opened = Dataset.open(workspace, dataset)
        # Test questions and answers play no part in choosing the graph.
        for example in opened.examples("train"):
            phrases += [*content_words(example.question), *example.answers, *example.raw_answers]
        if features := FeatureStore.find(workspace, opened.name):
            phrases += features.label_names
    return sorted(set(phrases))
