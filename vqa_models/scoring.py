"""`evaluate`: answer a split with a run, and score the answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.datasets.subset import digest_questions
from kbtools.evaluation.bootstrap import Interval
from kbtools.evaluation.metrics import metric_of, score_predictions, skipped_note
from kbtools.evaluation.predictions import load_predictions, write_predictions
from kbtools.runtime.distributed import current_ranks
from kbtools.training.runtime import Runtime
from kbtools.training.sharding import map_shards
from kbtools.vision.trained_images import training_images
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace, WorkspaceLike, as_workspace
from vqa_models.catalog import CATALOG, kind_of, load_run
from vqa_models.runs.leaks import unseen_examples
from vqa_models.runs.naming import VLM_RUN, find_run
from vqa_models.vlm.variant import KnowledgeChoice, Variant, choose_variant, is_vlm

# These load the photo libraries, which reusing a run's own evaluation does without.
if TYPE_CHECKING:
    from vqa_models.predictor import Predictor
    from vqa_models.runs.photo_split import PhotoSplit

PREDICTIONS_FILE = "predictions.json"
PHOTO_SHARD_SIZE = 16  # a photo can take seconds


class Evaluation(TypedDict):
    """A run's scores on a split. A split without answers has none of the keys from `accuracy` to `difficult`.

    Those keys are explained in `kbtools.evaluation.metrics.ScoreReport`. A model may add keys of its own, from
    `RunConfig.reported_settings` and `Predictor.extra_metrics`.

    Attributes:
        base: For `vlm`, the pretrained model's name and revision.
        skipped_as_seen: How many questions were left out because the run was trained on their images.
        skipped: How many questions the dataset lacks because they had no photo, which `note` explains.
        training: The metrics of the run's training.
        predictions: The path of the answers, in the dataset's official layout.
    """

    run: str
    model: str
    knowledge: list[str]
    base: NotRequired[str]
    split: str
    accuracy: NotRequired[float]
    interval: NotRequired[Interval]
    metric: NotRequired[str]
    stemmed_accuracy: NotRequired[float]
    per_category: NotRequired[dict[str, float]]
    questions: NotRequired[int]
    missing: NotRequired[int]
    difficult: NotRequired[int]
    skipped_as_seen: NotRequired[int]
    skipped: NotRequired[int]
    note: NotRequired[str]
    training: dict[str, Any]
    predictions: str


@dataclass(frozen=True)
class ScoredRun:
    """The examples of a split that a run answered, the file of its predictions, and their metrics."""

    examples: list[Example]
    predictions: Path
    metrics: dict[str, Any]


def evaluate(
    workspace: WorkspaceLike = None,
    run: str | None = None,
    split: str = "test",
    runtime: Runtime | None = None,
    skip_seen: bool = False,
    dataset: str | None = None,
    knowledge: KnowledgeChoice = None,
    control: str = "none",
) -> Evaluation:
    """Answer every question of a split, write the answers in the official layout, and score them if possible.

    The result is stored and reused. An interrupted evaluation resumes, and under torchrun the ranks share it.

    Args:
        workspace: Where the run is.
        run: The run's name. By default the only trained one, or "vlm" if there is none.
        split: One of the dataset's splits, or "held-out".
        runtime: The device to answer on.
        skip_seen: Leave out the questions about images that the run was trained on, instead of refusing.
        dataset: The dataset's name. By default the run's own or, for "vlm", the workspace's only one. Any but the
            run's own is answered from its photos.
        knowledge: For "vlm": "none", "facts", "sentences" or both. By default whichever the workspace has.
        control: For "vlm" and the runs trained from it, "shuffled" gives each question another one's knowledge.

    Returns:
        The run's `accuracy` with its `interval`, the path of its `predictions`, and the metrics of its `training`.
    """
    workspace = as_workspace(workspace)
    name, artifact = find_run(workspace, run)
    variant = choose_variant(name, artifact, knowledge, control)
    questions = Dataset.open(workspace, dataset) if dataset or not artifact else Dataset.of(artifact)
    split = questions.split_name(split)
    if artifact is None or is_vlm(artifact):
        scored = score_vlm(workspace, artifact, variant, questions, split, runtime, skip_seen)
    elif questions.artifact.id == artifact.input("dataset").id:
        scored = score_run(workspace, artifact, split, runtime, skip_seen)
    else:
        scored = _score_on_other_dataset(workspace, artifact, questions, split, runtime, skip_seen)
    result = {
        "run": name,
        "model": artifact.settings["model"] if artifact else VLM_RUN,
        "knowledge": artifact.settings["knowledge"] if artifact else [],
        **scored.metrics,
        **skipped_note(questions, split),
        "training": artifact.metrics if artifact else {},
        "predictions": str(scored.predictions.resolve()),
    }
    return cast(Evaluation, result)  # the metrics come from JSON


def score_run(workspace: Workspace, run: Artifact, split: str, runtime: Runtime | None, skip_seen: bool) -> ScoredRun:
    """Answer a split with a run, or reuse its stored answers. Leaks are looked for every time."""
    examples = unseen_examples(run, split, skip_seen)
    runtime = runtime or Runtime()
    recipe = _recipe(run, split, examples, runtime)
    cannot_publish = not workspace.is_writable and not workspace.find_finished(recipe)
    if cannot_publish and (rescored := _rescore_first_version(workspace, run, split, examples)):
        return rescored
    return _publish(workspace, recipe, partial(_answer_and_score, run, split, examples, runtime), examples)


def score_vlm(
    workspace: Workspace,
    run: Artifact | None,
    variant: Variant,
    dataset: Dataset,
    split: str,
    runtime: Runtime | None,
    skip_seen: bool,
) -> ScoredRun:
    """Answer a split with `vlm`, or with a run that was trained from it, or reuse the stored answers."""
    from vqa_models.vlm.split_run import SplitRun

    split_run = SplitRun(workspace, run, variant, dataset, split, runtime or Runtime(), skip_seen)

    def build(stage: Stage) -> dict[str, Any]:
        return split_run.description | _answer_from_photos(split_run.predictor, split_run.photo_split, stage)

    return _publish(workspace, split_run.recipe(), build, split_run.photo_split.examples)


def _score_on_other_dataset(
    workspace: Workspace, run: Artifact, dataset: Dataset, split: str, runtime: Runtime | None, skip_seen: bool
) -> ScoredRun:
    """Answer another dataset's split from its photos, as `ask` would, or reuse the stored answers."""
    from vqa_models.runs.photo_split import PhotoSplit

    runtime = runtime or Runtime()
    photo_split = PhotoSplit(workspace, dataset, split, training_images([run]), skip_seen)
    settings = {**photo_split.settings(), **_precision_setting(run, runtime)}
    recipe = Recipe(kinds.EVALUATION, settings, {"run": run, "dataset": dataset.artifact})

    def build(stage: Stage) -> dict[str, Any]:
        return _reported_settings(run) | _answer_from_photos(load_run(run, runtime), photo_split, stage)

    return _publish(workspace, recipe, build, photo_split.examples)


