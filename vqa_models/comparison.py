"""`compare`: set runs and prediction files side by side, with paired confidence intervals."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import stdev
from typing import NotRequired, TypedDict

import numpy as np

from articlenet.answers import own_answers
from kbtools.datasets.dataset import Dataset
from kbtools.evaluation.accuracy import percentage
from kbtools.evaluation.bootstrap import PairedInterval, paired_interval
from kbtools.evaluation.metrics import SkippedNote, skipped_note
from kbtools.evaluation.tables import FORMATS, format_table
from kbtools.runtime.config import as_list, choose
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace
from vqa_models.scored_predictions import ScoredPredictions, ScoredSplit, score_on_split

TableRow = dict[str, str | float | None]


class Accuracy(TypedDict):
    """An accuracy in percent, overall and for each category of question."""

    accuracy: float
    per_category: dict[str, float]


class SystemScore(Accuracy):
    """The mean accuracy of a prediction file, or of runs that differ only in their seed.

    Attributes:
        run: The name of the first run, or the file's path.
        seeds: How many runs there are.
        spread: The standard deviation of their accuracies, if there are several.
        missing: How many questions have no prediction.
    """

    run: str
    seeds: int
    spread: float | None
    missing: int


class Difference(PairedInterval):
    """How far one system is ahead of the first, overall and for each category of question."""

    run: str
    against: str
    per_category: dict[str, PairedInterval]


class OracleScore(Accuracy):
    """The accuracy of always choosing the best of several systems' answers."""

    oracle: str


class _Scores(TypedDict):
    questions: int
    metric: str
    skipped_as_seen: NotRequired[int]
    systems: list[SystemScore]
    differences: list[Difference]
    oracles: list[OracleScore]


class Comparison(_Scores, SkippedNote):
    """Several systems' scores on the same questions, their differences from the first, and upper bounds."""


class GridComparison(_Scores):
    """The comparison of a grid's runs. Here `skipped` lists the combinations of model and knowledge left out."""

    note: NotRequired[str]
    skipped: list[str]


def compare(
    workspace: WorkspaceLike = None,
    runs: str | Path | Sequence[str | Path] = (),
    split: str = "test",
    output: str | Path | None = None,
    dataset: str | None = None,
    runtime: Runtime | None = None,
    column: str | None = None,
    replace: bool = False,
    skip_seen: bool = False,
) -> Comparison:
    """Compare runs and prediction files with the first of them. Runs that differ only in their seed are one system.

    Args:
        workspace: Where the runs and the dataset are.
        runs: Names of runs and paths of prediction files. By default all runs, or all those of `dataset`.
            "vlm:none", "vlm:facts", "vlm:sentences" and "vlm:shuffled" are "vlm" with other knowledge.
        split: One of the dataset's splits, or "held-out".
        output: Also write the table there, as .csv, .md or .tex.
        dataset: The dataset's name. By default the runs' own, or the workspace's only one.
        runtime: Where runs answer the questions, if they have not yet.
        column: The column or key that holds the predictions in every file, where the files leave that open.
        replace: Overwrite `output` even if it is not an earlier table of this command.
        skip_seen: Leave out the questions about images that any of the runs was trained on, instead of refusing.

    Returns:
        `systems` with their accuracy, their `differences` from the first with paired 95% intervals, and `oracles`.
    """
    workspace = as_workspace(workspace)
    runs = as_list(runs)
    if not output:
        return comparison(workspace, score_on_split(workspace, runs, split, dataset, runtime, column, skip_seen))
    suffix = choose("table format", Path(output).suffix, FORMATS)
    with output_file(workspace, output, "compare", replace) as draft:
        result = compare(workspace, runs, split, None, dataset, runtime, column, skip_seen=skip_seen)
        draft.write_text(format_table(table_rows(result), suffix), encoding="utf-8")
    return result


def comparison(workspace: Workspace, scored: ScoredSplit) -> Comparison:
    """Build the result of `compare` from scored predictions."""
    summarizer = _Summarizer(scored)
    systems = group_seeds(scored.predictions)
    oracles = _oracle_scores(workspace, scored, [seeds[0] for seeds in systems])
    result: Comparison = {
        "questions": len(scored.examples),
        "metric": scored.metric.name,
        **skipped_note(scored.dataset, scored.split),
        "systems": [summarizer.system(seeds) for seeds in systems],
        "differences": [summarizer.difference(seeds, systems[0]) for seeds in systems[1:]],
        "oracles": [{"oracle": name, **summarizer.accuracy(scores)} for name, scores in oracles.items()],
    }
    if scored.skipped_as_seen:
        result["skipped_as_seen"] = scored.skipped_as_seen
    return result


