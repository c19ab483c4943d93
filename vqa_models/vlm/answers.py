"""Turn a model's outputs into distinct short answers."""

from collections.abc import Iterable
from typing import NamedTuple

from kbtools.evaluation.accuracy import stem_answer
from kbtools.text.words import words


class Proposal(NamedTuple):
    """An answer, and the probability that the model replies with it."""

    answer: str
    probability: float


def merge_answers(outputs: Iterable[Proposal]) -> list[Proposal]:
    """Add up the outputs that differ only in case, punctuation, articles or stem, and drop those with no word.

    Returns:
        The answers, likeliest first, each in its likeliest spelling, in lower case and with no final full stop.
    """
    merged: dict[str, Proposal] = {}
    for text, probability in sorted(outputs, key=_descending):
        if not words(text):
            continue
        answer = " ".join(text.lower().split()).rstrip(".!,; ")
        key = stem_answer(answer)
        earlier = merged.get(key, Proposal(answer, 0.0))
        merged[key] = Proposal(earlier.answer, earlier.probability + probability)
    return sorted(merged.values(), key=_descending)


def spell(answer: str, capitalise: bool) -> str:
    """Write an answer as a model would, up to its full stop."""
    answer = " ".join(answer.split()).removesuffix(".")
    return answer[:1].upper() + answer[1:] if capitalise else answer


def _descending(proposal: Proposal) -> float:
    return -proposal.probability
