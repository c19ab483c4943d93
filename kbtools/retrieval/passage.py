"""What retrieval returns: facts and sentences, with their sources."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict


class FactJson(TypedDict):
    """A fact in JSON. The fields are `Passage`'s."""

    text: str
    start: str
    relation: str
    end: str
    source: str
    score: float


class SentenceJson(TypedDict):
    """A sentence in JSON. The fields are `Passage`'s."""

    title: str
    text: str
    url: str
    score: float


class RetrievedJson(TypedDict):
    """`Retrieved` in JSON."""

    facts: list[FactJson]
    sentences: list[SentenceJson]
    labels: list[str]


@dataclass(frozen=True, slots=True)
class Passage:
    """One fact of the graph or one sentence of the corpus.

    Attributes:
        kind: "fact" or "sentence".
        id: The edge's id in the graph, or the sentence's in the corpus.
        text: The passage as a plain sentence.
        score: From 0 to 1, higher is better. It compares passages of one kind.
        title, url: A sentence's article.
        start, relation, end: A fact's triple, in the graph's terms.
        source: The dataset that a fact came from.
    """

    kind: Literal["fact", "sentence"]
    id: int
    text: str
    score: float = 0.0
    title: str = ""
    url: str = ""
    start: str = ""
    relation: str = ""
    end: str = ""
    source: str = ""

    def __str__(self) -> str:
        """Return the text for a prompt. A sentence follows its title, which says what its "it" means."""
        return f"{self.title}: {self.text}" if self.title else self.text

    def to_fact_json(self) -> FactJson:
        """Return a fact's JSON form."""
        return FactJson(
            text=self.text, start=self.start, relation=self.relation, end=self.end, source=self.source, score=self.score
        )


class Evidence(NamedTuple):
    """The passages that hold one candidate answer and bear on the question, best first.

    `prior` is the probability that retrieval alone gives to the answer's words (their geometric mean).
    """

    facts: list[Passage]
    sentences: list[Passage]
    prior: float


class Retrieved(NamedTuple):
    """The passages for one question, best first, and the image labels that were used to find them."""

    facts: list[Passage]
    sentences: list[Passage]
    labels: tuple[str, ...] = ()

    def to_dict(self) -> RetrievedJson:
        """Return the JSON form."""
        facts = [fact.to_fact_json() for fact in self.facts]
        sentences = [SentenceJson(title=p.title, text=p.text, url=p.url, score=p.score) for p in self.sentences]
        return RetrievedJson(facts=facts, sentences=sentences, labels=list(self.labels))
