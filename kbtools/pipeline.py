"""The `build-conceptnet` command: turn a dump into a graph, embeddings and their index."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from indexes.vectors import IndexReport
from kbtools.conceptnet.config import GraphConfig
from kbtools.conceptnet.database import GRAPH_FILE, connect
from kbtools.conceptnet.pipeline import GraphMetrics, build_graph, edit_graph
from kbtools.conceptnet.store import check_target, copy_graph
from kbtools.console.messages import INSTALL_MODELS, argument, command, setting
from kbtools.console.progress import log
from kbtools.datasets.dataset import Dataset
from kbtools.editing import apply_edits, edits_in_use, graph_locked
from kbtools.embeddings.config import KGE_PRESETS
from kbtools.embeddings.pipeline import EmbeddingMetrics, build_embeddings, build_index
from kbtools.embeddings.space import GRAPH_ALONE
from kbtools.embeddings.text_vectors import NO_ENCODER, choose_encoder
from kbtools.embeddings.word_vectors import check_word_vectors
from kbtools.errors import BadInput, KbtoolsError
from kbtools.files.download import download_if_url, download_url
from kbtools.files.sql import redacted_url
from kbtools.files.streams import read_phrases, require_file
from kbtools.runtime.config import as_list, choose, comma_separated, override
from kbtools.runtime.distributed import Ranks
from kbtools.text.words import content_words
from kbtools.training.runtime import Runtime
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.kinds import stages_of
from kbtools.workspace.refs import CURRENT, Ref
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace

OFFICIAL = "official"
STAGES = stages_of("conceptnet")


class EmbeddingsResult(EmbeddingMetrics):
    """The embeddings' main settings, with their metrics."""

    scorer: str
    dim: int


class IndexResult(TypedDict):
    """The index of `all` concepts and, for a large graph, that of the `common` ones, with the lower recall.

    `encoder` is the text encoder whose vectors are joined with the graph's, or "none".
    """

    encoder: str
    recall_at_10: float
    all: IndexReport
    common: NotRequired[IndexReport]


class BuildConceptnetResult(GraphMetrics):
    """What `build_conceptnet` returns."""

    embeddings: NotRequired[EmbeddingsResult]
    index: NotRequired[IndexResult]
    database: NotRequired[str]
    artifact: str


