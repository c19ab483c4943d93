"""A model's reply to a question: ranked answers, and the evidence for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict


class ImageOrigin(TypedDict, total=False):
    """How the model's view of an image was made. Extracted features add the settings of their extraction.

    Attributes:
        source: "stored", "extracted", "built-in labeller" or "pixels".
        image: The id of a stored image.
        boxes: Where the objects' boxes came from.
        label_overlap: The percentage of a new photo's labels that the run knows.
        note: A warning for the user.
    """

    source: str
    image: str
    boxes: str
    label_overlap: float
    note: str


class ObjectEvidence(TypedDict):
    """An object that the model saw, with its attention weight. A label of the whole image has no box."""

    weight: float | None
    label: str | None
    box: list[float] | None
    number: NotRequired[int]


class WordEvidence(TypedDict):
    """A word of the question, with its attention weight."""

    weight: float
    word: str


class SentenceEvidence(TypedDict):
    """A Wikipedia sentence that the model read, with its attention weight."""

    weight: float
    title: str
    text: str
    url: str | None


class StepEvidence(TypedDict):
    """A step of a program, with the numbers of the objects that it selects or, for the last, its answer."""

    step: str
    objects: list[int]
    answer: str | None


class ModelAnswer(TypedDict):
    """An answer with its score."""

    answer: str
    score: float


class Evidence(TypedDict, total=False):
    """What bears on an answer. It is empty unless asked for, and then has at least the keys of `empty_evidence`.

    Attributes:
        features: How the image was read. `RunAnswerer.ask` adds this.
        used: The keys of the evidence that the model read.
        related: The keys of the evidence that was only looked up after it had answered.
        facts: Edges of the graph, each as `Edge.summary` gives it or, for `vlm`, as retrieval does.
        model_alone: For `vlm` with knowledge, what the model would have answered without it.
        labels: For `vlm` with knowledge, the first of the photo's labels that it was retrieved for.
        program: For a model that works in `steps`, the whole program.
    """

    features: ImageOrigin
    used: list[str]
    related: list[str]
    objects: list[ObjectEvidence]
    captions: list[str]
    words: list[WordEvidence]
    facts: list[Mapping[str, Any]]
    sentences: list[SentenceEvidence]
    model_alone: ModelAnswer
    labels: list[str]
    program: str
    steps: list[StepEvidence]


def empty_evidence() -> Evidence:
    """Return the keys that every model's evidence has, each with an empty list."""
    return Evidence(used=[], related=[], objects=[], captions=[], words=[], facts=[], sentences=[])


@dataclass(frozen=True, slots=True)
class RankedAnswer:
    """An answer and its score. `answer` is the spelling to show ("wedding"), and `label` the dataset's ("wed")."""

    answer: str
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Reply:
    """A question's answers, best first, and their evidence."""

    answers: list[RankedAnswer]
    evidence: Evidence = field(default_factory=Evidence)
