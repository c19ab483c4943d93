"""Describe what one source of knowledge says of candidate answers. Every feature is 0 where it says nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from kbtools.retrieval.facts import FactSource
from kbtools.retrieval.passage import Passage
from kbtools.retrieval.search import Search
from kbtools.retrieval.word_index import MAX_POSTINGS, find_sorted, word_ids

PASSAGES_PER_ANSWER = 3
RELEVANCE_RANGE = 5.0  # logits: a passage this far behind the query's best is no evidence
# Added to the counts of passages, so that one chance meeting of two rare words is no strong association.
QUERY_WORD_SMOOTHING = 50
ANSWER_WORD_SMOOTHING = 20


class SourceEvidence(NamedTuple):
    """One source's evidence for one answer.

    Attributes:
        passages: Those that hold the answer, most relevant first.
        match: Features of the best of them.
        association: Features of how the answer's words go with the query's over the whole source.
    """

    passages: list[Passage]
    match: dict[str, float]
    association: dict[str, float]


def source_evidence(search: Search, kind: str, answers: Sequence[str]) -> list[SourceEvidence]:
    """Return the evidence of the "fact" or the "sentence" source for each answer."""
    terms = search.terms
    source = search.sources[kind]
    # Any passage about the question has the question's own words, so they say nothing for an answer.
    asked = set(terms.words[(terms.question_weights > 0) & ~terms.is_choice].tolist())
    cooccurrence = _Cooccurrence(search, kind)
    kinds_asked_for = source.kinds_of(terms.answer_classes) if isinstance(source, FactSource) else None
    evidence = []
    for answer, found in zip(answers, search.evidence(kind, answers, PASSAGES_PER_ANSWER), strict=True):
        all_words = np.array(word_ids(answer), np.uint32)
        words = np.array([word for word in all_words.tolist() if word not in asked], np.uint32)
        passages = found if len(words) else []
        question_lift, label_lift = cooccurrence.log_lifts(words)
        association = {
            "question_lift": question_lift,
            "label_lift": label_lift,
            "frequency": 1 - float(source.index.idf(all_words).max()) if len(all_words) else 0.0,
        }
        if kinds_asked_for is not None:
            cosines = search.similarity(words).sum(1) / max(len(words), 1)
            association |= dict(zip(("near_question", "near_labels", "near_focus"), cosines.tolist(), strict=True))
            association["kind_asked_for"] = bool(np.isin(words, kinds_asked_for).any())
        evidence.append(SourceEvidence(passages, _match_features(search, kind, passages), association))
    return evidence


def _match_features(search: Search, kind: str, passages: Sequence[Passage]) -> dict[str, float]:
    _, relevance = search.shortlists[kind]
    if not passages or not len(relevance):
        return {"score": 0.0, "near_best": 0.0}
    score = passages[0].score
    calibration = search.weights[f"{kind}_evidence_score"]
    own_relevance = (logit(np.clip(score, 1e-4, 1 - 1e-4)) - calibration["bias"]) / calibration["scale"]
    return {"score": score, "near_best": max(float(own_relevance - relevance[0]) + RELEVANCE_RANGE, 0.0)}


class _Cooccurrence:
    """How much more often than by chance a word shares a passage with the question's words, and with the labels."""

    def __init__(self, search: Search, kind: str) -> None:
        terms = search.terms
        self._index = index = search.sources[kind].index
        question = (terms.question_weights == 1) * index.idf(terms.words)
        labels = terms.label_weights**2 * (terms.question_weights < 1)
        shares = np.stack([each / max(each.sum(), 1e-9) for each in (question, labels)])  # [2, T]
        frequencies = (np.minimum(index.counts(terms.words), MAX_POSTINGS) + QUERY_WORD_SMOOTHING) / index.size
        is_used = shares.any(0)
        self._passages, self._lifts = index.match(terms.words[is_used], (shares / frequencies)[:, is_used])

    def log_lifts(self, words: np.ndarray) -> list[float]:
        """Return the logarithm of 1 + that ratio for the question and for the labels, averaged over some words."""
        totals = np.zeros(2)
        for word in words.tolist():
            with_word = self._index.passages_with(word)
            _, positions = find_sorted(self._passages, with_word)
            totals += np.log1p(self._lifts[:, positions].sum(1) / (len(with_word) + ANSWER_WORD_SMOOTHING))
        return (totals / max(len(words), 1)).tolist()
