"""`train-articlenet`: retrieval, ArticleNet, sentence memories."""

from dataclasses import asdict
from typing import Any

from articlenet.config import PRESETS
from articlenet.retrieved import retrieve_all
from kbtools.config import choose, override
from kbtools.datasets.dataset import Dataset
from kbtools.embeddings.space import current_embeddings
from kbtools.progress import log
from kbtools.training.runtime import Runtime
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.pipeline import SIMPLE, build_wikipedia
from kbtools.wikipedia.search import RETRIEVERS, retrieval_source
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
    config = override(config, retriever=choose("retriever", config.retriever, RETRIEVERS))
    opened = Dataset.open(workspace, dataset)
    opened.fit_and_held_out()
    store = FeatureStore.open(workspace, opened.name)
    store.require(example.image for example in opened.all_examples())
    embeddings, described = current_embeddings(workspace), asdict(config) | {"bf16": runtime.uses_bf16}
    if not workspace.lookup("wikipedia"):
        log.info("The workspace has no corpus, so Simple English Wikipedia will be used")
        build_wikipedia(workspace, SIMPLE)
    source = retrieval_source(workspace, config.retriever)
    retrieval = retrieve_all(workspace, opened, store, source, config.retriever, config.retrieved)

    def build(stage: Stage) -> dict[str, Any]:
        from articlenet.training import ArticleNetTraining

        log.info("Preparing the retrieved sentences")
        return ArticleNetTraining(opened, retrieval, embeddings, config, runtime).build(stage)

    artifact = workspace.publish(
        Recipe("articlenet", 1, described, {"retrieval": retrieval, "embeddings": embeddings}), build
    )
    workspace.point("articlenet", opened.name, artifact)
    used = {
        "dataset": opened.name,
        "retriever": config.retriever,
        "corpus": source.id,
        "embeddings": embeddings.id,
    }
    return {**artifact.metrics, **used, "artifact": artifact.id}
