"""What a vision-language model is asked. Needs no torch, and imports the photo readers only when they are used."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PIL import Image

from kbtools.datasets.photos import Photo
from vqa_models.vlm.answers import Proposal

BEAMS = 12
INSTRUCTION = "Give a very brief answer."


@dataclass(frozen=True)
class LazyPhoto:
    """A photo that is known by the SHA-256 digest of its file, so that a cache hit need not read or decode it.

    Attributes:
        name: What messages call it.
        read: Returns the file's bytes.
    """

    digest: str
    name: str = field(compare=False)
    read: Callable[[], bytes] = field(compare=False)

    @classmethod
    def open(cls, photo: str | Path | bytes) -> "LazyPhoto":
        """Take a photo from its path or its bytes."""
        from kbtools.vision.photos import content_and_name

        content, name = content_and_name(photo)
        return cls(hashlib.sha256(content).hexdigest(), name, lambda: content)

    @classmethod
    def of(cls, photo: Photo) -> "LazyPhoto":
        """Take a dataset's photo, without reading it."""
        from kbtools.vision.photos import read_photo

        return cls(photo.digest, photo.path, partial(read_photo, photo.path))

    def load(self) -> Image.Image:
        """Decode the photo."""
        from kbtools.vision.photos import decode

        return decode(self.read(), self.name)


@dataclass(frozen=True)
class Query:
    """A question about a photo, with any short facts to put in the prompt."""

    photo: LazyPhoto
    question: str
    facts: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        """The text of the user's turn: any facts, the question, and the request for a brief answer."""
        lines = [f"Fact: {fact}" for fact in self.facts]
        lines += [self.question, INSTRUCTION]
        return "\n".join(" ".join(line.split()) for line in lines)


class AnswerModel(ABC):
    """What a `VisionLanguageModel` does, with or without a cache in front of it."""

    def propose(self, query: Query, beams: int = BEAMS) -> list[Proposal]:
        """Return up to `beams` distinct answers with their probabilities, likeliest first."""
        return self.propose_batch([query], beams)[0]

    def score(self, query: Query, candidates: Sequence[str]) -> list[float]:
        """Return the probability that the model replies with each candidate, capitalised if its own replies are."""
        return self.score_batch([(query, candidate) for candidate in candidates])

    @abstractmethod
    def propose_batch(self, queries: Sequence[Query], beams: int = BEAMS) -> list[list[Proposal]]:
        """Do `propose` for a few queries in the same forward passes."""

    @abstractmethod
    def score_batch(self, candidates: Sequence[tuple[Query, str]]) -> list[float]:
        """Do `score` for the candidates of a few queries in the same forward passes."""
