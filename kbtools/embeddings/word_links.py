"""Find the concepts that stand for words which the graph may lack as they are written."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sql

from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import CONCEPTS, EDGES, Concept
from kbtools.files.sql import KEYS, select_by_keys
from kbtools.text.inflection import compound_splits, regular_forms
from kbtools.text.words import content_words

MIN_ROOT_LENGTH = 4
MAX_WORD_LENGTH = 40


class WordLink(NamedTuple):
    """The concepts that stand for a word. `method` is "exact", "inflection" or "compound"."""

    method: str
    concepts: list[Concept]


def link_words(graph: Graph, words: Sequence[str]) -> dict[str, WordLink]:
    """Link single words to concepts: as they stand, through their base forms, or as compounds.

    Words that cannot be linked are left out. `kbtools.text.inflection` says why no lemmatiser is used here.
    """
    forms = {word: regular_forms(word) for word in words}
    concepts = graph.find({*words, *chain.from_iterable(forms.values())})
    lemmas = _lemmas_in_graph(graph, [concepts[word] for word in words if word in concepts])
    links = {}
    for word, candidates in forms.items():
        exact = concepts.get(word)
        bases = [concepts[form] for form in candidates if form in concepts] or lemmas.get(word, [])
        base = max(bases, key=lambda concept: concept.degree, default=None)
        # A better-connected word is no mere inflection: "wedding" is not about "wed", nor "string" about "str".
        if exact and base and base.degree > exact.degree:
            links[word] = WordLink("exact", [exact, base])
        elif exact:
            links[word] = WordLink("exact", [exact])
        elif base:
            links[word] = WordLink("inflection", [base])
    return links | _link_compounds(graph, [word for word in words if word not in links])


def link_phrases(graph: Graph, phrases: Sequence[str]) -> list[list[int]]:
    """Return, for each phrase, the ids of the concepts that its content words stand for or are built on."""
    phrase_words = [content_words(phrase) for phrase in phrases]
    distinct_words = sorted(set(chain.from_iterable(phrase_words)))
    if not distinct_words:
        return [[] for _ in phrases]
    links = link_words(graph, distinct_words)
    unknown = [word for word in distinct_words if word not in links or links[word].method == "compound"]
    concepts = _roots(graph, unknown)
    for word, link in links.items():
        concepts[word] = [*link.concepts, *concepts.get(word, [])]
    return [[concept.id for word in words for concept in concepts[word]] for words in phrase_words]


def _roots(graph: Graph, words: list[str]) -> dict[str, list[Concept]]:
    """Find the longest concepts that each word begins and ends with: `feather` in "featherless" and "defeather"."""
    candidates = {}
    for word in words:
        shortest = max(MIN_ROOT_LENGTH, (len(word) + 1) // 2)
        lengths = range(len(word) - 1, shortest - 1, -1) if len(word) <= MAX_WORD_LENGTH else []
        # A suffix often takes the place of a last letter, as in "tasty" and "happiness".
        beginnings = [word[:length] + letter for length in lengths for letter in ("", "e", "y")]
        candidates[word] = (beginnings, [word[-length:] for length in lengths[1:]])
    concepts = graph.find({term for lists in candidates.values() for terms in lists for term in terms})
    roots = {}
    for word, lists in candidates.items():
        longest = [next((term for term in terms if term in concepts), None) for terms in lists]
        roots[word] = [concepts[term] for term in longest if term]
    return roots


def _lemmas_in_graph(graph: Graph, concepts: list[Concept]) -> dict[str, list[Concept]]:
    """Map terms to the ends of their FormOf edges, which cover irregular forms."""
    if "FormOf" not in graph.relations():
        return {}
    terms = {concept.id: concept.term for concept in concepts}
    query = (
        sql.select(EDGES.c.start_id, CONCEPTS)
        .join(CONCEPTS, CONCEPTS.c.id == EDGES.c.end_id)
        .where(EDGES.c.start_id.in_(KEYS), EDGES.c.relation_id == graph.relation_id("FormOf"))
        .order_by(EDGES.c.id)
    )
    lemmas: dict[str, list[Concept]] = {}
    with graph.connection() as connection:
        for form_id, *lemma in select_by_keys(connection, query, terms):
            lemmas.setdefault(terms[form_id], []).append(Concept._make(lemma))
    return lemmas


def _link_compounds(graph: Graph, words: list[str]) -> dict[str, WordLink]:
    """Link words written without their space: "firetruck" to `fire_truck`, or else to `fire` and `truck`."""
    splits = {word: compound_splits(word) for word in words}
    terms: set[str] = set()
    for first, second in chain.from_iterable(splits.values()):
        terms.update((first, second, f"{first}_{second}"))
    concepts = graph.find(terms)
    links = {}
    for word, pairs in splits.items():
        as_phrase = [[concepts[phrase]] for phrase in map("_".join, pairs) if phrase in concepts]
        as_parts = [
            [concepts[first], concepts[second]] for first, second in pairs if first in concepts and second in concepts
        ]
        if as_phrase or as_parts:
            links[word] = WordLink("compound", max(as_phrase or as_parts, key=_min_degree))
    return links


def _min_degree(concepts: list[Concept]) -> int:
    return min(concept.degree for concept in concepts)
