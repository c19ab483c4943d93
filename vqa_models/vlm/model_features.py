"""Describe candidate answers by the model's probabilities and by their wording."""

import math
from collections.abc import Sequence

from kbtools.evaluation.accuracy import stem_answer
from kbtools.retrieval.query_terms import QueryTerms
from kbtools.retrieval.word_index import word_ids
from kbtools.wikipedia.queries import Query
from vqa_models.vlm.answers import Proposal

MIN_PROBABILITY = 1e-4  # so that a fact that no model could know is not ruled out
SMALL_PROBABILITY = 0.05
NON_ANSWERS = frozenset(
    map(stem_answer, ["no", "no one", "none", "not sure", "nothing", "nowhere", "unknown", "unsure"])
)


def model_features(question: str, answers: Sequence[Proposal]) -> list[dict[str, float]]:
    """Return each answer's features that need no knowledge."""
    terms = QueryTerms.parse(Query(question))
    asked = set(terms.words[~terms.is_choice].tolist())
    choices = set(terms.words[terms.is_choice].tolist())
    word_sets = [set(word_ids(answer)) for answer, _ in answers]
    others = [(words, each.probability) for words, each in zip(word_sets, answers, strict=True) if words]
    features = []
    for (answer, probability), words in zip(answers, word_sets, strict=True):
        longer = sum(each for other, each in others if words and words < other)
        shorter = sum(each for other, each in others if other < words)
        features.append(
            {
                "log_probability": math.log(probability + MIN_PROBABILITY),
                "probability": probability,
                "best_probability": max(each.probability for each in answers),
                "in_longer_answers": math.log1p(longer / SMALL_PROBABILITY),
                "has_shorter_answers": math.log1p(shorter / SMALL_PROBABILITY),
                "length": math.log(len(answer.split())),
                "repeats_question": len(words & asked) / max(len(words), 1),
                "offered_choice": bool(words & choices),
                "is_non_answer": stem_answer(answer) in NON_ANSWERS,
                "asks_for_visible": terms.asks_for_visible,
            }
        )
    return features
