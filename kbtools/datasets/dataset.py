"""A dataset stored in the workspace."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from kbtools.config import choose
from kbtools.errors import BadInput
from kbtools.records import Example
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace

HELD_OUT_SHARE, TEST_SHARE = 0.1, 0.2
UNSPLIT = "all"

Splits = dict[str, list[Example]]


class Dataset:
    def __init__(self, artifact: Artifact, name: str | None = None) -> None:
        self.artifact, self.name = artifact, name or artifact.id
        self.splits: dict[str, int] = artifact.metrics["splits"]
        self.categories: list[str] = artifact.metrics["categories"]
        self.coco_subsets: dict[str, str] = artifact.metrics.get("coco_subsets", {})
        self.photo_folder = Path(folder) if (folder := artifact.settings.get("photos")) else None

    @classmethod
    def open(cls, workspace: Workspace, name: str | None = None) -> "Dataset":
        name = workspace.pick("dataset", name)
        return cls(workspace.require("dataset", name), name)

    @classmethod
    def of(cls, artifact: Artifact) -> "Dataset":
        """The dataset that a run or a retrieval was made from, whatever it is called now."""
        return cls(artifact.input("dataset"))

    def examples(self, split: str) -> list[Example]:
        """A stored split, or "held-out": the part of the training split that no model is fitted to."""
        split = choose("split", split, [*self.splits, *["held-out"] * ("train" in self.splits)])
        if split == "held-out":
            return self.fit_and_held_out()[1]
        return msgspec.json.decode((self.artifact.path / f"{split}.json").read_bytes(), type=list[Example])

    def all_examples(self) -> list[Example]:
        """Each question once, though VQA's test split contains its test-dev."""
        return list({example.id: example for split in self.splits for example in self.examples(split)}.values())

    def fit_and_held_out(self) -> tuple[list[Example], list[Example]]:
        """The training questions, split by image. Every stage and every seed holds out the same images."""
        if "train" not in self.splits:
            raise BadInput(f"The dataset {self.name} has no training split. Import it again with one.")
        examples = self.examples("train")
        images = sorted({example.image for example in examples}, key=image_hash)
        if len(images) < 2:
            raise BadInput(f"The dataset {self.name} has one training image. Training needs at least two.")
        held_out = set(images[: max(1, round(HELD_OUT_SHARE * len(images)))])
        return [e for e in examples if e.image not in held_out], [e for e in examples if e.image in held_out]


def image_hash(image: str) -> int:
    return int.from_bytes(hashlib.sha256(image.encode()).digest()[:8])


def standard_splits(found: Splits) -> tuple[Splits, dict[str, str]]:
    """Splits with one called "test" to score, and what each was called in the files.

    Questions that came with no split are divided by image. With no test split, the validation one serves.
    """
    splits, read_as = dict(found), {split: split for split in found}
    if set(splits) == {UNSPLIT}:
        images = sorted({example.image for example in splits[UNSPLIT]}, key=image_hash, reverse=True)
        for_testing = set(images[: max(1, round(TEST_SHARE * len(images)))])
        splits = {
            name: [e for e in found[UNSPLIT] if (e.image in for_testing) == (name == "test")]
            for name in ("train", "test")
        }
        read_as = dict.fromkeys(splits, UNSPLIT)
    elif "test" not in splits and "val" in splits:
        splits["test"], read_as["test"] = splits.pop("val"), "val"
    return {
        name: splits[name] for name in sorted(splits, key=lambda name: (name != "train", name)) if splits[name]
    }, read_as


def write_splits(folder: Path, splits: Mapping[str, Sequence[Example]]) -> None:
    for split, examples in splits.items():
        (folder / f"{split}.json").write_bytes(msgspec.json.encode(examples))


def common_spellings(examples: Iterable[Example]) -> dict[str, str]:
    """For each answer, what people most often wrote: "wedding" for "wed"."""
    written: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for answer, raw in zip(example.answers, example.raw_answers or example.answers, strict=True):
            written[answer][raw] += 1
    return {answer: counts.most_common(1)[0][0] for answer, counts in written.items()}
