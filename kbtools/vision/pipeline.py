"""`import-features`."""

from pathlib import Path
from typing import Any

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.files.streams import require_file
from kbtools.progress import log
from kbtools.vision.objects import read_objects
from kbtools.vision.store import FeatureStore, write_store
from kbtools.workspace.artifact import Artifact, Recipe, Source
from kbtools.workspace.workspace import CURRENT, Workspace


def import_features(workspace: Workspace, path: str | Path, dataset: str | None = None) -> dict[str, Any]:
    """Store an objects file as a dataset's image content. It can come before any dataset does."""
    path = require_file(path)
    target = Dataset.open(workspace, dataset) if dataset or workspace.names("dataset") else None
    recipe = Recipe("features", 1, {"format": "objects"}, sources=[Source.of(path)])
    artifact = workspace.publish(recipe, lambda stage: write_store(stage.out, read_objects(path)))
    return _put_in_use(workspace, artifact, target, path)


def _put_in_use(workspace: Workspace, artifact: Artifact, dataset: Dataset | None, source: Path) -> dict[str, Any]:
    result = dict(artifact.metrics)
    if dataset:
        store, images = FeatureStore(artifact), {example.image for example in dataset.all_examples()}
        missing = sum(image not in store for image in images)
        if missing == len(images):
            raise BadInput(f"{source} has none of {dataset.name}'s images. Check its ids, or name another --dataset.")
        if missing:
            log.warning("%d of %s's %d images are not in %s", missing, dataset.name, len(images), source)
        workspace.point("features", dataset.name, artifact)
        result |= {"dataset": dataset.name, "missing": missing}
    workspace.point("features", CURRENT, artifact)
    return result