def table_rows(result: Comparison) -> list[TableRow]:
    """Flatten a comparison into a table with a row for each system or oracle, and a column for each category."""
    differences = {difference["run"]: difference for difference in result["differences"]}
    rows = []
    for system in result["systems"]:
        row = _table_row(system["run"], system)
        row.update(Seeds=system["seeds"], Spread=system["spread"])
        if difference := differences.get(system["run"]):
            row.update(Difference=difference["difference"], Low=difference["low"], High=difference["high"])
        rows.append(row)
    rows += [_table_row(f"{oracle['oracle']} oracle", oracle) for oracle in result["oracles"]]
    if "note" in result:
        for row in rows:
            row["Skipped (no photo)"] = result["skipped"]
    return rows


def _table_row(name: str, scores: Accuracy) -> TableRow:
    blanks = dict.fromkeys(("Seeds", "Spread", "Difference", "Low", "High"))
    return {"Run": name, "Accuracy": scores["accuracy"], **blanks, **scores["per_category"]}


class _Summarizer:
    """Turns scores, one for each question of a split, into figures overall and by category."""

    def __init__(self, scored: ScoredSplit) -> None:
        self.examples = scored.examples
        self.images = np.array([example.image for example in scored.examples])
        categories = np.array([example.category for example in scored.examples])
        self.category_masks = {name: categories == name for name in scored.dataset.categories if name in categories}

    def accuracy(self, scores: np.ndarray) -> Accuracy:
        per_category = {name: percentage(scores[mask]) for name, mask in self.category_masks.items()}
        return {"accuracy": percentage(scores), "per_category": per_category}

    def system(self, seeds: list[ScoredPredictions]) -> SystemScore:
        accuracies = [percentage(seed.scores) for seed in seeds]
        return {
            "run": seeds[0].name,
            "seeds": len(seeds),
            "spread": round(stdev(accuracies), 2) if len(seeds) > 1 else None,
            "missing": sum(str(example.id) not in seeds[0].answers for example in self.examples),
            **self.accuracy(mean_scores(seeds)),
        }

    def difference(self, seeds: list[ScoredPredictions], baseline: list[ScoredPredictions]) -> Difference:
        gains = mean_scores(seeds) - mean_scores(baseline)
        per_category = {
            name: paired_interval(gains[mask], self.images[mask]) for name, mask in self.category_masks.items()
        }
        return {
            "run": seeds[0].name,
            "against": baseline[0].name,
            **paired_interval(gains, self.images),
            "per_category": per_category,
        }


def mean_scores(seeds: list[ScoredPredictions]) -> np.ndarray:
    """Return each question's score, averaged over the seeds of one system."""
    return np.mean([seed.scores for seed in seeds], axis=0)


def group_seeds(all_predictions: list[ScoredPredictions]) -> list[list[ScoredPredictions]]:
    """Group the runs that differ only in their seed, each run once. A file is a group of its own."""
    groups: dict[str, dict[str, ScoredPredictions]] = {}
    for predictions in all_predictions:
        if run := predictions.run:
            settings = run.settings | {"config": run.settings["config"] | {"seed": None}}
            key = json.dumps([settings, run.manifest["inputs"]], sort_keys=True)
            groups.setdefault(key, {}).setdefault(run.id, predictions)
        else:
            groups[predictions.name] = {predictions.name: predictions}
    return [list(seeds.values()) for seeds in groups.values()]


def _oracle_scores(
    workspace: Workspace, scored: ScoredSplit, systems: list[ScoredPredictions]
) -> dict[str, np.ndarray]:
    """Score upper bounds: for each question, the better of a run's answer and ArticleNet's; and the best of all."""
    oracles = {}
    without_articlenet = [system for system in systems if system.run and not system.run.has_input("articlenet")]
    articlenet = _find_articlenet(workspace, scored.dataset) if without_articlenet else None
    if articlenet:
        answers = own_answers(articlenet)
        articlenet_scores = [scored.metric.score(answers[example.id], example) for example in scored.examples]
        for system in without_articlenet:
            oracles[f"{system.name}/AN"] = np.maximum(system.scores, articlenet_scores)
    if len(systems) > 1:
        oracles["best of all"] = np.max([*(system.scores for system in systems), *oracles.values()], axis=0)
    return oracles


def _find_articlenet(workspace: Workspace, dataset: Dataset) -> Artifact | None:
    """Return the ArticleNet in use that was trained on this dataset, if there is one."""
    for name in workspace.names("articlenet"):
        articlenet = workspace.require("articlenet", name)
        if Dataset.of(articlenet.input("retrieval")).artifact.id == dataset.artifact.id:
            return articlenet
    return None
