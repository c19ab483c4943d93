"""`import-features`, `import-captions` and `extract-features`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kbtools.config import override
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput, MissingArtifact
from kbtools.files.streams import read_start, require_file
from kbtools.progress import log
from kbtools.training.runtime import Runtime
from kbtools.vision.captions import read_captions
from kbtools.vision.coco import fetch_photos
from kbtools.vision.content import ImageContent
from kbtools.vision.extraction_config import NONE, ExtractionConfig
from kbtools.vision.objects import read_objects
from kbtools.vision.photos import find_photos, photos_of
from kbtools.vision.regions import Broken, Entry, read_hdf5, read_npz, read_tsv
from kbtools.vision.store import FeatureStore, write_store
from kbtools.workspace.artifact import Artifact, Recipe, Source
from kbtools.workspace.workspace import CURRENT, Stage, Workspace

Paths = str | Path | Sequence[str | Path]

FORMATS = "an objects file, a bottom-up TSV, a folder of MCAN .npz files, or BAN's HDF5"


def import_features(workspace: Workspace, paths: Paths, dataset: str | None = None) -> dict[str, Any]:
    """Store one or more files, such as train and val, as image content. With `dataset`, only its images."""
    target = _Target(workspace, dataset)
    files = [file for path in _listed(paths) for file in _feature_files(path)]
    wanted = target.images if dataset else None
    only_for = target.dataset.artifact.id if dataset and target.dataset else None

    def build(stage: Stage) -> dict[str, Any]:
        failed: dict[str, str] = {}
        return write_store(stage.out, _good_copies(files, wanted, failed)) | {"failed": failed}

    # Each .npz file's name is its image's id.
    settings = {"only_for": only_for, "names": [file.name for file in files if file.suffix == ".npz"][:1]}
    return target.use("features", workspace.publish(Recipe("features", 1, settings, sources=_sources(files)), build))


def import_captions(workspace: Workspace, paths: Paths, dataset: str | None = None) -> dict[str, Any]:
    """Store one or more COCO captions or results files."""
    target, files = _Target(workspace, dataset), [require_file(path) for path in _listed(paths)]
    recipe = Recipe("captions", 1, sources=_sources(files))
    return target.use("captions", workspace.publish(recipe, lambda stage: write_store(stage.out, read_captions(files))))


def extract_features(
    workspace: Workspace,
    images: str | Path | None = None,
    dataset: str | None = None,
    runtime: Runtime | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Turn a folder of photos or, left out, a dataset's own into features. `settings` are `ExtractionConfig` fields."""
    config, target = override(ExtractionConfig(), **settings), _Target(workspace, dataset)
    photos = _dataset_photos(workspace, dataset) if images is None else find_photos(Path(images))
    if own := photos_of(target.images, photos):
        photos = own
    elif images is None or dataset:
        raise BadInput(f"No photo is one of the dataset's, such as {min(target.images)}. Name their folder.")

    from kbtools.vision.extraction import Extraction

    log.info("Extracting features from %d photos", len(photos))
    extraction, result = Extraction(workspace, photos, config, runtime or Runtime()), {}
    if (config.detector, config.backbone) != (NONE, NONE):
        result = target.use("features", extraction.features())
    if config.captions:
        captioned = target.use("captions", extraction.captions())
        result = captioned | result | {"captioned": captioned["images"]}
    return result


class _Target:
    """The dataset that new image content is for: the one named, or the only one, or none yet."""

    def __init__(self, workspace: Workspace, name: str | None) -> None:
        self.workspace, self.is_named = workspace, name is not None
        self.dataset = Dataset.open(workspace, name) if name or workspace.names("dataset") else None
        self.images = {example.image for example in self.dataset.all_examples()} if self.dataset else set()

    def use(self, role: str, artifact: Artifact) -> dict[str, Any]:
        failed = [{"image": image, "problem": problem} for image, problem in artifact.metrics.get("failed", {}).items()]
        result = {"images": artifact.metrics["images"], "regions": artifact.metrics["regions"], "failed": failed}
        if self.dataset:
            name, missing = self.dataset.name, self._missing_from(artifact)
            if self.is_named and missing == len(self.images):
                raise BadInput(f"That input has none of {name}'s images. Check its ids, or name another --dataset.")
            earlier = self.workspace.lookup(role, name) or self.workspace.lookup(role)
            if earlier and not self.is_named and self._missing_from(earlier) < missing:
                log.warning(
                    "%s keeps its %s, which cover more of it. Add --dataset %s to replace them", name, role, name
                )
                self.workspace.point(role, name, earlier)
            else:
                if missing:
                    log.warning("%d of %s's %d images have no %s", missing, name, len(self.images), role)
                self.workspace.point(role, name, artifact)
                result |= {"dataset": name, "missing": missing}
        self.workspace.point(role, CURRENT, artifact)
        return result

    def _missing_from(self, artifact: Artifact) -> int:
        return len(self.images.difference(FeatureStore(artifact).rows))


def _dataset_photos(workspace: Workspace, name: str | None) -> dict[str, Path]:
    dataset = Dataset.open(workspace, name)
    if dataset.photo_folder:
        return find_photos(dataset.photo_folder)
    if dataset.coco_subsets:
        return fetch_photos(dataset, workspace.cache)
    raise MissingArtifact(
        f"Where {dataset.name}'s photos are is not known. Run kbtools extract-features FOLDER, or import-features FILE."
    )


def _listed(paths: Paths) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]


def _sources(files: list[Path]) -> list[Source]:
    ids = [path for file in files if (path := file.with_name(f"{file.stem}_imgid2idx.pkl")).is_file()]
    return [Source.of(file) for file in files + ids]


def _feature_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [require_file(path)]
    if files := sorted(path.rglob("[!.]*.npz")):
        return files
    raise BadInput(f"{path} holds no .npz files. Expected {FORMATS}. For photos, run: kbtools extract-features")


def _entries(path: Path) -> Iterator[Entry]:
    if path.suffix == ".npz":
        return read_npz(path)
    start = read_start(path)
    if start.startswith(b"\x89HDF"):
        return read_hdf5(path)
    if start.startswith(b"{"):
        return read_objects(path)
    if start.count(b"\t") >= 3:
        return read_tsv(path)
    raise BadInput(f"{path}, line 1: not a format that holds image features. Expected {FORMATS}.")


def _good_copies(files: list[Path], wanted: set[str] | None, failed: dict[str, str]) -> Iterator[ImageContent]:
    """The first good entry for each image. Images with only broken ones end up in `failed`."""
    seen: set[str] = set()
    for entry in (entry for file in files for entry in _entries(file)):
        if wanted is not None and entry.image not in wanted:
            continue
        if isinstance(entry, Broken):
            log.warning("Skipping image %s: %s", entry.image, entry)
            failed |= {} if entry.image in seen else {entry.image: str(entry)}
        elif entry.image not in seen:
            seen.add(entry.image)
            failed.pop(entry.image, None)
            yield entry
    if not seen and failed:
        raise BadInput(f"{next(iter(failed.values()))}. No image could be read; expected {FORMATS}.")
    if not seen:
        raise BadInput(f"{files[0]} has none of the dataset's images. Check its ids, or name another --dataset.")
