"""`import-dataset`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kbtools.config import choose
from kbtools.datasets import okvqa
from kbtools.datasets.dataset import write_splits
from kbtools.datasets.table import read_questions
from kbtools.errors import BadInput
from kbtools.files.streams import require_file
from kbtools.progress import log
from kbtools.records import Example
from kbtools.workspace.artifact import Recipe, Source
from kbtools.workspace.workspace import Stage, Workspace, checked_name

FORMATS = ("okvqa", "table")

Splits = dict[str, list[Example]]


def import_dataset(workspace: Workspace, format: str, path: str | Path, name: str | None = None) -> dict[str, Any]:
    """Store a folder of official files, or a table, under `name`, which defaults to the format's."""
    format = choose("dataset format", format, FORMATS)
    name = checked_name(name or format)
    files, read, credit = _reader(format, Path(path))
    recipe = Recipe("dataset", 1, {"format": format}, sources=[Source.of(file) for file in files], credit=credit)
    artifact = workspace.publish(recipe, lambda stage: _store(stage, read(), Path(path)))
    workspace.point("dataset", name, artifact)
    return {"dataset": name, "splits": artifact.metrics["splits"]}


def _reader(format: str, path: Path) -> tuple[list[Path], Callable[[], Splits], str]:
    if format == "table":
        return [require_file(path)], lambda: read_questions(path), ""
    found = okvqa.find_files(path)
    files = [file for pair in found.values() for file in pair]
    return files, lambda: {split: okvqa.read_split(*pair) for split, pair in found.items()}, okvqa.CREDIT


def _store(stage: Stage, splits: Splits, path: Path) -> dict[str, Any]:
    training, others = (
        splits.get("train", []),
        [e for split in splits if split != "train" for e in splits[split]],
    )
    if shared := {str(e.id) for e in training} & {str(e.id) for e in others}:
        raise BadInput(f"{path}: question {min(shared)} is in two splits. Give each question its own id.")
    if shared := {e.image for e in training} & {e.image for e in others}:
        log.warning("%d images, such as %s, are in the training split and in another", len(shared), min(shared))
    write_splits(stage.out, splits)
    used = {example.category for example in training + others if example.category}
    categories = [each for each in okvqa.CATEGORIES.values() if each in used]
    counts = {split: len(examples) for split, examples in splits.items()}
    return {"splits": counts, "categories": categories + sorted(used.difference(categories))}
