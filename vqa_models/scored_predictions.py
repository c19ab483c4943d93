"""Score runs and prediction files on the same questions, for `compare` and `report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.errors import BadInput
from kbtools.evaluation.metrics import Metric, metric_of, question_scores
from kbtools.evaluation.pipeline import answered_examples, predictions_for
from kbtools.evaluation.predictions import load_predictions
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.runs.naming import VLM_RUN, VLM_VARIANTS, find_run, run_names
from vqa_models.scoring import score_run, score_vlm
from vqa_models.vlm.variant import choose_variant, is_vlm

# Each name that was given, with its run, or with None if it is `vlm` or the path of a prediction file.
_RunsByName = dict[str, Artifact | None]


@dataclass(frozen=True)
class ScoredPredictions:
    """The predictions of one run or one file.

    Attributes:
        name: The run's name, or the file's path.
        run: None for a file, and for `vlm`.
        answers: By question id.
        scores: One for each of the `ScoredSplit`'s examples, from 0 to 1.
    """

    name: str
    run: Artifact | None
    answers: dict[str, str]
    scores: np.ndarray


@dataclass(frozen=True)
class ScoredSplit:
    """Several sets of predictions, scored by one metric on those `examples` of a split that it counts."""

    dataset: Dataset
    split: str
    metric: Metric
    examples: list[Example]
    predictions: list[ScoredPredictions]
    skipped_as_seen: int


def score_on_split(
    workspace: Workspace,
    runs: Sequence[str | Path],
    split: str,
    dataset: str | None,
    runtime: Runtime | None,
    column: str | None,
    skip_seen: bool,
) -> ScoredSplit:
    """Score runs and prediction files on the same questions. The arguments are those of `compare`."""
    runs_by_name = _resolve_names(workspace, runs) if runs else _all_runs(workspace, dataset)
    shared_dataset, examples = _shared_questions(workspace, runs_by_name, split, dataset)
    split = shared_dataset.split_name(split)
    answers = {}
    metrics = dict.fromkeys(runs_by_name, metric_of(shared_dataset))
    # Files first, so that a bad one is refused before any model is loaded.
    for name, run in runs_by_name.items():
        if is_file(name, run):
            file_predictions, metrics[name] = predictions_for(Path(name), shared_dataset, split, examples, column)
            answers[name] = file_predictions.answers
    metric = _shared_metric(metrics)

    unseen = examples
    for name, run in runs_by_name.items():
        if is_file(name, run):
            continue
        if run is None or is_vlm(run):
            scored = score_vlm(workspace, run, choose_variant(name, run), shared_dataset, split, runtime, skip_seen)
        else:
            scored = score_run(workspace, run, split, runtime, skip_seen)
        answers[name] = load_predictions(scored.predictions, examples).answers
        answered = {example.id for example in scored.examples}
        unseen = [example for example in unseen if example.id in answered]
    if not unseen:
        raise BadInput(f"Between them, these runs were trained on every image of the {split} split. Name fewer runs.")

    counted = metric.counted(unseen)
    predictions = [
        ScoredPredictions(name, run, answers[name], np.array(question_scores(metric.score, answers[name], counted)))
        for name, run in runs_by_name.items()
    ]
    return ScoredSplit(shared_dataset, split, metric, counted, predictions, len(examples) - len(unseen))


def is_file(name: str, run: Artifact | None) -> bool:
    """Return whether predictions with this name and run were read from a file."""
    return run is None and name not in (VLM_RUN, *VLM_VARIANTS)


def _all_runs(workspace: Workspace, dataset: str | None) -> _RunsByName:
    """Return the workspace's trained runs, or only those of one dataset. A workspace that has none has `vlm`."""
    names = workspace.names("run")
    if not names:
        return dict([find_run(workspace, None)])
    runs = {name: workspace.require("run", name) for name in names}
    if dataset:
        dataset_id = Dataset.open(workspace, dataset).artifact.id
        runs = {name: run for name, run in runs.items() if Dataset.of(run).artifact.id == dataset_id}
    if not runs:
        raise BadInput(f"No run was trained on {dataset}. Name some runs or prediction files.")
    return dict(runs)


def _resolve_names(workspace: Workspace, names: Sequence[str | Path]) -> _RunsByName:
    """Decide for each name whether it is a run's or a file's."""
    known = run_names(workspace)
    runs: _RunsByName = {}
    for name in names:
        if name in known or name in VLM_VARIANTS:
            _, runs[str(name)] = find_run(workspace, str(name))
        elif Path(name).exists():
            runs[str(name)] = None
        else:
            raise BadInput(
                f"No run or file is called {str(name)!r}. Name a prediction file, "
                f"or one of the runs: {', '.join(known)}."
            )
    return runs


def _shared_metric(metrics: dict[str, Metric]) -> Metric:
    """Return the one metric of all the named predictions, and refuse a mixture."""
    first_name, first_metric = next(iter(metrics.items()))
    for name, metric in metrics.items():
        if metric is not first_metric:
            raise BadInput(f"Of {first_name} and {name}, only one is multiple choice. Compare predictions of one kind.")
    return first_metric


def _shared_questions(
    workspace: Workspace, runs: _RunsByName, split: str, dataset_name: str | None
) -> tuple[Dataset, list[Example]]:
    """Return the dataset to compare on and its split's examples, and refuse a run that answers others."""
    datasets = {name: Dataset.of(run) for name, run in runs.items() if run}
    if dataset_name or not datasets:
        dataset = Dataset.open(workspace, dataset_name)
        chosen_by = f"the dataset {dataset.name}"
    else:
        chosen_by, dataset = next(iter(datasets.items()))
    examples = answered_examples(dataset, split)
    for name, other in datasets.items():
        if other.artifact.id != dataset.artifact.id and _contents(other.examples(split)) != _contents(examples):
            raise BadInput(f"{name} and {chosen_by} have different questions. Name runs of one dataset.")
    return dataset, examples


def _contents(examples: list[Example]) -> list[tuple[object, ...]]:
    return [(example.id, example.image, example.question, example.answers) for example in examples]
