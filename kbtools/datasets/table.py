"""Read a user's own questions from a CSV or JSON lines file."""

import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

import msgspec

from kbtools.datasets.dataset import UNSPLIT, Splits
from kbtools.datasets.example import Example
from kbtools.datasets.reader import DatasetReader, ParsedDataset, SplitFiles
from kbtools.errors import BadInput
from kbtools.files.printed_lists import parse_list
from kbtools.files.streams import read_head, read_json_lines, require_file
from kbtools.files.tables import Row, normalise_heading, read_table

COLUMNS = {
    "image": "(image|img|photo|picture)(_?(id|path|file|name|file_?name))?|file_?name|file",
    "question": "question(_text)?",
    "answers": "answers?",
}
OPTIONAL_COLUMNS = {"split": "split|subset", "category": "category|question_type", "id": "id|question_?id|qid"}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_EXAMPLE = '{"image": "a.jpg", "question": "What is this?", "answers": ["a cat"]}'

_Text = str | int | float


class _Record(msgspec.Struct):
    question: str
    image: _Text | None = None
    image_id: _Text | None = None
    answers: list[_Text] | _Text | None = None
    answer: list[_Text] | _Text | None = None
    split: str | None = None
    category: str | None = None
    id: _Text | None = None
    question_id: _Text | None = None


def find_files(path: Path) -> SplitFiles:
    """Take the one file given, which holds every split."""
    return {UNSPLIT: [require_file(path)]}


def read(files: SplitFiles) -> ParsedDataset:
    """Read the table. Its images keep the names that the user gave them."""
    return ParsedDataset(read_questions(files[UNSPLIT][0]), is_coco=None)


def read_questions(path: Path) -> Splits:
    """Read a table's questions into the splits that it names or, if it names none, into `UNSPLIT`."""
    is_json = read_head(path).startswith(b"{")
    rows = list(_json_rows(path) if is_json else read_table(path, COLUMNS, OPTIONAL_COLUMNS))
    if not rows:
        raise BadInput(f"{path} holds no questions. Add rows with an image, a question and answers.")
    has_ids = any(row.cells.get("id") for row in rows)
    has_splits = any(row.cells.get("split") for row in rows)
    splits: Splits = {}
    id_lines: dict[int | str, int] = {}
    ids = [row.id("id") for row in rows] if has_ids else _content_ids(rows)
    categories: dict[str, str] = {}
    for question_id, row in zip(ids, rows, strict=True):
        # The first spelling of a category stands for those in another letter case.
        category = row.cells.get("category", "")
        example = _example(row, question_id, categories.setdefault(category.casefold(), category) or None)
        split = _split(row) if has_splits else UNSPLIT
        if not example.answers and split != "test":
            raise row.error("the answers are empty. Fill them in, or mark the row's split as test.")
        if id_lines.setdefault(example.id, row.line) != row.line:
            raise row.error(f"the id {example.id} is also on line {id_lines[example.id]}. Give each question its own.")
        splits.setdefault(split, []).append(example)
    if len({bool(example.answers) for example in splits.get("test", [])}) > 1:
        row = next(row for row in rows if not any(map(str.strip, _answers(row))))
        raise row.error("the answers are empty, unlike other test rows'. Fill them in or delete the row.")
    return splits


def _json_rows(path: Path) -> Iterator[Row]:
    for line, record in read_json_lines(path, _Record, _EXAMPLE):
        answers = record.answer if record.answers is None else record.answers
        if answers is not None:
            answers = msgspec.json.encode(answers if isinstance(answers, list) else [answers]).decode()
        cells = {
            "image": record.image_id if record.image is None else record.image,
            "question": record.question,
            "answers": answers,
            "split": record.split,
            "category": record.category,
            "id": record.question_id if record.id is None else record.id,
        }
        yield Row(path, line, {column: str(value).strip() for column, value in cells.items() if value is not None})


def _content_ids(rows: list[Row]) -> list[str]:
    """Make ids from each row's image and question, which stay the same when other rows are deleted or moved."""
    counts: Counter[str] = Counter()
    ids = []
    for row in rows:
        content = row.id("image").replace("\\", "/") + "\n" + " ".join(row.text("question").split())
        digest = sha256(content.encode()).hexdigest()[:12]
        counts[digest] += 1
        ids.append(f"q{digest}" if counts[digest] == 1 else f"q{digest}-{counts[digest]}")
    return ids


def _example(row: Row, question_id: str, category: str | None) -> Example:
    raw_answers = tuple(" ".join(answer.split()) for answer in _answers(row) if answer.strip())
    # An id stays text if an int would lose its leading zeros, or overflow 64 bits.
    is_number = question_id.isdecimal() and str(int(question_id[:18])) == question_id
    return Example(
        int(question_id) if is_number else question_id,
        row.id("image"),
        " ".join(row.text("question").split()),
        answers=tuple(answer.lower() for answer in raw_answers),
        raw_answers=raw_answers,
        category=category,
    )


def _answers(row: Row) -> list[str]:
    cell = row.cells.get("answers", "")
    if not (cell.startswith("[") and cell.endswith("]")):
        return re.split("[|;]", cell)
    items = parse_list(cell)
    if items is None or any(isinstance(item, dict) and "answer" not in item for item in items):
        raise row.error(f"the answers {cell[:60]!r} are not a list. Write them as: first | second")
    answers = [item["answer"] if isinstance(item, dict) else item for item in items]
    return [str(answer) for answer in answers if answer is not None]


def _split(row: Row) -> str:
    if split := SPLITS.get(normalise_heading(row.text("split"))):
        return split
    raise row.error(f"unknown split {row.text('split')!r}. Write train, val or test.")


READER = DatasetReader(find_files, read)
