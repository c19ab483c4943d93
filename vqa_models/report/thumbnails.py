"""Small copies of the examples' photos, to embed in the report."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.vision.dataset_photos import downloaded_photo, recorded_photos
from kbtools.vision.photos import data_url, decode, read_photo
from kbtools.vision.store import FeatureStore
from kbtools.workspace.workspace import Workspace

SIZE = (320, 240)
QUALITY = 70


def thumbnails(workspace: Workspace, dataset: Dataset, images: Collection[str]) -> dict[str, str]:
    """Return a `data:` URL for each image whose photo is on this machine and can be read. Nothing is downloaded."""
    urls = {}
    for image, path in _local_photos(workspace, dataset, images).items():
        with suppress(BadInput, OSError):  # the scores do not depend on it
            photo = decode(read_photo(path), str(path))
            photo.thumbnail(SIZE)
            urls[image] = data_url(photo, QUALITY)
    return urls


def _local_photos(workspace: Workspace, dataset: Dataset, images: Collection[str]) -> dict[str, Path]:
    """Find photos in the dataset's folder, where its features were extracted from, or among COCO's downloads."""
    photos = dataset.photos
    store = None if photos else FeatureStore.assigned(workspace, dataset, "features")
    if store and store.extraction:
        photos = recorded_photos(workspace, store.artifact.settings["photos"])
    paths = {image: Path(photos[image].path) for image in images if image in photos}
    if dataset.coco_subsets:
        paths |= {
            image: path for image in images if image not in paths and (path := downloaded_photo(image, workspace.cache))
        }
    return paths
