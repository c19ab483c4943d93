"""Answer a question from its facts alone, to find candidates that the model has not proposed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kbtools.evaluation.accuracy import stem_answer
from kbtools.retrieval.passage import Passage
from kbtools.retrieval.search import Search
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.fact_answers import fact_answers
from vqa_models.vlm.scorer import Scorer

MAX_FACT_CANDIDATES = 4
MIN_FACT_PROBABILITY = 0.03


@dataclass
class FactVote:
    """The probability of one answer going by the facts alone, and each fact's share of it, largest first."""

    answer: str
    probability: float = 0.0
    facts: list[tuple[Passage, float]] = field(default_factory=list)


def vote(search: Search, fact_scorer: Scorer) -> dict[str, FactVote]:
    """Answer a question from its facts alone. Returns the answers by their stems, likeliest first."""
    answers = fact_answers(search)
    probabilities = fact_scorer.probabilities([answer.features for answer in answers]).tolist()
    votes: dict[str, FactVote] = {}
    for answer, probability in sorted(zip(answers, probabilities, strict=True), key=lambda pair: -pair[1]):
        tally = votes.setdefault(stem_answer(answer.answer), FactVote(answer.answer))
        tally.probability += probability
        tally.facts.append((answer.fact, probability))
    return dict(sorted(votes.items(), key=lambda item: -item[1].probability))


def new_answers(votes: Iterable[FactVote], proposals: Sequence[Proposal]) -> list[str]:
    """Return the facts' likeliest answers that the model has not proposed."""
    proposed = {stem_answer(proposal.answer) for proposal in proposals}
    likely = [each.answer for each in votes if each.probability >= MIN_FACT_PROBABILITY][:MAX_FACT_CANDIDATES]
    return [answer for answer in likely if stem_answer(answer) not in proposed]