def _publish(
    workspace: Workspace, recipe: Recipe, build: Callable[[Stage], dict[str, Any]], examples: list[Example]
) -> ScoredRun:
    evaluation = workspace.publish(recipe, build, distributed=True)
    return ScoredRun(examples, evaluation.path / PREDICTIONS_FILE, evaluation.metrics)


def _recipe(run: Artifact, split: str, examples: list[Example], runtime: Runtime) -> Recipe:
    """Return all that decides an evaluation. The model's config and its images come with the run."""
    settings = {"split": split, "questions": digest_questions(examples), "metric": metric_of(Dataset.of(run)).name}
    return Recipe(kinds.EVALUATION, {**settings, **_precision_setting(run, runtime)}, {"run": run})


def _precision_setting(run: Artifact, runtime: Runtime) -> dict[str, bool]:
    entry = CATALOG.get(run.settings["model"])
    return {"bf16": runtime.uses_bf16} if entry and entry.answers_in_bf16 else {}


def _answer_and_score(
    run: Artifact, split: str, examples: list[Example], runtime: Runtime, stage: Stage
) -> dict[str, Any]:
    """Build an evaluation on a run's own dataset. Every rank answers its share, and rank 0 scores them all."""
    dataset = Dataset.of(run)
    predictor = load_run(run, runtime)
    predictions = _predict(partial(_best_answers, predictor), examples, predictor.CHUNK_SIZE, dataset, stage)
    if not current_ranks().is_main:
        return {}
    return _reported_settings(run) | _metrics(dataset, split, examples, predictions, predictor.extra_metrics(examples))


