"""Files of predicted answers."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from kbtools.errors import BadInput
from kbtools.files.streams import read_json, read_json_lines, read_start
from kbtools.files.tables import read_table

COLUMNS = {"question_id": "question_?id|qid|id", "answer": r"(\w+_)?(answer|prediction)"}
_RECORD = '{"question_id": 1, "answer": "text"}'


class _Prediction(msgspec.Struct):
    question_id: int | str
    answer: str | int | float | None


def read_predictions(path: Path) -> dict[str, str]:
    """Answers by question id, from the official JSON list, JSON lines, or a table."""
    predictions: dict[str, str] = {}
    for place, question, answer in _entries(path):
        if answer is not None and predictions.setdefault(question, str(answer)) != str(answer):
            raise BadInput(f"{path}, {place}: question {question} has a second, different answer. Keep one.")
    if not predictions:
        raise BadInput(f"{path} holds no predictions. Expected a JSON list of {_RECORD}.")
    return predictions


def write_predictions(path: Path, answers: Mapping[int | str, str]) -> None:
    records = [{"question_id": question, "answer": answer} for question, answer in answers.items()]
    path.write_text(json.dumps(records), encoding="utf-8")


def _entries(path: Path) -> Iterator[tuple[str, str, object]]:
    match read_start(path)[:1]:
        case b"[":
            for number, each in enumerate(read_json(path, list[_Prediction], f"a JSON list of {_RECORD}"), 1):
                yield f"entry {number}", str(each.question_id), each.answer
        case b"{":
            for number, each in read_json_lines(path, _Prediction, _RECORD):
                yield f"line {number}", str(each.question_id), each.answer
        case _:
            for row in read_table(path, COLUMNS):
                yield (f"line {row.line}", row.text("question_id").removesuffix(".0"), row.cells.get("answer") or None)
