"""Spelling suggestions by edit distance, through rapidfuzz."""

from collections.abc import Sequence
from itertools import pairwise

from rapidfuzz import process
from rapidfuzz.distance import OSA


def allowed_edits(text: str) -> int:
    """Return the largest edit distance that counts as a misspelling of `text`."""
    return min(3, 1 + len(text) // 5)


def surviving_pieces(text: str) -> list[str]:
    """Cut a text into pieces, of which every near spelling contains at least one. A database can filter by them.

    There is one piece more than the edits allowed. A letter is left out between two, so that no swap changes both.
    """
    count = allowed_edits(text) + 1
    starts = [index * (len(text) + 1) // count for index in range(count + 1)]
    return [text[start : max(start, next_start - 1)] for start, next_start in pairwise(starts)]


def near_spellings(text: str, choices: Sequence[str], limit: int = 5) -> list[str]:
    """Return the choices within `allowed_edits` of a text, nearest first. Ties keep the order of `choices`."""
    matches = process.extract(text, choices, scorer=OSA.distance, score_cutoff=allowed_edits(text), limit=limit)
    return [choice for choice, _, _ in matches]
