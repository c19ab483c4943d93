"""The plain records that pass between stages."""

import re
from dataclasses import dataclass, field
from typing import Any

LONGEST_QUESTION = 1000  # characters


def image_key(name: str | int) -> str:
    """What an image is called in every store: COCO's file names and plain numbers become the number."""
    text = str(name).strip().replace("\\", "/").removeprefix("./")
    coco = re.fullmatch(r"(?:.*/)?(?:COCO_[a-z]+\d{4}_)?(\d{12})(?:\.jpg)?(?:\.npz)?", text)
    return str(int(coco[1])) if coco else text


@dataclass(frozen=True, slots=True)
class Example:
    """A question about an image. `answers` are what the scorer compares; `raw_answers`, what people wrote."""

    id: int | str
    image: str
    question: str
    answers: tuple[str, ...] = ()
    raw_answers: tuple[str, ...] = ()
    category: str | None = None


@dataclass(frozen=True, slots=True)
class RankedAnswer:
    """`answer` is the spelling to show ("wedding"), and `label` the dataset's own ("wed")."""

    answer: str
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Reply:
    answers: list[RankedAnswer]
    evidence: dict[str, Any] = field(default_factory=dict)
