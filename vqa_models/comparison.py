"""`compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

import numpy as np

from articlenet.answers import own_answers
from kbtools.config import choose
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.evaluation.accuracy import official_score, percentage
from kbtools.evaluation.bootstrap import paired_interval
from kbtools.evaluation.tables import FORMATS, write_table
from kbtools.workspace.workspace import Workspace
from vqa_models.scoring import Scored, score_run


def compare(
    workspace: Workspace, runs: Sequence[str] = (), split: str = "test", output: str | Path | None = None
) -> dict[str, Any]:
    """Set runs (by default, all) against the first. Those that differ only in their seed are one system.

    `output` also writes the table, as .csv, .md or .tex.
    """
    if output:
        choose("table format", Path(output).suffix, FORMATS)
    result = comparison(workspace, scored_runs(workspace, runs, split))
    if output:
        write_table(Path(output), table_rows(result))
    return result


def scored_runs(workspace: Workspace, runs: Sequence[str], split: str) -> list[Scored]:
    names: list[str | None] = [*dict.fromkeys(runs or workspace.names("run"))]
    scored = [score_run(workspace, name, split) for name in names or [None]]
    if other := next((each for each in scored if each.examples != scored[0].examples), None):
        raise BadInput(f"{scored[0].name} and {other.name} answer different questions. Name runs of one dataset.")
    if not scored[0].examples[0].answers:
        raise BadInput(f"The {split} split has no answers to compare on. Name another --split.")
    return scored


def comparison(workspace: Workspace, scored: list[Scored]) -> dict[str, Any]:
    questions = _Questions(scored[0])
    by_settings: dict[str, dict[str, Scored]] = {}
    for each in scored:
        by_settings.setdefault(_settings_but_seed(each), {}).setdefault(each.run.id, each)
    systems = [list(seeds.values()) for seeds in by_settings.values()]
    scores = [np.mean([each.scores for each in seeds], axis=0) for seeds in systems]
    return {
        "questions": len(scored[0].examples),
        "systems": [_system(seeds) | questions.accuracy(each) for seeds, each in zip(systems, scores, strict=True)],
        "differences": [
            {"run": seeds[0].name, "against": scored[0].name, **questions.interval(each - scores[0])}
            for seeds, each in zip(systems[1:], scores[1:], strict=True)
        ],
        "oracles": [
            {"oracle": name, **questions.accuracy(best)} for name, best in _oracles(workspace, systems).items()
        ],
    }


def table_rows(result: dict[str, Any]) -> list[dict[str, Any]]:
    """A comparison as one flat table, with a column for each category."""
    differences = {each["run"]: each for each in result["differences"]}
    return [
        {
            "Run": (name := each.get("run") or f"{each['oracle']} oracle"),
            "Accuracy": each["accuracy"],
            "Seeds": each.get("seeds"),
            "Spread": each.get("spread"),
            **{key.capitalize(): differences.get(name, {}).get(key) for key in ("difference", "low", "high")},
            **each["per_category"],
        }
        for each in result["systems"] + result["oracles"]
    ]


class _Questions:
    def __init__(self, scored: Scored) -> None:
        self.images = np.array([example.image for example in scored.examples])
        kinds = np.array([example.category for example in scored.examples])
        self.categories = {name: kinds == name for name in scored.evaluation.metrics["per_category"]}

    def accuracy(self, scores: np.ndarray) -> dict[str, Any]:
        by_category = {name: percentage(scores[mask]) for name, mask in self.categories.items()}
        return {"accuracy": percentage(scores), "per_category": by_category}

    def interval(self, differences: np.ndarray) -> dict[str, Any]:
        by_category = {
            name: paired_interval(differences[mask], self.images[mask]) for name, mask in self.categories.items()
        }
        return {**paired_interval(differences, self.images), "per_category": by_category}


def _settings_but_seed(scored: Scored) -> str:
    settings = scored.run.settings | {"config": scored.run.settings["config"] | {"seed": None}}
    return json.dumps([settings, scored.run.manifest["inputs"]], sort_keys=True)


def _system(seeds: list[Scored]) -> dict[str, Any]:
    """`spread` is the standard deviation over seeds."""
    accuracies = [percentage(each.scores) for each in seeds]
    return {"run": seeds[0].name, "seeds": len(seeds), "spread": round(stdev(accuracies), 2) if seeds[1:] else None}


def _oracles(workspace: Workspace, systems: list[list[Scored]]) -> dict[str, np.ndarray]:
    """Upper bounds: for each question, the better of a plain model's answer and ArticleNet's; and the best of all."""
    firsts, oracles = [seeds[0] for seeds in systems], {}
    dataset = Dataset.of(firsts[0].run).artifact.id
    trained = (workspace.require("articlenet", name) for name in workspace.names("articlenet"))
    if articlenet := next(
        (each for each in trained if Dataset.of(each.input("retrieval")).artifact.id == dataset), None
    ):
        answers = own_answers(articlenet)
        alone = [official_score(answers[example.id], example) for example in firsts[0].examples]
        plain = [each for each in firsts if not each.run.has_input("articlenet")]
        oracles = {f"{each.name}/AN": np.maximum(each.scores, alone) for each in plain}
    return oracles | ({"best of all": np.max([each.scores for each in firsts], axis=0)} if firsts[1:] else {})
