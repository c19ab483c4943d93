"""A dataset stored in the workspace."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from kbtools.datasets.example import Example
from kbtools.datasets.identity import COCO, are_coco_images
from kbtools.datasets.photos import Photo, hash_photos, list_photos, photos_of
from kbtools.errors import BadInput
from kbtools.runtime.config import choose
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import WorkspaceLike, as_workspace

HELD_OUT_SHARE = 0.1
TEST_SHARE = 0.2
UNSPLIT = "all"  # the split of questions whose files name none
PHOTOS_FILE = "photos.json"
SKIPPED_FILE = "skipped-train.json"

Splits = dict[str, list[Example]]


class Dataset:
    """Questions in splits, and what is known about their images.

    Attributes:
        format: The kind that it was imported as, such as "okvqa" or "table".
        splits: The number of questions in each split.
        skipped: For each split that lost any, the number of questions left out for lack of a photo.
        categories: The question categories, in the order that scores list them.
        coco_subsets: For each split whose photos can be downloaded, its COCO subset, such as "val2014".
        photo_folder: Where its photos are, if it was imported with a folder.
    """

    def __init__(self, artifact: Artifact, name: str | None = None) -> None:
        self.artifact = artifact
        self.name = name or artifact.id
        self.format: str = artifact.settings["format"]
        self.splits: dict[str, int] = artifact.metrics["splits"]
        self.skipped: dict[str, int] = artifact.metrics.get("skipped", {})
        self.categories: list[str] = artifact.metrics["categories"]
        self.coco_subsets: dict[str, str] = artifact.metrics.get("coco_subsets", {})
        folder = artifact.settings.get("photos")
        self.photo_folder = Path(folder) if folder else None

    @classmethod
    def open(cls, workspace: WorkspaceLike = None, name: str | None = None) -> "Dataset":
        """Open the dataset with this name, or by default the workspace's only one."""
        workspace = as_workspace(workspace)
        name = workspace.resolve_name("dataset", name)
        return cls(workspace.require("dataset", name), name)

    @classmethod
    def of(cls, artifact: Artifact) -> "Dataset":
        """Open the dataset that a run or a retrieval was made from, whatever it is called now."""
        return cls(artifact.input("dataset"))

    def split_name(self, split: str) -> str:
        """Return the dataset's spelling of a split that is named in any letter case, or raise `BadInput`."""
        choices = list(self.splits)
        if "train" in self.splits:
            choices.append("held-out")
        return choose("split", split, choices)

    def examples(self, split: str) -> list[Example]:
        """Load a split's questions. "held-out" is the part of the training split that no model is trained on."""
        split = self.split_name(split)
        if split == "held-out":
            return self.train_and_held_out()[1]
        return self._load_examples(f"{split}.json")

    def all_examples(self) -> list[Example]:
        """Load every question once, though VQA's test split contains its test-dev."""
        return list({example.id: example for split in self.splits for example in self.examples(split)}.values())

    def all_training_examples(self) -> list[Example]:
        """Load every training question, including held-out ones and those skipped for lack of a photo."""
        kept = self.examples("train") if "train" in self.splits else []
        return kept + self.skipped_training_examples()

    def skipped_training_examples(self) -> list[Example]:
        """Load the training questions that the import left out for lack of a photo."""
        return self._load_examples(SKIPPED_FILE) if "train" in self.skipped else []

    def train_and_held_out(self) -> tuple[list[Example], list[Example]]:
        """Split the training questions by image. Every stage and every seed holds out the same images."""
        if "train" not in self.splits:
            raise BadInput(f"The dataset {self.name} has no training split. Import it again with one.")
        # OK-VQA's held-out images must be the same with photos and without, so that figures can be compared.
        photos = {} if self.coco_subsets else self.imported_photos
        held_out, train = split_by_image(self.examples("train"), HELD_OUT_SHARE, photos)
        if not train:
            raise BadInput(f"The dataset {self.name} has one training image. Training needs at least two.")
        return train, held_out

    @cached_property
    def images(self) -> list[str]:
        """The key of each image that has a question."""
        return list(dict.fromkeys(example.image for example in self.all_examples()))

    @cached_property
    def imported_photos(self) -> dict[str, Photo]:
        """Each image's photo as it was when the dataset was imported."""
        if PHOTOS_FILE not in self.artifact.manifest["files"]:
            return {}
        return msgspec.json.decode((self.artifact.path / PHOTOS_FILE).read_bytes(), type=dict[str, Photo])

    @cached_property
    def photos(self) -> dict[str, Photo]:
        """Each image's photo as it is now in the dataset's folder. Images without one are left out."""
        if self.photo_folder is None:
            return {}
        paths = {image: Path(photo.path) for image, photo in self.imported_photos.items()}
        paths = {image: path for image, path in paths.items() if path.is_file()}
        if len(paths) < len(self.images):
            paths = photos_of(self.images, list_photos(self.photo_folder)) | paths
        return hash_photos(paths, known=self.imported_photos.values())

    def photo_digest(self, image: str) -> str | None:
        """Return the SHA-256 of an image's photo as it is now or, if the file has gone, as it was imported."""
        photo = self.photos.get(image) or self.imported_photos.get(image)
        return photo.digest if photo else None

    @cached_property
    def image_scope(self) -> str:
        """The namespace of the image keys: `COCO`, or a digest that is this dataset's own."""
        if scope := self.artifact.metrics.get("image_scope"):
            return scope
        # Older imports did not record it.
        is_coco = self.format in ("okvqa", "vqa", "aokvqa") or are_coco_images(self.images, self.photos)
        return COCO if is_coco else self.artifact.manifest["sources"][0]["sha256"]

    def image_identities(self, image: str, digest: str | None = None) -> frozenset[str]:
        """Return an image's identities. Images of any two datasets are the same picture if they share one.

        Args:
            image: The image's key, as in `Example.image`.
            digest: The SHA-256 of the photo that a model sees, from `FeatureStore.digest`. Default: the dataset's.

        Returns:
            "coco:ID" for a COCO image, and "sha256:DIGEST" if the photo is known. With neither, one identity
            that only this dataset has.
        """
        identities = set()
        if self.image_scope == COCO:
            identities.add(f"coco:{image}")
        digest = digest or self.photo_digest(image)
        if digest:
            identities.add(f"sha256:{digest}")
        return frozenset(identities or {f"dataset:{self.image_scope}:{image}"})

    def _load_examples(self, file_name: str) -> list[Example]:
        return msgspec.json.decode((self.artifact.path / file_name).read_bytes(), type=list[Example])