def build_conceptnet(
    workspace: WorkspaceLike = None,
    dump: str | Path | None = None,
    *,
    triples: str | Path | Sequence[str | Path] = (),
    columns: str | Sequence[str] | None = None,
    max_nodes: int | None = None,
    languages: str | Sequence[str] | None = None,
    keep_senses: bool = False,
    relations: str | Sequence[str] = (),
    min_weight: float | None = None,
    around: str | Path | None = None,
    around_dataset: str | None = None,
    hops: int | None = None,
    drop_edits: bool = False,
    db: str | None = None,
    until: str = "index",
    preset: str | None = None,
    init: str | Path | None = None,
    encoder: str | None = None,
    runtime: Runtime | None = None,
    **embedding_settings: Any,
) -> BuildConceptnetResult:
    """Build the graph, its embeddings and their index, skipping the stages that are already there.

    With no argument that describes a graph, the graph in use is kept; and with none that describes embeddings
    either, so are its embeddings. Whatever is replaced stays in use until all is done, and can be restored.

    Args:
        workspace: Where to store them.
        dump: A path, a URL or "official". A new graph is the official dump's unless `triples` are given.
        triples: One or more tables of start, relation and end.
        columns: The order of the columns in tables that have no header, such as "relation,head,tail".
        max_nodes: Keep at most this many of the best-connected concepts. Default: 1,500,000.
        languages: Language codes to keep. Default: "en".
        keep_senses: Keep `cat/n` and `cat/v` as separate concepts.
        relations: Relations to keep. Default: all.
        min_weight: Drop lighter edges.
        around: A file of phrases, one a line. Only their neighbourhood is kept.
        around_dataset: The same, for the words, answers and image labels of a dataset's training questions.
        hops: How far that neighbourhood reaches. Default: 1.
        drop_edits: Leave out of a new graph what `graph_add` and `graph_remove` did to the one in use.
        db: The URL of a database to copy the graph to.
        until: The last stage to build: "graph", "embeddings" or "index".
        preset: The embeddings' settings: "small" (the default) or "paper".
        init: A file of word vectors to start the embeddings from.
        encoder: The text encoder whose vectors join the graph's in the index: a Hugging Face id, a folder or "none".
            A graph that is kept keeps its own. Default: $KBTOOLS_TEXT_ENCODER, else all-MiniLM-L6-v2 if it can be had.
        runtime: The device and precision.
        embedding_settings: Fields of `KgeConfig`.

    Returns:
        The graph's metrics; those of the `embeddings` and the `index`, if built; the `database` copied to, without
        its password; and the last stage's id, as `artifact`.
    """
    workspace = as_workspace(workspace)
    until = choose("stage", until, STAGES)
    runtime = runtime or Runtime()
    filters = {
        "max_nodes": max_nodes,
        "languages": None if languages is None else tuple(code.lower() for code in comma_separated(languages)),
        "keep_senses": keep_senses or None,
        "relations": tuple(comma_separated(relations)) or None,
        "min_weight": min_weight,
        "hops": hops,
    }
    given_filters: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    graph_config = GraphConfig(**given_filters)
    kge_config = override(KGE_PRESETS[choose("preset", preset or "small", KGE_PRESETS)], **embedding_settings)
    tables = [require_file(path) for path in as_list(triples)]
    if columns and not tables:
        raise BadInput(f"{argument('columns')} describes a table of triples. Name one with {argument('triples')}.")
    phrases = _seed_phrases(workspace, around, around_dataset)
    describes_graph = bool(dump is not None or tables or given_filters or phrases is not None)
    describes_embeddings = bool(preset or init or embedding_settings or runtime.precision != "auto")
    if drop_edits and not describes_graph:
        raise BadInput(
            f"{argument('drop_edits', True)} builds the graph again from its sources. "
            f"Name them with {argument('dump')} or {argument('triples')}."
        )
    if init:
        check_word_vectors(Path(init))
    if until != "graph":
        if not find_spec("torch"):
            graph_alone = command("build_conceptnet", until="graph")
            raise BadInput(
                f"Training the embeddings needs torch. Build the graph alone with {graph_alone}, or run in the clone "
                f"of kbtools: {INSTALL_MODELS}"
            )
        log.info("Embeddings will train on the %s", runtime.torch_device.type.upper())
    # Under torchrun every rank comes here, and their copies would wait for each other's locks.
    engine = connect(db) if db and Ranks.launched().is_main else None
    if engine:
        check_target(engine)

    edits = edits_in_use(workspace)
    in_use = None if describes_graph else workspace.lookup("conceptnet")
    kept_embeddings = in_use.find("embeddings") if in_use and not describes_embeddings else None
    if encoder is None and in_use and in_use.kind == "index":
        encoder = in_use.settings.get("encoder")
    text_encoder = choose_encoder(encoder) if until == "index" or kge_config.text_init else None
    if kge_config.text_init and (init or not text_encoder):
        raise BadInput(f"{setting('text_init')} needs a text encoder, and no {argument('init')}. Change one of them.")
    graph = in_use and in_use.find("graph")
    if graph:
        official = argument("dump", OFFICIAL)
        log.info("Keeping the graph in use, %s. To replace it with ConceptNet, add %s", graph.describe(), official)
    else:
        graph = _build_new_graph(workspace, graph_config, dump, tables, phrases, columns)
        if edits and not drop_edits:
            log.info(
                "Keeping the edits: %s facts added and %s removed. To leave them out, add %s",
                f"{len(edits.added):,}",
                f"{len(edits.removed):,}",
                argument("drop_edits", True),
            )
            graph = edit_graph(workspace, graph, edits)
    last = graph
    if not workspace.refs_of("conceptnet"):
        workspace.set_ref("conceptnet", CURRENT, graph)  # look-ups need not wait for the training
    if until != "graph":
        init_file = Path(init) if init else None
        last = kept_embeddings or build_embeddings(workspace, graph, kge_config, runtime, init_file, text_encoder)
    if until == "index":
        # An edit's index has another recipe, but is as finished as one that was built.
        is_indexed = in_use and in_use.stages()[1:2] == [last] and in_use.settings.get("encoder") == text_encoder
        last = in_use if in_use and is_indexed else build_index(workspace, last, runtime, text_encoder)
        if not text_encoder:
            log.info(GRAPH_ALONE)
    with graph_locked(workspace):
        later_edits = edits_in_use(workspace)
        if later_edits and later_edits != edits:
            log.info("The graph in use was edited during this build, so the new one gets those edits too")
            last = apply_edits(workspace, last, later_edits, runtime)
        result = _describe(last)
        if engine:
            copy_graph(last.stages()[-1].path / GRAPH_FILE, engine)
            result["database"] = redacted_url(engine)
            engine.dispose()
        if not _is_stage_in_use(workspace, last):
            workspace.set_ref("conceptnet", CURRENT, last)
    return cast(BuildConceptnetResult, result | {"artifact": last.id})  # the metrics come from manifests


