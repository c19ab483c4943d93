"""Assign features and captions to datasets, and keep them up to date with the photos that they describe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.identity import COCO
from kbtools.datasets.photos import Photo, list_photos
from kbtools.errors import BadInput
from kbtools.runtime.pretrained import pin, split_revision
from kbtools.training.runtime import Runtime
from kbtools.vision.dataset_photos import (
    discard_downloads,
    downloaded_photo,
    record_photo_paths,
    recorded_photos,
    require_photos,
)
from kbtools.vision.extraction.config import MODEL_FIELDS, NONE, ExtractionConfig
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.refs import CURRENT
from kbtools.workspace.workspace import Workspace


class FailedImage(TypedDict):
    """An image that got no features, and why."""

    image: str
    problem: str


class FeaturesResult(TypedDict):
    """What `extract_features`, `import_features` or `import_captions` stored.

    Attributes:
        images: The number of images stored.
        regions: The number of regions in them.
        failed: The images that could not be fetched or read.
        dropped: For an import, the number of entries that were not stored, by reason.
        dataset: The dataset that now uses them, if any.
        missing: How many of that dataset's images they lack.
        captioned: For an extraction with captions, the number of images that have them.
    """

    images: int
    regions: int
    failed: list[FailedImage]
    dropped: NotRequired[dict[str, int]]
    dataset: NotRequired[str]
    missing: NotRequired[int]
    captioned: NotRequired[int]


class TargetDataset:
    """The dataset that new features or captions are for: the one named, or else the only one.

    Attributes:
        dataset: None if the workspace has no dataset yet.
        is_named: Whether the user named it. Only then may new features replace more complete ones.
        images: The keys of its images.
    """

    def __init__(self, workspace: Workspace, name: str | None) -> None:
        self.workspace = workspace
        self.is_named = name is not None
        self.dataset = Dataset.open(workspace, name) if name or workspace.names("dataset") else None
        self.images = set(self.dataset.images) if self.dataset else set()

    def assign(self, role: str, artifact: Artifact) -> FeaturesResult:
        """Make new "features" or "captions" the workspace's latest, and the dataset's own if they suit it."""
        metrics = artifact.metrics
        result: FeaturesResult = {
            "images": metrics["images"],
            "regions": metrics["regions"],
            "failed": failed_images(metrics.get("failed", {})),
        }
        if "dropped" in metrics:
            result["dropped"] = metrics["dropped"]
        if self.dataset:
            store = FeatureStore(artifact)
            if self._assign_to(self.dataset, role, store):
                result["dataset"] = self.dataset.name
                result["missing"] = self._count_missing(store)
        self.workspace.set_ref(role, CURRENT, artifact)
        return result

    def _assign_to(self, dataset: Dataset, role: str, store: FeatureStore) -> bool:
        """Point the dataset at `store`. Return False if it keeps what it had instead."""
        name = dataset.name
        missing = self._count_missing(store)
        if self.is_named and missing == len(self.images):
            raise BadInput(
                f"That input has none of {name}'s images. Check its ids, or name another {argument('dataset')}."
            )
        previous = None if self.is_named else FeatureStore.find(self.workspace, name, role)
        if store.extraction and store.changed_photos(dataset):
            log.warning("These are not the photos in %s, so %s does not use their %s", dataset.photo_folder, name, role)
        elif previous and self._count_missing(previous) < missing:
            option = argument("dataset", name)
            log.warning("%s keeps its %s, which cover more of it. Add %s to replace them", name, role, option)
        else:
            if missing:
                log.warning("%d of %s's %d images have no %s", missing, name, len(self.images), role)
            if missing < len(self.images):
                self.workspace.set_ref(role, name, store.artifact)
            return True
        if previous:
            # It may have used them only as the workspace's latest, which is about to change.
            self.workspace.set_ref(role, name, previous.artifact)
        return False

    def _count_missing(self, store: FeatureStore) -> int:
        return len(self.images.difference(store.rows))


def failed_images(problems: Mapping[str, str]) -> list[FailedImage]:
    """Turn a mapping from image to problem into a result's `failed` list."""
    return [{"image": image, "problem": problem} for image, problem in problems.items()]


def extract_and_assign(
    target: TargetDataset, photos: Mapping[str, Photo], config: ExtractionConfig, runtime: Runtime
) -> FeaturesResult:
    """Run the models that `config` names over the photos, and assign their output to `target`."""
    from kbtools.vision.extraction.extractor import ExtractionJob  # loads transformers

    log.info("Extracting features from %d photos", len(photos))
    job = ExtractionJob(target.workspace, photos, config, runtime)
    try:
        if config.detector == config.backbone == NONE:
            result = target.assign("captions", job.publish_captions())
            result["captioned"] = result["images"]
            return result
        result = target.assign("features", job.publish_features())
        if config.captions:
            captions = target.assign("captions", job.publish_captions())
            result = {**captions, **result, "captioned": captions["images"]}
        return result
    finally:
        if target.dataset and target.dataset.photo_folder is None:
            discard_downloads([Path(photos[image].path) for image in job.failed], target.workspace.cache)


def require_features_or_photos(workspace: Workspace, dataset: Dataset) -> None:
    """Refuse a dataset whose features are incomplete and cannot be extracted, before anything slow is prepared."""
    _refuse_merged_images(dataset)
    store = FeatureStore.assigned(workspace, dataset, "features")
    if not _plan_extraction(workspace, dataset, store, "features"):
        FeatureStore.open(workspace, dataset.name).require(dataset.images)


