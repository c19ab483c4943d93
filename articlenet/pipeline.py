"""The `train-articlenet` command, which retrieves sentences, trains ArticleNet and stores its memories."""

from dataclasses import asdict, replace
from typing import Any, cast

from articlenet.answers import ArticleNetMetrics
from articlenet.config import PRESETS, ArticleNetConfig
from articlenet.preprocessing import retrieve_all
from kbtools import prerequisites
from kbtools.console.progress import log
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.subset import TrainingSubset
from kbtools.evaluation.metrics import SkippedNote, skipped_note
from kbtools.retrieval.retriever import RANKED
from kbtools.runtime.config import check_fraction, choose, override
from kbtools.training.runtime import Runtime
from kbtools.vision.store import FeatureStore
from kbtools.vision.trained_images import training_subset
from kbtools.wikipedia.search import RETRIEVERS, dense_index, retrieval_source
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace, WorkspaceLike, as_workspace


class TrainArticleNetResult(ArticleNetMetrics, SkippedNote):
    """ArticleNet's metrics, with the dataset's name, the retriever, and the ids of the artifacts used and made."""

    dataset: str
    retriever: str
    corpus: str
    embeddings: str
    artifact: str


def train_articlenet(
    workspace: WorkspaceLike = None,
    dataset: str | None = None,
    *,
    preset: str = "small",
    train_fraction: float | None = None,
    exclude_images_of: str | None = None,
    runtime: Runtime | None = None,
    **settings: Any,
) -> TrainArticleNetResult:
    """Train ArticleNet on a dataset's training split, put it in use, and report on the test split.

    Args:
        workspace: Where the inputs are, or will be built.
        dataset: Its name, if the workspace has several.
        preset: "small" or "paper".
        train_fraction: The share of the training images to train on. By default, all.
        exclude_images_of: A dataset whose test images must not be trained on.
        runtime: The device and precision.
        **settings: Fields of `ArticleNetConfig`.

    Returns:
        Accuracy and recall beside the retriever's, on the test split if it has answers and else on the held-out one.
    """
    workspace = as_workspace(workspace)
    config = override(PRESETS[choose("preset", preset, PRESETS)], **settings)
    config = replace(config, retriever=choose("retriever", config.retriever, ("auto", *RETRIEVERS, RANKED)))
    fraction = 1.0 if train_fraction is None else train_fraction
    check_fraction(fraction)
    runtime = runtime or Runtime()
    excluded = Dataset.open(workspace, exclude_images_of) if exclude_images_of else None
    train_dataset = prerequisites.training_dataset(workspace, dataset)
    config, inputs = _resolve_inputs(workspace, config, runtime)
    inputs["features"] = prerequisites.features(workspace, train_dataset, runtime).artifact
    subset = training_subset(workspace, train_dataset, inputs["features"], fraction, excluded)
    artifact = _train(workspace, subset, config, inputs, runtime)
    workspace.set_ref("articlenet", train_dataset.name, artifact)
    metrics = cast(ArticleNetMetrics, artifact.metrics)
    return {
        **metrics,
        **skipped_note(train_dataset, metrics["split"]),
        "dataset": train_dataset.name,
        "retriever": config.retriever,
        "corpus": inputs["source"].id,
        "embeddings": inputs["embeddings"].id,
        "artifact": artifact.id,
    }


def articlenet_for(
    workspace: Workspace, subset: TrainingSubset, features: Artifact, runtime: Runtime, refit: bool = False
) -> Artifact:
    """Find or train the ArticleNet for a run: on its subset, and from the current corpus, graph and features.

    It has the settings of the ArticleNet in use, and replaces that one only if it is an update of it.

    Args:
        workspace: Where the inputs are, or will be built.
        subset: The run's training questions.
        features: The run's image features.
        runtime: The device and precision.
        refit: Allow one that was also fitted to the held-out images, if the one in use was.
    """
    name = subset.dataset.name
    in_use = workspace.lookup("articlenet", name)
    config = ArticleNetConfig.of(in_use) if in_use else PRESETS["small"]
    same_questions = in_use.settings.get("subset") == subset.settings.get("subset") if in_use else subset.is_default
    if config.refit and not refit:
        config = replace(config, refit=False)
        same_questions = False
    if config.retriever in ("dense", "fusion") and not (workspace.lookup("wikipedia") and dense_index(workspace)):
        config = replace(config, retriever="auto")
    config, inputs = _resolve_inputs(workspace, config, runtime)
    inputs |= {"dataset": subset.dataset.artifact, "features": features}

    changed = _changed_inputs(in_use, inputs) if in_use else []
    if in_use is None:
        log.info("%s has no ArticleNet in use, so the run gets one with the default settings", name)
    elif changed:
        log.info("The %s changed after %s was trained, so the run gets a new one", " and ".join(changed), in_use.id)
    elif same_questions:
        return in_use
    else:
        log.info("%s was fitted to other images than this run is, so the run gets one of its own", in_use.id)
    artifact = _train(workspace, subset, config, inputs, runtime)
    if same_questions:
        workspace.set_ref("articlenet", name, artifact)
    return artifact


def _resolve_inputs(
    workspace: Workspace, config: ArticleNetConfig, runtime: Runtime
) -> tuple[ArticleNetConfig, dict[str, Artifact]]:
    """Resolve the "auto" retriever, and prepare the embeddings and the corpus or index to search."""
    embeddings = prerequisites.embeddings(workspace, runtime)
    prerequisites.corpus(workspace)
    if config.retriever == "auto":
        config = replace(config, retriever="fusion" if dense_index(workspace) else "bm25")
    if config.retriever == RANKED:
        source = dense_index(workspace) or workspace.require("wikipedia")
    else:
        source = retrieval_source(workspace, config.retriever)
    return config, {"embeddings": embeddings, "source": source}


def _changed_inputs(articlenet: Artifact, inputs: dict[str, Artifact]) -> list[str]:
    """Name those of `inputs` that differ from what an ArticleNet was trained with."""
    recorded_ids = articlenet.manifest["inputs"] | articlenet.input("retrieval").manifest["inputs"]
    changed = [role for role, artifact in inputs.items() if recorded_ids[role] != artifact.id]
    return ["corpus" if role == "source" else role for role in changed]


def _train(
    workspace: Workspace,
    subset: TrainingSubset,
    config: ArticleNetConfig,
    inputs: dict[str, Artifact],
    runtime: Runtime,
) -> Artifact:
    """Return the ArticleNet for these inputs, retrieving and training unless it is already stored."""
    store = FeatureStore(inputs["features"])
    embeddings = inputs["embeddings"]
    retrieval = retrieve_all(
        workspace, subset.dataset, store, inputs["source"], embeddings, config.retriever, config.retrieved, runtime
    )

    def build(stage: Stage) -> ArticleNetMetrics:
        from articlenet.training import ArticleNetTrainer  # loads torch

        log.info("Preparing the retrieved sentences")
        return ArticleNetTrainer(subset, retrieval, embeddings, config, runtime).build(stage)

    settings = asdict(config) | subset.settings | {"bf16": runtime.uses_bf16}
    recipe = Recipe(kinds.ARTICLENET, settings, {"retrieval": retrieval, "embeddings": embeddings})
    return workspace.publish(recipe, build, distributed=True)
