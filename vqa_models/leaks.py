"""Which images a model has been fitted to. VQA v2 and A-OKVQA contain OK-VQA's test images."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.records import Example
from kbtools.workspace.artifact import Artifact

IMAGES_FILE = "images.json"


def record_images(folder: Path, trained_on: Iterable[Example], inputs: Iterable[Artifact]) -> None:
    images = {example.image for example in trained_on} | seen_images(inputs)
    (folder / IMAGES_FILE).write_text(json.dumps(sorted(images)), encoding="utf-8")


def seen_images(artifacts: Iterable[Artifact]) -> set[str]:
    """A run's record includes its ancestors' images, and its ArticleNet's."""
    images: set[str] = set()
    for artifact in artifacts:
        if artifact.kind == "run":
            images.update(json.loads((artifact.path / IMAGES_FILE).read_text(encoding="utf-8")))
        elif artifact.kind == "articlenet":
            fitted, held_out = Dataset.of(artifact.input("retrieval")).fit_and_held_out()
            images.update(example.image for example in fitted + held_out * artifact.settings["refit"])
    return images


def refuse_seen(examples: Sequence[Example], seen: set[str], split: str) -> None:
    if leaked := sorted({example.image for example in examples} & seen):
        raise BadInput(
            f"{len(leaked):,} images of the {split} split, such as {leaked[0]}, are among those trained on. "
            "Train with --exclude-images-of DATASET to leave them out, or score only the rest with --skip-seen."
        )