def features_for(workspace: Workspace, dataset: Dataset, runtime: Runtime, role: str = "features") -> FeatureStore:
    """Return up-to-date features for all of a dataset's images, extracting them first if need be.

    A dataset with no features gets them from the default models. Outdated ones are made again with the settings
    that they had. The reason is logged.

    Args:
        workspace: Where they are stored.
        dataset: Whose images they describe.
        runtime: The device and precision for extraction.
        role: "features" or "captions". Captions are refreshed, but never made from nothing.
    """
    store = FeatureStore.assigned(workspace, dataset, role)
    if plan := _plan_extraction(workspace, dataset, store, role):
        log.warning("%s", plan.reason)
        # Training needs every photo, so a missing one stops it before the long extraction.
        photos = plan.folder_photos or require_photos(dataset, workspace.cache)
        extract_and_assign(TargetDataset(workspace, dataset.name), photos, _config_of(store, role), runtime)
        if plan.folder_photos:
            record_photo_paths(workspace, photos)
    store = FeatureStore.open(workspace, dataset.name, role)
    store.require(dataset.images)
    if dataset.image_scope != COCO and workspace.is_writable:
        # They may predate the dataset. Claim them, so that no other dataset with these image names takes them.
        workspace.set_ref(role, dataset.name, store.artifact)
    return store


class _ExtractionPlan(NamedTuple):
    """Why to extract. `folder_photos` replaces the dataset's photos if they came from `extract_features`' folder."""

    reason: str
    folder_photos: Mapping[str, Photo] | None = None


def _plan_extraction(
    workspace: Workspace, dataset: Dataset, store: FeatureStore | None, role: str
) -> _ExtractionPlan | None:
    """Decide whether `store` should be made again. None if it is up to date, or if its photos cannot be found."""
    if dataset.photo_folder or dataset.coco_subsets:
        reason = _reason_to_extract(workspace, dataset, store, role)
        if reason:
            return _ExtractionPlan(reason)
    if dataset.photo_folder or store is None or not store.extraction:
        return None
    photos = recorded_photos(workspace, store.artifact.settings["photos"])
    images = [image for image in dataset.images if image in photos and image in store]
    if changed := [image for image in images if photos[image].digest != store.digest(image)]:
        return _ExtractionPlan(_photos_changed(dataset, role, len(changed), photos[changed[0]].path), photos)
    if _changed_models(store) and images and all(Path(photos[image].path).is_file() for image in images):
        return _ExtractionPlan(_model_changed(dataset, role, store), photos)
    return None


def _reason_to_extract(workspace: Workspace, dataset: Dataset, store: FeatureStore | None, role: str) -> str | None:
    """Say why the dataset's own photos, in its folder or from COCO, must go through the models, if they must."""
    name = dataset.name
    if store is None:
        reason = f"{name} has no image features, so they will be extracted from its photos"
        return reason if role == "features" else None
    missing = [image for image in dataset.images if image not in store]
    if missing and role == "features" and _is_borrowed(workspace, dataset, store):
        return f"Another dataset's features lack {len(missing):,} of {name}'s images, so its own will be extracted"
    if not store.extraction:
        return None
    if changed := store.changed_photos(dataset):
        return _photos_changed(dataset, role, len(changed), changed[0])
    if not (missing or _changed_models(store)):
        return None
    stored_image = next((image for image in dataset.images if image in store), None)
    is_from_coco = dataset.coco_subsets and stored_image and downloaded_photo(stored_image, workspace.cache)
    if not (dataset.photos or is_from_coco):
        return None  # they were made from a folder, so downloading the dataset would come as a surprise
    if missing:
        return f"{len(missing):,} of {name}'s images have no {role}, so their photos will be tried again"
    return _model_changed(dataset, role, store)


def _photos_changed(dataset: Dataset, role: str, count: int, example: str) -> str:
    return (
        f"{count:,} of {dataset.name}'s photos, such as {example}, have changed since its {role} were made, "
        "so those will be extracted again"
    )


def _model_changed(dataset: Dataset, role: str, store: FeatureStore) -> str:
    model = min(_changed_models(store))
    return f"The {model} has changed since {dataset.name}'s {role} were made, so they will be made again"


def _is_borrowed(workspace: Workspace, dataset: Dataset, store: FeatureStore) -> bool:
    """Tell whether the features belong only to other datasets."""
    owners = store.owners(workspace, "features")
    return bool(owners) and dataset.name not in owners


def _changed_models(store: FeatureStore) -> dict[str, str]:
    """Return the folder of each model whose files have changed. A hub commit stays available, so never changes."""
    changed = {}
    for field, pinned_name in (store.extraction or {}).items():
        if field in MODEL_FIELDS:
            source, revision = split_revision(pinned_name)
            if revision and Path(source).is_dir() and pin(source) != pinned_name:
                changed[field] = source
    return changed


def _config_of(store: FeatureStore | None, role: str) -> ExtractionConfig:
    """Return the settings with which to make `store` again."""
    if store is None or not store.extraction:
        return ExtractionConfig()
    settings: dict[str, Any] = {"detector": NONE, "backbone": NONE} if role == "captions" else {}
    settings.update(store.extraction)
    settings.update(_changed_models(store))
    return ExtractionConfig(**settings)


def _refuse_merged_images(dataset: Dataset) -> None:
    """Refuse an older import that kept only the digits of twelve-digit names, and so merged different folders."""
    if dataset.photo_folder is None or "image_scope" in dataset.artifact.metrics or dataset.coco_subsets:
        return
    unmatched = {image.zfill(12) for image in dataset.images if image not in dataset.photos}
    merged = [name for name, path in list_photos(dataset.photo_folder).items() if path.stem in unmatched]
    if merged:
        raise BadInput(
            f"An older kbtools imported {dataset.name}, and took {merged[0]} and photos of that name in other "
            "folders for one image. Import the dataset again."
        )