def _describe(last: Artifact) -> dict[str, Any]:
    """Collect the metrics of a stage and of those before it."""
    result = dict(last.stages()[-1].metrics)
    if embeddings := last.find("embeddings"):
        settings = {name: embeddings.settings[name] for name in ("scorer", "dim")}
        result["embeddings"] = settings | embeddings.metrics
    if last.kind == "index":
        result["index"] = {"encoder": last.settings.get("encoder", NO_ENCODER), **last.metrics}
    return result


def _build_new_graph(
    workspace: Workspace,
    config: GraphConfig,
    dump: str | Path | None,
    tables: list[Path],
    phrases: list[str] | None,
    columns: str | Sequence[str] | None,
) -> Artifact:
    """Build a graph from the tables, the dump or both. With neither, download the official dump."""
    if dump is None and tables:
        if workspace.refs_of("conceptnet"):
            add_dump = argument("dump", "FILE")
            log.info("The graph will hold only these triples. To merge them with a dump, add %s or official", add_dump)
        return build_graph(workspace, config, None, tables, phrases, columns)
    source = download_url("KBTOOLS_CONCEPTNET_URL") if dump is None or str(dump) == OFFICIAL else dump
    remedy = f"Fetch it another way, then run: {command('build_conceptnet', dump='FILE')}"
    with download_if_url(source, workspace.cache, remedy) as path:
        return build_graph(workspace, config, require_file(path), tables, phrases, columns)


def _is_stage_in_use(workspace: Workspace, built: Artifact) -> bool:
    """Return whether a stage is already in use. Stopping early at it must not take the later stages out of use."""
    try:
        in_use = workspace.require("conceptnet")
        workspace.check(Ref(workspace.root, "conceptnet", CURRENT))
    except KbtoolsError:
        return False
    return built in in_use.stages()


def _seed_phrases(workspace: Workspace, word_list: str | Path | None, dataset_name: str | None) -> list[str] | None:
    """Collect the phrases whose neighbourhood the graph keeps, or return None to keep all of it."""
    if word_list is None and dataset_name is None:
        return None
    phrases = [] if word_list is None else read_phrases(Path(word_list))
    if dataset_name is not None:
        dataset = Dataset.open(workspace, dataset_name)
        # Held-out and test questions, their answers and their images play no part in choosing the graph.
        train_examples, _ = dataset.train_and_held_out()
        for example in train_examples:
            phrases += [*content_words(example.question), *example.answers, *example.raw_answers]
        features = FeatureStore.find(workspace, dataset.name)
        if features:
            for image in {example.image for example in train_examples if example.image in features}:
                content = features[image]
                phrases += [*content.labels, *content.tags]
    return sorted(set(phrases))
