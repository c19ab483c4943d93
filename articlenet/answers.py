"""The text that a trained ArticleNet keeps: its words, and its own answer to each question."""

import json
from pathlib import Path

from kbtools.datasets.dataset import Dataset
from kbtools.workspace.artifact import Artifact

TEXT_FILE = "text.json"


def write_text(folder: Path, words: list[str], answers: list[str]) -> None:
    (folder / TEXT_FILE).write_text(json.dumps({"words": words, "answers": answers}), encoding="utf-8")


def trained_words(articlenet: Artifact) -> list[str]:
    return _read(articlenet)["words"]


def own_answers(articlenet: Artifact) -> dict[int | str, str]:
    """By question id."""
    examples = Dataset.of(articlenet.input("retrieval")).all_examples()
    return {example.id: answer for example, answer in zip(examples, _read(articlenet)["answers"], strict=True)}


def _read(articlenet: Artifact) -> dict[str, list[str]]:
    return json.loads((articlenet.path / TEXT_FILE).read_text(encoding="utf-8"))
