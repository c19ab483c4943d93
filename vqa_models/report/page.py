"""The `report` command: scores, training curves and example answers on one HTML page."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict
from urllib.parse import quote

import jinja2
import numpy as np

from kbtools.datasets.example import Example
from kbtools.evaluation.accuracy import normalise_answer, percentage
from kbtools.evaluation.metrics import SkippedNote
from kbtools.evaluation.tables import FORMATS, format_table
from kbtools.runtime.config import as_list
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace
from vqa_models.answerer import RunAnswerer
from vqa_models.comparison import Comparison, comparison, table_rows
from vqa_models.reply import RankedAnswer, Reply
from vqa_models.scored_predictions import ScoredPredictions, ScoredSplit, is_file, score_on_split
from vqa_models.vlm.variant import choose_variant, is_vlm

MAX_EXAMPLES = 4  # of right answers, and as many of wrong ones


class ReportResult(SkippedNote):
    """The `file` that `report` wrote, and the names of the `runs` in it. Its other keys are as in `compare`."""

    file: str
    runs: list[str]
    metric: str
    skipped_as_seen: NotRequired[int]


class _ScoredReply(NamedTuple):
    example: Example
    reply: Reply
    score: float


class _Section(TypedDict):
    """What the page shows about a prediction file."""

    name: str
    examples: list[_ScoredReply]


class _RunSection(_Section):
    """What the page shows about a run."""

    settings: dict[str, Any]
    metrics: dict[str, Any]
    curves: dict[str, list[float]]
    answer_ceiling: float | None
    retrieval: dict[str, Any] | None


def report(
    workspace: WorkspaceLike = None,
    runs: str | Path | Sequence[str | Path] = (),
    split: str = "test",
    output: str | Path = "report.html",
    dataset: str | None = None,
    runtime: Runtime | None = None,
    column: str | None = None,
    replace: bool = False,
    skip_seen: bool = False,
) -> ReportResult:
    """Write one HTML page about runs and prediction files, which needs no other file and no network.

    Args:
        workspace: The workspace, or its path.
        runs: Names of runs and paths of prediction files, as in `compare`.
        split: The split to score.
        output: The file to write.
        dataset: The dataset to score on, as in `compare`.
        runtime: The device and precision to answer with.
        column: The column of a prediction table that holds the answers.
        replace: Whether to overwrite a file that `report` did not write.
        skip_seen: Whether to leave out the questions whose image a run was trained on.

    Returns:
        The `file`, the names of its `runs`, the `metric`, and how many questions were left out, if any.
    """
    workspace = as_workspace(workspace)
    with output_file(workspace, output, "report", replace) as draft:
        scored = score_on_split(workspace, as_list(runs), split, dataset, runtime, column, skip_seen)
        compared = comparison(workspace, scored)
        draft.write_text(_render(workspace, scored, compared, split, runtime), encoding="utf-8")
    names = [predictions.name for predictions in scored.predictions]
    result = ReportResult(file=str(output), runs=names, metric=compared["metric"])
    for key in ("skipped", "note", "skipped_as_seen"):
        if key in compared:
            result[key] = compared[key]
    return result


def _render(
    workspace: Workspace, scored: ScoredSplit, compared: Comparison, split: str, runtime: Runtime | None
) -> str:
    """Return the page's HTML."""
    sections: list[_Section] = []
    sources = [scored.dataset.artifact]
    for predictions in scored.predictions:
        run = predictions.run
        if is_file(predictions.name, run):
            sections.append(_file_section(scored, predictions))
        elif run is None or is_vlm(run):
            section, inputs = _vlm_section(workspace, scored, predictions, runtime or Runtime())
            sections.append(section)
            sources += [artifact for each in inputs for artifact in each.lineage()]
        else:
            sections.append(_run_section(workspace, scored, predictions, run, runtime))
            sources += run.lineage()
    rows = table_rows(compared)
    downloads = {suffix: f"data:text/plain;charset=utf-8,{quote(format_table(rows, suffix))}" for suffix in FORMATS}
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("page.html").render(
        split=split,
        comparison=compared,
        rows=rows,
        downloads=downloads,
        entries=sections,
        credits=sorted({artifact.manifest["credit"] for artifact in sources} - {""}),
    )


