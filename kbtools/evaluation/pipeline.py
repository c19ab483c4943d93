"""`score`."""

from pathlib import Path
from typing import Any

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.evaluation.accuracy import accuracy_report
from kbtools.evaluation.predictions import read_predictions
from kbtools.progress import log
from kbtools.workspace.workspace import Workspace


def score(
    workspace: Workspace, predictions: str | Path, dataset: str | None = None, split: str = "test"
) -> dict[str, Any]:
    """Score anybody's predictions on every question of a split."""
    opened, answers = Dataset.open(workspace, dataset), read_predictions(Path(predictions))
    examples = opened.examples(split)
    if not any(example.answers for example in examples):
        raise BadInput(f"{opened.name}'s {split} split has no answers to score against. Name another --split.")
    unknown = answers.keys() - {str(example.id) for example in examples}
    if len(unknown) == len(answers):
        raise BadInput(
            f"{predictions} answers no question of {opened.name}'s {split} split. "
            "Check its question ids, or name another --dataset or --split."
        )
    report = accuracy_report(answers, examples, opened.categories)
    if report["missing"]:
        log.warning("%d of %d questions have no prediction, and score 0", report["missing"], len(examples))
    if unknown:
        log.warning("%d predictions are for questions outside this split, such as %s", len(unknown), min(unknown))
    return {"dataset": opened.name, "split": split, **report, "unknown": len(unknown)}
