"""Read facts as answers: if one end of a fact is what the question is about, the other end may be its answer."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from kbtools.conceptnet.terms import RELATIONS, term_text
from kbtools.retrieval.facts import LEXICAL_RELATIONS, FactSource
from kbtools.retrieval.passage import Passage
from kbtools.retrieval.relations import relation_text, standard_relations
from kbtools.retrieval.search import Search
from kbtools.retrieval.word_index import phrase_id, word_id, word_ids
from kbtools.text.words import STOP_WORDS

FACTS_READ = 80
FACTS_BY_RELATION = 12
MIN_RELATION_COSINE = 0.2
ASKED_RELATION_COSINE = 0.4
MAX_SUBJECTS = 24
MAX_ANSWER_WORDS = 8
VAGUE_RELATIONS = frozenset([*LEXICAL_RELATIONS, "RelatedTo"])


@dataclass(frozen=True)
class FactAnswer:
    """One end of a fact as an answer to a question, with the features that tell how well the fact fits it."""

    answer: str
    fact: Passage
    features: dict[str, float]


def fact_answers(search: Search) -> list[FactAnswer]:
    """Return the ends of a search's most relevant facts, less those that only repeat the question."""
    if "fact" not in search.sources:
        return []
    shortlist, logits = search.shortlists["fact"]
    relevance = dict(zip(shortlist.ids[:FACTS_READ].tolist(), logits.tolist(), strict=False))
    question = _Question(search)
    relevance |= _facts_with_relations(search, question.near_relations)
    facts = search.sources["fact"].passages(list(relevance))
    answers = []
    for fact_id, logit in relevance.items():
        fact = facts[fact_id]
        ranking = {"relevance": logit, "behind_best": logit - float(logits[0])}
        for answer_term, subject_term in ((fact.end, fact.start), (fact.start, fact.end)):
            answer = question.without_its_words(term_text(answer_term))
            if question.could_be_answered_by(answer):
                features = question.fit(fact, answer, term_text(subject_term), is_end=answer_term == fact.end)
                answers.append(FactAnswer(answer, fact, ranking | features))
    return answers


def asked_subjects(search: Search) -> list[str]:
    """Return the concepts that have a relation of the user's own which a question asks for, best match first."""
    if "fact" not in search.sources:
        return []
    source = search.sources["fact"]
    relations = [name for name, cosine in _near_relations(search).items() if cosine >= ASKED_RELATION_COSINE]
    ids = _best_with_relations(search, relations).tolist()
    for relation in relations:
        for word in word_ids(relation_text(relation)):
            with_word = source.index.passages_with(word)
            ids += with_word[_has_relations(search, with_word, [relation])][:MAX_SUBJECTS].tolist()
    facts = source.passages(list(dict.fromkeys(ids)))
    subjects = dict.fromkeys(term_text(fact.start) for fact in facts.values())
    return [subject for subject in subjects if word_ids(subject)][:MAX_SUBJECTS]


def _facts_with_relations(search: Search, relations: Collection[str]) -> dict[int, float]:
    """Return the relevance of the facts that match a query best among those of some relations, by id."""
    ids = _best_with_relations(search, relations)
    if not len(ids):
        return {}
    logits = search.relevance("fact", search.sources["fact"].candidates(ids, search.terms, search.similarity))
    return dict(zip(ids.tolist(), logits.tolist(), strict=True))


def _best_with_relations(search: Search, relations: Collection[str]) -> np.ndarray:
    matches = search.matches["fact"]
    return matches.among(matches.ids[_has_relations(search, matches.ids, relations)]).best(FACTS_BY_RELATION)


def _has_relations(search: Search, ids: np.ndarray, relations: Collection[str]) -> np.ndarray:
    source = search.sources["fact"]
    assert isinstance(source, FactSource)
    return np.array([name in relations for name in source.relations])[source.relation_ids(ids)]


def _near_relations(search: Search) -> dict[str, float]:
    """Return the user's own relations that are named like a word of the question, with the cosine of the two words.

    ConceptNet's relations are left out, since retrieval knows the words that ask for each of them.
    """
    source = search.sources["fact"]
    vectors = search.similarity.vectors
    assert isinstance(source, FactSource)
    terms = search.terms
    asked = terms.words[(terms.question_weights > 0) & ~_is_referent(search)]
    cosines = {}
    for relation in sorted(set(source.relations) - RELATIONS):
        name = np.array(word_ids(relation_text(relation)), np.uint32)
        if np.isin(name, asked).any():
            cosines[relation] = 1.0
        elif vectors:
            cosines[relation] = float((vectors.lookup(name)[1] @ vectors.lookup(asked)[1].T).max(initial=0))
    return {relation: cosine for relation, cosine in cosines.items() if cosine >= MIN_RELATION_COSINE}


