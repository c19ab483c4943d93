"""The embedding and index stages: train vectors for a graph, and index them for nearest-neighbour search."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np

from indexes.subprocess import build_in_subprocess
from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.console.progress import log
from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.neighbours import ALL_INDEX, COMMON_INDEX, CONCEPT_VECTORS, INDEXED_VECTORS
from kbtools.embeddings.relatedness import write_joined_vectors
from kbtools.embeddings.smoothing import Smoother
from kbtools.embeddings.space import PRIORS, RELATION_VECTORS, symmetric_ids
from kbtools.embeddings.tables import EditedTable, open_table
from kbtools.embeddings.text_vectors import TEXT_VECTORS, build_text_vectors
from kbtools.embeddings.word_vectors import phrase_vectors
from kbtools.files.arrays import mmap_array, write_array
from kbtools.runtime.distributed import current_ranks
from kbtools.runtime.resources import require_disk
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe, Source
from kbtools.workspace.workspace import Stage, Workspace

if TYPE_CHECKING:
    from kbtools.embeddings.task import KgeTask

MAX_HELD_OUT_PAIRS = 1000
HELD_OUT_FRACTION = 0.01
# `similar` searches the common concepts by default: those of this degree or more, but never fewer than so many.
MIN_COMMON_DEGREE = 8
MIN_COMMON_CONCEPTS = 10_000


class EmbeddingMetrics(TypedDict, total=False):
    """What training embeddings reports.

    The ranking metrics, which are those of `ConceptSpace.predict`, are there if any edge was held out, and the
    `init_` keys if word vectors were given.
    """

    init_coverage: float
    init_dropped: dict[str, int]
    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    mrr_of_vectors_alone: float
    held_out_edges: int
    seconds: float
    threads: int


def build_embeddings(
    workspace: Workspace,
    graph: Artifact,
    config: KgeConfig,
    runtime: Runtime,
    init: Path | None = None,
    encoder: str | None = None,
) -> Artifact:
    """Train embeddings for a graph, without putting them in use.

    Args:
        workspace: Where to store them.
        graph: A graph artifact.
        config: The scorer and the training settings.
        runtime: The device and precision.
        init: A file of word vectors to initialise the concepts from.
        encoder: The pinned name of the text encoder, which `config.text_init` needs.
    """
    settings = config.recipe_settings() | {"bf16": runtime.uses_bf16}
    if config.text_init:
        settings["encoder"] = encoder
    sources = [Source.of(init)] if init else []
    recipe = Recipe(kinds.EMBEDDINGS, settings, {"graph": graph}, sources, graph.manifest["credit"])
    start: Path | Artifact | None = init
    if config.text_init and encoder and not workspace.find_finished(recipe):
        start = build_text_vectors(workspace, graph, encoder, runtime)
    return workspace.publish(recipe, lambda stage: _train(stage, graph, config, runtime, start), distributed=True)


def build_index(workspace: Workspace, embeddings: Artifact, runtime: Runtime, encoder: str | None = None) -> Artifact:
    """Build the vectors that similarity and relatedness use, and index them.

    Args:
        workspace: Where to store them.
        embeddings: An embeddings artifact.
        runtime: The text encoder's device and precision. faiss may use a GPU unless the device is "cpu".
        encoder: The pinned name of a text encoder, to join its vectors with the graph's. Default: the graph's alone.
    """
    graph = embeddings.input("graph")

    def build(stage: Stage) -> dict[str, Any]:
        triples = mmap_array(graph.path / TRIPLES_FILE)
        graph_vectors = open_table(embeddings.path / CONCEPT_VECTORS)
        vectors_file = stage.out / INDEXED_VECTORS
        if encoder:
            text = build_text_vectors(workspace, graph, encoder, runtime)
            text.verify()
            write_joined_vectors(stage.out, triples, graph_vectors, mmap_array(text.path / TEXT_VECTORS))
        elif isinstance(graph_vectors, EditedTable):
            write_array(vectors_file, cast(np.ndarray, graph_vectors))  # faiss is built from one file
        else:
            vectors_file = embeddings.path / CONCEPT_VECTORS
        log.info("Indexing the vectors")
        degrees = np.bincount(triples[:, ::2].ravel())
        # Concepts are numbered by degree, so the common ones are the first rows.
        num_common = max(MIN_COMMON_CONCEPTS, int(np.count_nonzero(degrees >= MIN_COMMON_DEGREE)))
        allow_gpu = runtime.share_gpu()
        reports = {ALL_INDEX: build_in_subprocess(vectors_file, stage.out / ALL_INDEX, None, allow_gpu)}
        if num_common < len(degrees):
            reports[COMMON_INDEX] = build_in_subprocess(vectors_file, stage.out / COMMON_INDEX, num_common, allow_gpu)
        return {"recall_at_10": min(report["recall_at_10"] for report in reports.values()), **reports}

    settings = {"metric": "cosine"} | ({"encoder": encoder} if encoder else {})
    return workspace.publish(Recipe(kinds.INDEX, settings, {"embeddings": embeddings}), build)


def _train(
    stage: Stage, artifact: Artifact, config: KgeConfig, runtime: Runtime, init: Path | Artifact | None
) -> EmbeddingMetrics:
    """Train and evaluate the embeddings. `init` is a file of word vectors, or a text-vectors artifact."""
    from kbtools.embeddings.graph_scores import GraphScores
    from kbtools.embeddings.ranking import LinkRanking, hold_out
    from kbtools.embeddings.training import new_task, size_remedy, train

    graph = Graph.of(artifact)
    triples = mmap_array(artifact.path / TRIPLES_FILE)
    num_concepts = artifact.metrics["nodes"]
    relations = graph.relations()
    num_pairs = min(MAX_HELD_OUT_PAIRS, int(HELD_OUT_FRACTION * len(triples)))
    held_out = hold_out(triples, num_concepts, num_pairs, config.seed)
    task = new_task(config, len(triples), num_concepts, len(relations), runtime)
    is_resuming = any(stage.work.iterdir())
    if not is_resuming:  # else the checkpoint has taken its share of the disk already
        require_disk(stage.work, 2 * task.concepts.weight.nbytes, f"Storing {num_concepts:,} vectors", size_remedy())
    metrics = _init_from_file(task, graph, init) if isinstance(init, Path) else EmbeddingMetrics()
    if isinstance(init, Artifact):
        _init_from_text(task, init, triples[~held_out])  # a held-out edge must not bring its ends together

    model, fit_result = train(task, triples[~held_out], runtime, stage.work)
    if not current_ranks().is_main:
        return {}
    fit_result.write_log(stage.out)
    write_array(stage.out / CONCEPT_VECTORS, model.concepts.cpu().numpy())
    write_array(stage.out / RELATION_VECTORS, model.relations.cpu().numpy())
    write_array(stage.out / PRIORS, model.priors.cpu().numpy())

    if held_out.any():
        log.info("Ranking %s held-out edges against every concept", f"{held_out.sum():,}")
        symmetric = symmetric_ids(relations)
        ranking = LinkRanking(triples[held_out], triples, len(relations), symmetric, self_loops=False)
        graph_scores = GraphScores(triples[~held_out], model.priors.cpu().numpy(), len(relations), symmetric)
        metrics.update(cast(EmbeddingMetrics, ranking.metrics(model, graph_scores)))
        metrics["mrr_of_vectors_alone"] = ranking.metrics(model)["mrr"]
    metrics["held_out_edges"] = int(held_out.sum())
    metrics["seconds"] = fit_result.seconds
    metrics["threads"] = fit_result.threads
    return metrics


def _init_from_text(task: "KgeTask", text: Artifact, triples: np.ndarray) -> None:
    from kbtools.embeddings.training import init_from_word_vectors

    vectors = mmap_array(text.path / TEXT_VECTORS)
    ids = np.arange(len(vectors))
    init_from_word_vectors(task, ids, np.concatenate(list(Smoother(triples, len(ids)).smooth(vectors, ids))))


def _init_from_file(task: "KgeTask", graph: Graph, path: Path) -> EmbeddingMetrics:
    from kbtools.embeddings.training import init_from_word_vectors

    terms = graph.terms()
    dropped: Counter[str] = Counter()
    rows, vectors = phrase_vectors(path, terms, graph.language, dropped)
    log.info("%s starts %s of the %s concepts", path, f"{len(rows):,}", f"{len(terms):,}")
    init_from_word_vectors(task, rows, vectors)
    return EmbeddingMetrics(init_coverage=len(rows) / len(terms), init_dropped=dict(dropped))