def _answer_from_photos(predictor: "Predictor[Any]", photo_split: "PhotoSplit", stage: Stage) -> dict[str, Any]:
    """Build an evaluation from photos. Questions about one photo go together, so that it is encoded once."""
    dataset = photo_split.dataset
    examples = sorted(photo_split.examples, key=lambda example: example.image)
    predictions = _predict(partial(photo_split.best_answers, predictor), examples, PHOTO_SHARD_SIZE, dataset, stage)
    if not current_ranks().is_main:
        return {}
    return _metrics(dataset, photo_split.split, photo_split.examples, predictions, {})


def _predict(
    answer_shard: Callable[[list[Example]], list[str]],
    examples: list[Example],
    shard_size: int,
    dataset: Dataset,
    stage: Stage,
) -> dict[str, str]:
    """Answer examples in shards that survive a kill. Rank 0 writes the predictions, and gets them by question id."""
    shards = map_shards(answer_shard, examples, shard_size, stage.work / "answers", "Answering")
    if not current_ranks().is_main:
        return {}
    labels = [label for shard in shards for label in shard]
    answers = {example.id: label for example, label in zip(examples, labels, strict=True)}
    write_predictions(stage.out / PREDICTIONS_FILE, answers, metric_of(dataset))
    return {str(question): label for question, label in answers.items()}


def _best_answers(predictor: "Predictor[Any]", examples: list[Example]) -> list[str]:
    return [reply.answers[0].label for reply in predictor.predict_examples(examples, top=1, explain=False)]


def _reported_settings(run: Artifact) -> dict[str, Any]:
    """Return the settings to show beside a run's score. They are stored with it, so that reuse needs no torch."""
    return kind_of(run).read_spec(run).config.reported_settings()


def _metrics(
    dataset: Dataset, split: str, examples: list[Example], predictions: Mapping[str, str], extra_metrics: dict[str, Any]
) -> dict[str, Any]:
    """Score predictions, keyed by question id."""
    metrics: dict[str, Any] = {"split": split}
    if any(example.answers for example in examples):
        metrics.update(score_predictions(predictions, examples, dataset))
    metrics |= {name: value for name, value in extra_metrics.items() if name not in metrics}
    if skipped := len(dataset.examples(split)) - len(examples):
        metrics["skipped_as_seen"] = skipped
    return metrics


def _rescore_first_version(
    workspace: Workspace, run: Artifact, split: str, examples: list[Example]
) -> ScoredRun | None:
    """Score the predictions that version 1 of this stage stored, for a workspace that cannot store new ones."""
    evaluation = workspace.find_finished(Recipe(replace(kinds.EVALUATION, version=1), {"split": split}, {"run": run}))
    if evaluation is None:
        return None
    path = evaluation.path / PREDICTIONS_FILE
    predictions = load_predictions(path, examples)
    answered = len(predictions.answers) + predictions.empty
    if answered < len(examples):
        return None
    # The model's own metrics cannot be recomputed from its answers, so they hold only for the very same questions.
    extra_metrics = {} if predictions.unknown else evaluation.metrics
    metrics = _metrics(Dataset.of(run), split, examples, predictions.answers, extra_metrics)
    return ScoredRun(examples, path, _reported_settings(run) | metrics)