def _sample_indices(scores: np.ndarray) -> list[int]:
    """Pick a few questions that were answered rightly, and a few that were not."""
    order = np.random.default_rng(0).permutation(len(scores))
    right = order[scores[order] > 0.5]
    wrong = order[scores[order] == 0]
    return [*right[:MAX_EXAMPLES], *wrong[:MAX_EXAMPLES]]


def _file_section(scored: ScoredSplit, predictions: ScoredPredictions) -> _Section:
    examples = []
    for index in _sample_indices(predictions.scores):
        example = scored.examples[index]
        answer = predictions.answers.get(str(example.id), "(no prediction)")
        examples.append(_ScoredReply(example, Reply([RankedAnswer(answer, answer, 1.0)]), predictions.scores[index]))
    return _Section(name=predictions.name, examples=examples)


def _vlm_section(
    workspace: Workspace, scored: ScoredSplit, predictions: ScoredPredictions, runtime: Runtime
) -> tuple[_Section, list[Artifact]]:
    """Return the section of a `vlm` run, which answers from the photos, and the artifacts that it reads."""
    from vqa_models.vlm.split_run import SplitRun

    variant = choose_variant(predictions.name, predictions.run)
    split_run = SplitRun(workspace, predictions.run, variant, scored.dataset, scored.split, runtime, skip_seen=True)
    indices = _sample_indices(predictions.scores)
    examples = [scored.examples[index] for index in indices]
    replies = split_run.photo_split.replies(split_run.predictor, examples, explain=True)
    section = _Section(
        name=predictions.name, examples=list(map(_ScoredReply, examples, replies, predictions.scores[indices]))
    )
    return section, list(split_run.recipe().inputs.values())


def _run_section(
    workspace: Workspace, scored: ScoredSplit, predictions: ScoredPredictions, run: Artifact, runtime: Runtime | None
) -> _RunSection:
    answerer = RunAnswerer.open(workspace, predictions.name, runtime)
    indices = _sample_indices(predictions.scores)
    examples = [scored.examples[index] for index in indices]
    replies = answerer.answer(examples, top=1, explain=True)
    return _RunSection(
        name=predictions.name,
        examples=list(map(_ScoredReply, examples, replies, predictions.scores[indices])),
        settings=run.settings,
        metrics=run.metrics,
        curves=_training_curves(run),
        answer_ceiling=_answer_ceiling(scored, answerer.answers.labels) if answerer.answers else None,
        retrieval=run.input("articlenet").metrics if run.has_input("articlenet") else None,
    )


def _training_curves(run: Artifact) -> dict[str, list[float]]:
    """Return the held-out accuracy and the loss of each epoch."""
    from kbtools.training.loop import METRICS_LOG  # loads torch

    log_file = run.path / METRICS_LOG  # a run that needs no training has none
    lines = log_file.read_text(encoding="utf-8").splitlines() if log_file.exists() else []
    epochs = [json.loads(line) for line in lines]
    curves = {}
    for key in ("held_out_accuracy", "loss"):
        curves[key] = [epoch[key] for epoch in epochs if key in epoch]
    return curves


def _answer_ceiling(scored: ScoredSplit, labels: list[str]) -> float:
    """Return the accuracy of always choosing the best of a run's possible answers."""
    label_by_answer = {normalise_answer(label): label for label in labels}
    best_scores = []
    for example in scored.examples:
        reachable = {normalise_answer(answer) for answer in example.answers} & label_by_answer.keys()
        scores = [scored.metric.score(label_by_answer[answer], example) for answer in reachable]
        best_scores.append(max(scores, default=0.0))
    return percentage(best_scores)
