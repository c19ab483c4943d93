"""`train-articlenet`: retrieval, ArticleNet, sentence memories."""

from dataclasses import asdict
from typing import Any

from articlenet.config import PRESETS
from articlenet.retrieved import retrieve_all
from kbtools import prerequisites
from kbtools.config import choose, override
from kbtools.progress import log
from kbtools.training.runtime import Runtime
from kbtools.wikipedia.search import RETRIEVERS, dense_index, retrieval_source
from kbtools.workspace.artifact import Recipe
from kbtools.workspace.workspace import Stage, Workspace


def train_articlenet(
    workspace: Workspace,
    dataset: str | None = None,
    *,
    preset: str = "small",
    runtime: Runtime | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train on a dataset's training split and report on its test split. `settings` are `ArticleNetConfig` fields."""
    config, runtime = override(PRESETS[choose("preset", preset, PRESETS)], **settings), runtime or Runtime()
    retriever = choose("retriever", config.retriever, ("auto", *RETRIEVERS))
    # Every step has new shapes, and on a CPU bf16 compiles a kernel for each. The prerequisites keep `runtime`.
    prefers_fp32 = runtime.precision == "auto" and runtime.torch_device.type == "cpu"
    own_runtime = Runtime("cpu", "fp32") if prefers_fp32 else runtime
    bf16 = own_runtime.uses_bf16
    opened = prerequisites.training_dataset(workspace, dataset)
    embeddings = prerequisites.embeddings(workspace, runtime)
    prerequisites.corpus(workspace)
    if retriever == "auto":
        retriever = "fusion" if dense_index(workspace) else "bm25"
    config, source = override(config, retriever=retriever), retrieval_source(workspace, retriever)
    store = prerequisites.features(workspace, opened, runtime)
    retrieval = retrieve_all(workspace, opened, store, source, config.retriever, config.retrieved)

    def build(stage: Stage) -> dict[str, Any]:
        from articlenet.training import ArticleNetTraining

        log.info("Preparing the retrieved sentences")
        return ArticleNetTraining(opened, retrieval, embeddings, config, own_runtime).build(stage)

    artifact = workspace.publish(
        Recipe("articlenet", 1, asdict(config) | {"bf16": bf16}, {"retrieval": retrieval, "embeddings": embeddings}),
        build,
        together=True,
    )
    workspace.point("articlenet", opened.name, artifact)
    used = {"dataset": opened.name, "retriever": config.retriever, "corpus": source.id, "embeddings": embeddings.id}
    return {**artifact.metrics, **used, "artifact": artifact.id}
