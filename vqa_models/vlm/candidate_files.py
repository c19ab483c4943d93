"""Read another model's candidate answers, for `rerank`."""

from pathlib import Path
from typing import Any

import msgspec

from kbtools.console.messages import argument
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import MAX_QUESTION_CHARACTERS, Example
from kbtools.errors import BadInput
from kbtools.evaluation.layouts import read_records
from kbtools.evaluation.question_ids import question_ids
from kbtools.files.tables import normalise_heading
from vqa_models.vlm.answers import Proposal, merge_answers

EXAMPLE = '{"question_id": 1, "candidates": [{"answer": "kite", "score": 0.6}]}'
MAX_CANDIDATES = 100
MAX_TOTAL_PROBABILITY = 1.05  # leaves room for rounding


class _Candidate(msgspec.Struct):
    answer: str | int | float
    score: float


def read_candidates(path: Path, dataset: Dataset, split: str) -> dict[Example, list[Proposal]]:
    """Return the candidates of each question in a file, likeliest first, with spellings of one answer added up."""
    records = read_records(path)
    if not records:
        raise BadInput(f"{path} holds no candidates. Write each line like {EXAMPLE}.")
    examples = dataset.examples(split)
    by_id = {str(example.id): example for example in examples}
    headings = list(dict.fromkeys(heading for record in records for heading in record.fields))
    proposals: dict[Example, list[Proposal]] = {}
    for record, question_id in zip(records, question_ids(path, records, headings, examples), strict=True):
        place = f"{path}, {record.place}"
        if question_id not in by_id:
            raise BadInput(
                f"{place}: {dataset.name}'s {split} split has no question {question_id}. "
                f"Check the id, {argument('dataset')} and {argument('split')}."
            )
        if by_id[question_id] in proposals:
            raise BadInput(f"{place}: question {question_id} occurs twice. Put all its candidates on one line.")
        proposals[by_id[question_id]] = _parse(place, record.fields.get("candidates"))
    return proposals


def _parse(place: str, value: Any) -> list[Proposal]:
    try:
        if isinstance(value, str):  # a table's cell
            value = msgspec.json.decode(value)
        entries = msgspec.convert(value, list[dict[str, Any]])
        entries = [{normalise_heading(key): each for key, each in entry.items()} for entry in entries]
        candidates = msgspec.convert(entries, list[_Candidate], strict=False)
    except msgspec.DecodeError as error:
        raise BadInput(f"{place}: these are not candidates ({error}). Write each line like {EXAMPLE}.") from None
    if len(candidates) > MAX_CANDIDATES:
        raise BadInput(f"{place}: {len(candidates):,} candidates are too many. Keep the best {MAX_CANDIDATES}.")
    if any(len(str(candidate.answer)) > MAX_QUESTION_CHARACTERS for candidate in candidates):
        raise BadInput(f"{place}: an answer has over {MAX_QUESTION_CHARACTERS:,} characters. Give short answers.")
    scores = [candidate.score for candidate in candidates]
    if not all(0 <= score <= 1 for score in scores) or sum(scores) > MAX_TOTAL_PROBABILITY:
        raise BadInput(
            f"{place}: the scores must be probabilities, from 0 to 1 and with a sum of at most 1. "
            "Take the exponential of log-probabilities, or divide other scores by their sum."
        )
    proposals = merge_answers(Proposal(str(candidate.answer), candidate.score) for candidate in candidates)
    if not proposals:
        raise BadInput(f"{place}: there is no candidate with a word in it. Add one, or remove the line.")
    return proposals