def _is_referent(search: Search) -> np.ndarray:
    """Return which of a query's words stand for a thing in the photo. In "where is this stored?", none does."""
    source = search.sources["fact"]
    assert isinstance(source, FactSource)
    own_relations = set(source.relations) - RELATIONS
    relation_words = [word for relation in own_relations for word in word_ids(relation_text(relation))]
    return search.terms.is_referent & ~np.isin(search.terms.words, relation_words)


class _Question:
    """A query's words, arranged for comparing with single facts."""

    def __init__(self, search: Search) -> None:
        terms = search.terms
        self.terms = terms
        self.near_relations = _near_relations(search)
        self.index = search.sources["fact"].index
        idf = self.index.idf(terms.words)
        self.words = set(terms.words[terms.question_weights > 0].tolist())
        self.choices = set(terms.words[terms.is_choice].tolist())
        # "Animal" in "this animal" or "which animal" names no fact. What the question says of it does.
        is_asked = (terms.question_weights == 1) & ~_is_referent(search) & ~terms.is_focus
        self.asked = dict(zip(terms.words[is_asked].tolist(), idf[is_asked].tolist(), strict=True))
        self.focus = set(terms.words[terms.is_focus].tolist())
        self.label_words = dict(zip(terms.words.tolist(), terms.label_weights.tolist(), strict=True))
        self.label_phrases = dict(zip(terms.phrases.tolist(), terms.label_phrase_weights.tolist(), strict=True))

    def without_its_words(self, text: str) -> str:
        """Drop the question's words from the start of an answer: asked what it eats, "eat leaves" is "leaves"."""
        parts = text.split()
        repeated = 0
        for position, part in enumerate(parts):
            if word_id(part) in self.words - self.choices:
                repeated = position + 1
            elif part not in STOP_WORDS:
                break
        return " ".join(parts[repeated:])

    def could_be_answered_by(self, answer: str) -> bool:
        """Return whether an answer is short, and says something that the question does not."""
        return bool(set(word_ids(answer)) - (self.words - self.choices)) and len(answer.split()) <= MAX_ANSWER_WORDS

    def fit(self, fact: Passage, answer: str, subject: str, is_end: bool) -> dict[str, float]:
        """Return features of how well the rest of a fact matches the question."""
        answer_words = word_ids(answer)
        subject_words = word_ids(subject)
        relation_words = set(word_ids(relation_text(fact.relation)))
        fact_words = {*word_ids(term_text(fact.start)), *word_ids(term_text(fact.end)), *relation_words}
        covered = [idf for word, idf in self.asked.items() if word in fact_words]
        coverage = sum(covered) / sum(self.asked.values()) if covered else 0.0
        missed = sum(self.asked.values()) - sum(covered)
        subject_in_question = float(np.mean([word in self.words for word in subject_words] or [False]))
        subject_in_photo = self._in_photo(subject_words) * (subject_in_question < 1)
        answer_in_photo = self._in_photo(answer_words)
        names_relation = bool(relation_words & self.asked.keys())
        asks_relation = names_relation or bool(standard_relations(fact.relation) & self.terms.relations)
        near_relation = self.near_relations.get(fact.relation, 0.0) * is_end
        answer_rarity, subject_rarity = self.index.idf(np.array([phrase_id(answer_words), phrase_id(subject_words)]))
        return {
            "is_end": is_end,
            "coverage": coverage,
            "missed": math.log1p(missed),
            "rarest_covered": max(covered, default=0.0),
            "has_focus": bool(self.focus & fact_words),
            "subject_in_question": subject_in_question,
            "whole_subject_in_question": math.log1p(len(subject_words)) * (subject_in_question == 1),
            "subject_in_photo": subject_in_photo,
            "subject_rarity": subject_rarity,
            "answer_in_photo": answer_in_photo,
            "answer_rarity": answer_rarity,
            "answer_length": math.log(len(answer.split())),
            "asks_for_visible": self.terms.asks_for_visible,
            "asks_relation": asks_relation,
            "near_relation": near_relation,
            "vague_relation": fact.relation in VAGUE_RELATIONS,
        }

    def _in_photo(self, ids: tuple[int, ...]) -> float:
        """Return the weight of a concept among the photo's labels: whole, or at half by its weakest word."""
        by_word = min((self.label_words.get(word, 0.0) for word in ids), default=0.0)
        return max(self.label_phrases.get(phrase_id(ids), 0.0), by_word / 2)
