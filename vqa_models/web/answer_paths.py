"""Find the paths in the graph that lead from a photo's labels to an answer, for the page to draw."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypedDict

from kbtools.conceptnet.edges import Edge
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import base_spellings, spellings, term_text, without_sense
from kbtools.retrieval.relations import SPELLING_RELATIONS
from kbtools.retrieval.word_index import word_ids
from vqa_models.reply import Evidence, Reply

MAX_PATHS = 4
MAX_LABELS = 5
PATHS_TRIED = 20  # for each label, since the shortest may all be of the relations below
# These say that two concepts do not go together, or are about the words and not the things.
MISLEADING_RELATIONS = SPELLING_RELATIONS | {"Antonym", "DistinctFrom", "HasContext"}


class PathEdge(TypedDict):
    """An edge of the graph. `is_evidence` if the model counted it for the answer."""

    start: str
    relation: str
    end: str
    is_evidence: bool


class AnswerPath(TypedDict):
    """One or two edges that lead to the answer.

    Attributes:
        origin: Where the first concept is named. None for a fact that is linked to neither.
        concepts: The terms along the path. The last is the answer, or holds its words.
        edges: The edge between each two concepts, which may point either way.
    """

    origin: Literal["photo", "question"] | None
    concepts: list[str]
    edges: list[PathEdge]


def answer_paths(graph: Graph, question: str, reply: Reply) -> list[AnswerPath]:
    """Return paths to a reply's best answer: first through its facts, then the shortest from the other labels."""
    answer = reply.answers[0].answer
    labels = _label_concepts(graph, reply.evidence)
    facts = reply.evidence["facts"]
    paths = [path for fact in facts if (path := _path_through(graph, fact, labels, question, answer))]
    for max_hops in (1, 2):
        origins = {without_sense(path["concepts"][0]) for path in paths if path["origin"] == "photo"}
        if max_hops == 1 or not origins:  # two edges join almost any concepts, so they are a last resort
            paths += _shortest_paths(graph, [label for label in labels if label not in origins], answer, max_hops)
    paths = paths[:MAX_PATHS]
    counted = set(map(_triple, facts)) if "facts" in reply.evidence["used"] else set()
    for edge in (edge for path in paths for edge in path["edges"]):
        edge["is_evidence"] = _triple(edge) in counted
    return paths


def _label_concepts(graph: Graph, evidence: Evidence) -> list[str]:
    """Return the concept that each of the photo's first labels names: "cat", if the graph lacks "tabby cat"."""
    labels = evidence.get("labels") or [region["label"] for region in evidence["objects"] if region["label"]]
    mentions = (graph.link(label) for label in list(dict.fromkeys(labels))[:MAX_LABELS])
    return list(dict.fromkeys(found[-1].term for found in mentions if found))


def _path_through(
    graph: Graph, fact: Mapping[str, Any], labels: list[str], question: str, answer: str
) -> AnswerPath | None:
    """Return a path that ends with a fact, or None if neither of the fact's concepts holds the answer."""
    ends = [term for term in (fact["end"], fact["start"]) if _words(answer) <= _words(term)]
    if not ends or fact["start"] == fact["end"]:
        return None
    target = min(ends, key=lambda term: len(_words(term)))
    subject = fact["start"] if target == fact["end"] else fact["end"]
    edge = _path_edge(*_triple(fact))
    if any(_words(subject) == _words(label) for label in labels):
        return AnswerPath(origin="photo", concepts=[subject, target], edges=[edge])
    if _words(subject) <= _words(question):
        return AnswerPath(origin="question", concepts=[subject, target], edges=[edge])
    if graph.find([subject]):  # a trained run's facts may come from an earlier graph
        for label in labels:
            links = graph.edges(label, other=subject).edges if _words(label) != _words(target) else []
            if link := next(filter(_is_a_link, links), None):
                concepts = [_other_end(link, subject), subject, target]
                return AnswerPath(origin="photo", concepts=concepts, edges=[_path_edge(*link[:3]), edge])
    return AnswerPath(origin=None, concepts=[subject, target], edges=[edge])


def _shortest_paths(graph: Graph, labels: list[str], answer: str, max_hops: int) -> Iterator[AnswerPath]:
    """Yield a shortest path from each label that has one to the answer's own concept."""
    target = _answer_concept(graph, answer)
    for label in labels:
        if target is None or _words(label) == _words(target):
            continue
        found = [edges for edges in graph.paths(label, target, PATHS_TRIED, max_hops) if all(map(_is_a_link, edges))]
        # RelatedTo joins almost anything, so a path that says more is preferred.
        edges = min(found, key=lambda edges: sum(edge.relation == "RelatedTo" for edge in edges), default=[])
        if edges:
            concepts = [_other_end(edges[0], _other_end(edges[0], label))]  # the label, with any sense
            for edge in edges:
                concepts.append(_other_end(edge, concepts[-1]))
            yield AnswerPath(origin="photo", concepts=concepts, edges=[_path_edge(*edge[:3]) for edge in edges])


def _answer_concept(graph: Graph, answer: str) -> str | None:
    """Return the best connected concept that spells an answer: "apple", which has the facts, for "apples"."""
    terms = [*spellings(answer, graph.language), *base_spellings(answer, graph.language)]
    concepts = graph.find(term for term in terms if _words(term) == _words(answer))
    return max(concepts, key=lambda term: concepts[term].degree, default=None)


def _other_end(edge: Edge, term: str) -> str:
    return edge.end if without_sense(edge.start) == without_sense(term) else edge.start


def _is_a_link(edge: Edge) -> bool:
    return edge.relation not in MISLEADING_RELATIONS and not edge.relation.startswith("Not")


def _path_edge(start: str, relation: str, end: str) -> PathEdge:
    return PathEdge(start=start, relation=relation, end=end, is_evidence=False)


def _triple(edge: Mapping[str, Any]) -> tuple[str, str, str]:
    return edge["start"], edge["relation"], edge["end"]


def _words(text: str) -> frozenset[int | str]:
    """Return the stems of a term or a phrase or, if it has only stop words, the text itself."""
    return frozenset(word_ids(term_text(text)) or [text])
