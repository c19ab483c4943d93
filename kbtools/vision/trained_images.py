"""Track which images a trained artifact was trained on, by content and not by name, to detect test-set leaks."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.subset import Identify, TrainingSubset, identities_of
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace

IDENTITIES_FILE = "image_identities.json"
_NAMES_FILE = "images.json"  # what a run held before identities were recorded


def identifier(dataset: Dataset, images: Artifact) -> Identify:
    """Return a function from the name of one of a dataset's images to its identities.

    `images` is what a model reads them from: a feature store, stored photos, or the dataset itself.
    """
    store = FeatureStore(images) if images.kind == "features" else None
    imported_from = "".join(source["sha256"][:16] for source in images.manifest["sources"]) if store else ""

    @cache
    def identify(image: str) -> frozenset[str]:
        if store and (digest := store.digest(image)):
            return dataset.image_identities(image, digest)
        # With no digest of the photo, one entry of one store is still one picture, whichever dataset reads it.
        return dataset.image_identities(image) | {f"stored:{imported_from or images.path.name}:{image}"}

    return identify


def stored_images(artifact: Artifact) -> Artifact:
    """Return the feature store, the stored photos or else the dataset that an artifact reads its images from."""
    return next(artifact.input(role) for role in ("features", "pictures", "dataset") if artifact.has_input(role))


def training_subset(
    workspace: Workspace,
    dataset: Dataset,
    images: Artifact,
    fraction: float = 1.0,
    excluded: Dataset | None = None,
    with_skipped: bool = False,
) -> TrainingSubset:
    """Choose the questions that every stage of a run trains on.

    Args:
        workspace: Where `excluded` has its features.
        dataset: The dataset to train on.
        images: What the model reads its images from, as for `identifier`.
        fraction: The share of the training images to keep.
        excluded: A dataset whose validation and test images are to be left out.
        with_skipped: Also train on the questions that the import left out for lack of a photo.
    """
    identities = None
    if excluded:
        test_splits = [split for split in excluded.splits if split != "train"]
        examples = [example for split in test_splits for example in excluded.examples(split)]
        identities = identities_of(examples, excluded.image_identities)
        if store := FeatureStore.assigned(workspace, excluded, "features"):
            identities |= identities_of(examples, identifier(excluded, store.artifact))
    return TrainingSubset.choose(dataset, identifier(dataset, images), fraction, identities, with_skipped)


def record_images(folder: Path, identities: Iterable[str]) -> None:
    """Write, into an artifact being built, the identities of the images that it was trained on."""
    (folder / IDENTITIES_FILE).write_text(json.dumps(sorted(identities)), encoding="utf-8")


def training_images(artifacts: Iterable[Artifact]) -> set[str]:
    """Return the identities of the images that these artifacts, or their inputs, were trained on."""
    identities: set[str] = set()
    for artifact in artifacts:
        if IDENTITIES_FILE in artifact.manifest["files"]:
            identities.update(json.loads((artifact.path / IDENTITIES_FILE).read_text(encoding="utf-8")))
        elif artifact.declaration.trains_on_images:
            identities |= _derive_identities(artifact)
            identities |= training_images(map(artifact.input, artifact.manifest["inputs"]))
    return identities


def _derive_identities(artifact: Artifact) -> set[str]:
    """Work out the images of an artifact stored without a record, from the dataset and features that it read."""
    source = artifact.input("retrieval") if artifact.kind == "articlenet" else artifact
    images = stored_images(source)
    dataset = Dataset.of(source if source.has_input("dataset") else images)
    examples, held_out = dataset.train_and_held_out()
    if artifact.settings.get("config", artifact.settings).get("refit"):
        examples += held_out
    if artifact.kind == "run":
        names = set(json.loads((artifact.path / _NAMES_FILE).read_text(encoding="utf-8")))
        examples = [example for example in examples if example.image in names]
    return identities_of(examples, identifier(dataset, images))