def image_hash(image: str) -> int:
    """Hash an image's key, to order images at random but alike on every machine."""
    return int.from_bytes(hashlib.sha256(image.encode()).digest()[:8])


def split_by_image(
    examples: Sequence[Example], share: float, photos: Mapping[str, Photo], from_end: bool = False
) -> tuple[list[Example], list[Example]]:
    """Return the questions about `share` of the images, and the rest. Copies of a photo stay together.

    The images with the lowest hashes are chosen or, `from_end`, those with the highest.
    """
    first_copy: dict[str, str] = {}
    group_of: dict[str, str] = {}
    for image in sorted({example.image for example in examples}):
        group_of[image] = first_copy.setdefault(photos[image].digest, image) if image in photos else image
    groups = sorted(set(group_of.values()), key=image_hash, reverse=from_end)
    chosen = set(groups[: max(1, round(share * len(groups)))])
    return (
        [example for example in examples if group_of[example.image] in chosen],
        [example for example in examples if group_of[example.image] not in chosen],
    )


def standard_splits(original: Splits, photos: Mapping[str, Photo]) -> tuple[Splits, dict[str, str]]:
    """Arrange a dataset's splits so that "train" comes first and there is a "test" to score.

    Questions that came with no split are divided by image. With no test split, the validation one serves.

    Returns:
        The splits that are not empty, and the name that each had in `original`.
    """
    splits = dict(original)
    original_names = {split: split for split in original}
    if set(splits) == {UNSPLIT}:
        test, train = split_by_image(original[UNSPLIT], TEST_SHARE, photos, from_end=True)
        splits = {"train": train, "test": test}
        original_names = dict.fromkeys(splits, UNSPLIT)
    elif "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        original_names["test"] = "val"
    order = sorted(splits, key=lambda split: (split != "train", split))
    return {split: splits[split] for split in order if splits[split]}, original_names


def write_splits(folder: Path, splits: Mapping[str, Sequence[Example]]) -> None:
    """Write one JSON file for each split."""
    for split, examples in splits.items():
        (folder / f"{split}.json").write_bytes(msgspec.json.encode(examples))


def common_spellings(examples: Iterable[Example]) -> dict[str, str]:
    """Map each answer to what people most often wrote: "wedding" for "wed"."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for answer, raw in zip(example.answers, example.raw_answers or example.answers, strict=True):
            spellings[answer][raw] += 1
    return {answer: counts.most_common(1)[0][0] for answer, counts in spellings.items()}
