"""Read anybody's predicted answers, and write ours."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from kbtools.console.messages import argument
from kbtools.datasets.example import Example
from kbtools.errors import BadInput
from kbtools.evaluation.accuracy import stemmed_matches
from kbtools.evaluation.columns import MULTIPLE_CHOICE, named_column, prediction_column
from kbtools.evaluation.layouts import EXAMPLE, Record, read_records
from kbtools.evaluation.metrics import AOKVQA, VQA, Metric
from kbtools.evaluation.question_ids import plain_text, question_ids
from kbtools.files.printed_lists import parse_list

# A column is taken for the truth if this share of its values are references. A few may have been mangled on the way.
MIN_TRUTH_SHARE = 0.99

_NO_REPLY = "Failed to obtain answer"  # what VLMEvalKit writes when a model gave none
_PRINTED_LIST = re.compile(r"""\[['"].{0,2000}['"]\]""", re.DOTALL)


@dataclass
class Predictions:
    """A file's predictions. Each row is counted once: in `answers`, `unknown`, `empty` or `repeated`.

    Attributes:
        column: The column or key that they were read from.
        answers: The predictions, by question id as text.
        unknown: The ids of rows about questions that are not in the split.
        empty: The number of rows with no prediction.
        repeated: The number of rows that repeat an earlier one.
        choices: The multiple-choice predictions that A-OKVQA's layout can have beside the direct answers.
    """

    column: str
    answers: dict[str, str] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    empty: int = 0
    repeated: int = 0
    choices: dict[str, str] = field(default_factory=dict)


def load_predictions(path: Path, examples: Sequence[Example] = (), column: str | None = None) -> Predictions:
    """Read a file in any layout of docs/scoring.md, and match its rows to `examples`, if given.

    `column` names the column or key that holds the predictions; by default it is found, or the file is refused.
    """
    records = read_records(path)
    if not records:
        raise BadInput(f"{path} holds no predictions. Expected rows or records like {EXAMPLE}.")
    headings = list(dict.fromkeys(heading for record in records for heading in record.fields))
    ids = question_ids(path, records, headings, examples)
    by_id = {str(example.id): example for example in examples}
    matched = [(record, by_id[key]) for record, key in zip(records, ids, strict=True) if key in by_id]

    def holds_truth(heading: str) -> bool:
        return are_references((record.fields.get(heading), example) for record, example in matched)

    if column:
        return _collect(path, records, ids, by_id, named_column(path, headings, column))
    column = prediction_column(path, headings, len(matched), holds_truth)
    if matched and all(_is_question(record.fields.get(column), example) for record, example in matched):
        raise BadInput(
            f"{path}: {column} holds the questions. Name the model's own file, or another {argument('column')}."
        )
    predictions = _collect(path, records, ids, by_id, column)
    if MULTIPLE_CHOICE in headings and column != MULTIPLE_CHOICE:
        choices = _collect(path, records, ids, by_id, MULTIPLE_CHOICE)
        if choices.answers and not predictions.answers:
            return choices
        predictions.choices = choices.answers
    return predictions


def write_predictions(path: Path, answers: Mapping[int | str, str], metric: Metric = VQA) -> None:
    """Write answers by question id in the layout that the metric's official scorer and leaderboard read."""
    content: object
    if metric is AOKVQA:
        content = {question: {"direct_answer": answer} for question, answer in answers.items()}
    else:
        content = [{"question_id": question, "answer": answer} for question, answer in answers.items()]
    path.write_text(json.dumps(content), encoding="utf-8")


def _collect(
    path: Path, records: Sequence[Record], ids: Sequence[str], by_id: Mapping[str, Example], column: str
) -> Predictions:
    """Gather one column's predictions, refusing two different answers to one question."""
    predictions = Predictions(column)
    first_places: dict[str, str] = {}
    for record, question, answer in zip(records, ids, _column_text(path, records, column), strict=True):
        if by_id and question not in by_id:
            predictions.unknown.append(question)
        elif not answer.strip() or answer.startswith(_NO_REPLY):
            predictions.empty += 1
        elif question not in predictions.answers:
            predictions.answers[question] = answer
            first_places[question] = record.place
        elif predictions.answers[question] == answer:
            predictions.repeated += 1
        else:
            raise BadInput(
                f"{path}, {record.place}: question {question} has a second, different answer, "
                f"after {first_places[question]}. Keep one."
            )
    return predictions


def _column_text(path: Path, records: Sequence[Record], column: str) -> list[str]:
    """Return a column as text, with "" where it has no value."""
    values = [record.fields.get(column) for record in records]
    # pandas prints a column of lists. One such text among others is just what a model said.
    if all(isinstance(_as_list_if_printed(value), list) for value in values if value):
        values = [_as_list_if_printed(value) for value in values]
    answers = []
    for record, value in zip(records, values, strict=True):
        while isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        if isinstance(value, list):
            raise BadInput(
                f"{path}, {record.place}: {column} holds {len(value)} answers, as the references would. "
                f"Give one prediction for each question, or name another {argument('column')}."
            )
        if not isinstance(value, str | int | float | None):
            raise BadInput(
                f"{path}, {record.place}: {column} holds a {type(value).__name__}. "
                f"Write the prediction as text, or name another {argument('column')}."
            )
        answers.append("" if value is None else str(value))
    return answers


def _as_list_if_printed(value: Any) -> Any:
    """Turn text such as "['cat', 'dog']" into that list, and return anything else as it is."""
    is_printed = isinstance(value, str) and _PRINTED_LIST.fullmatch(value)
    return (is_printed and parse_list(value)) or value


def are_references(pairs: Iterable[tuple[Any, Example]]) -> bool:
    """Tell whether nearly every value, of those that are not empty, is among its example's reference answers."""
    filled = [(value, example) for value, example in pairs if value not in (None, "")]
    misses = (value for value, example in filled if not _is_reference(value, example))
    allowed = int((1 - MIN_TRUTH_SHARE) * len(filled))
    return bool(filled) and len(list(islice(misses, allowed + 1))) <= allowed


def _is_reference(value: Any, example: Example) -> bool:
    value = _as_list_if_printed(value)
    parts = value if isinstance(value, list) else [value, *str(value).split("|")]
    return any(stemmed_matches(str(part), example) for part in parts)


def _is_question(value: Any, example: Example) -> bool:
    question = plain_text(example.question)
    return bool(question) and question == plain_text(str(value).partition("\n")[0])
