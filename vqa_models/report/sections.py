"""Gather what the report shows about each run or file: example answers, learning curves and limits."""

import json
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from kbtools.datasets.example import Example
from kbtools.evaluation.accuracy import normalise_answer, percentage
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.answerer import RunAnswerer
from vqa_models.reply import RankedAnswer, Reply
from vqa_models.scored_predictions import ScoredPredictions, ScoredSplit, is_file
from vqa_models.vlm.variant import choose_variant, is_vlm

MAX_EXAMPLES = 4  # of right answers, and as many of wrong ones


class ScoredReply(NamedTuple):
    """A question, the reply to it, and that reply's score from 0 to 1."""

    example: Example
    reply: Reply
    score: float


class Section(TypedDict):
    """What the page shows about a run or a file. Only a run that is not `vlm` has `curves` and `limits`."""

    name: str
    examples: list[ScoredReply]
    curves: NotRequired[dict[str, list[float]]]
    limits: NotRequired[dict[str, object]]


def build_sections(
    workspace: Workspace, scored: ScoredSplit, runtime: Runtime | None
) -> tuple[list[Section], list[Artifact]]:
    """Return a section for each run or file, and the artifacts that they were made from."""
    sections: list[Section] = []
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
    return sections, sources


def limit_headings(sections: list[Section]) -> list[str]:
    """Return the headings of the limits that apply to at least one run."""
    limits = [section["limits"] for section in sections if "limits" in section]
    return [heading for heading in limits[0] if any(each[heading] is not None for each in limits)] if limits else []


def _sample_indices(scores: np.ndarray) -> list[int]:
    """Pick a few questions that were answered rightly, and a few that were not."""
    order = np.random.default_rng(0).permutation(len(scores))
    right = order[scores[order] > 0.5]
    wrong = order[scores[order] == 0]
    return [*right[:MAX_EXAMPLES], *wrong[:MAX_EXAMPLES]]


def _file_section(scored: ScoredSplit, predictions: ScoredPredictions) -> Section:
    examples = []
    for index in _sample_indices(predictions.scores):
        example = scored.examples[index]
        answer = predictions.answers.get(str(example.id), "(no prediction)")
        examples.append(ScoredReply(example, Reply([RankedAnswer(answer, answer, 1.0)]), predictions.scores[index]))
    return Section(name=predictions.name, examples=examples)


def _vlm_section(
    workspace: Workspace, scored: ScoredSplit, predictions: ScoredPredictions, runtime: Runtime
) -> tuple[Section, list[Artifact]]:
    """Return the section of a `vlm` run, which answers from the photos, and the artifacts that it reads."""
    from vqa_models.vlm.split_run import SplitRun

    variant = choose_variant(predictions.name, predictions.run)
    split_run = SplitRun(workspace, predictions.run, variant, scored.dataset, scored.split, runtime, skip_seen=True)
    indices = _sample_indices(predictions.scores)
    examples = [scored.examples[index] for index in indices]
    replies = split_run.photo_split.replies(split_run.predictor, examples, explain=True)
    section = Section(
        name=predictions.name, examples=list(map(ScoredReply, examples, replies, predictions.scores[indices]))
    )
    return section, list(split_run.recipe().inputs.values())


def _run_section(
    workspace: Workspace, scored: ScoredSplit, predictions: ScoredPredictions, run: Artifact, runtime: Runtime | None
) -> Section:
    answerer = RunAnswerer.open(workspace, predictions.name, runtime)
    indices = _sample_indices(predictions.scores)
    examples = [scored.examples[index] for index in indices]
    replies = answerer.answer(examples, top=1, explain=True)
    return Section(
        name=predictions.name,
        examples=list(map(ScoredReply, examples, replies, predictions.scores[indices])),
        curves=_training_curves(run),
        limits=_limits(run, _answer_ceiling(scored, answerer.answers.labels) if answerer.answers else None),
    )


def _limits(run: Artifact, answer_ceiling: float | None) -> dict[str, object]:
    """Return what bounds a run's score, by the table's headings. None marks what does not apply to it."""
    retrieval = run.input("articlenet").metrics if run.has_input("articlenet") else None
    captions = run.settings["config"].get("captions", "none")
    return {
        "Answers it can give": run.metrics.get("answers"),
        "Best score they allow": answer_ceiling,
        "Words linked to the graph, %": run.metrics.get("coverage", {}).get("linked"),
        "An answer was retrieved, %": retrieval and retrieval["ceiling"],
        "… and is in the top 20 sentences, %": retrieval and retrieval["sentence_recall"]["20"],
        "Captions": {"labels": "object labels, not real captions", "none": None}.get(captions, "stored"),
    }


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
