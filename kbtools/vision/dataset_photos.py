"""Locate a dataset's photos: in its folder, on COCO's server, or where its features were extracted from."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from kbtools.console.messages import argument, command
from kbtools.console.progress import log, progress
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.photos import Photo, digest_photos, hash_photos
from kbtools.errors import BadInput, MissingArtifact, NotFound
from kbtools.files.download import download, download_url
from kbtools.files.durable import atomic_write
from kbtools.workspace.workspace import Workspace

CONNECTIONS = 8
PROBED_PHOTOS = 24  # tried for each COCO subset before the rest, so that a wrong URL fails quickly
TYPICAL_PHOTO_BYTES = 165_000


def available_photos(
    dataset: Dataset, cache: Path, images: Collection[str] | None = None
) -> tuple[dict[str, Photo], dict[str, str]]:
    """Find as many of a dataset's photos as possible, downloading COCO's if it has no folder.

    Args:
        dataset: Whose photos to find.
        cache: The workspace's cache, where downloads are kept.
        images: The keys of the images wanted. Default: all of the dataset's.

    Returns:
        The photos by image key, and the error for each image that COCO's server lacks (HTTP 404).

    Raises:
        NetworkError: If a download fails in another way, or the server has none of a subset's first photos.
    """
    wanted = set(dataset.images if images is None else images)
    if dataset.photo_folder:
        if not dataset.photos:
            raise BadInput(
                f"{dataset.name}'s photos are not in {dataset.photo_folder}. "
                f"Import it again with {argument('images', 'FOLDER')}."
            )
        return {image: photo for image, photo in dataset.photos.items() if image in wanted}, {}
    if dataset.coco_subsets:
        paths, not_found = _download_photos(_urls_by_subset(dataset, wanted), cache)
        return hash_photos(paths), not_found
    raise MissingArtifact(
        f"Where {dataset.name}'s photos are is not known. Import it again with {argument('images', 'FOLDER')}, "
        f"or run {command('extract_features', 'FOLDER')}, or {command('import_features', 'FILE')}."
    )


def require_photos(dataset: Dataset, cache: Path, images: Collection[str] | None = None) -> dict[str, Photo]:
    """Return the photos that `available_photos` finds, in the order of `images`, and raise if any is missing."""
    images = dataset.images if images is None else images
    photos, not_found = available_photos(dataset, cache, images)
    skip_missing = argument("skip_missing", True)
    if not_found:
        raise NotFound(
            f"{next(iter(not_found.values()))} The server lacks {len(not_found):,} of {dataset.name}'s photos. "
            "Run the command again to fetch them, or leave their questions out: import the dataset again with "
            f"{argument('images', cache / 'downloads')} {skip_missing}"
        )
    if missing := [image for image in images if image not in photos]:
        raise BadInput(
            f"{dataset.photo_folder or 'COCO'} lacks {len(missing):,} of {dataset.name}'s photos, such as "
            f"{missing[0]}. Add them, or import the dataset again with {skip_missing}."
        )
    return {image: photos[image] for image in images}


def record_photo_paths(workspace: Workspace, photos: Mapping[str, Photo]) -> None:
    """Remember where extracted photos are, so that training can notice when they change.

    Paths belong in the cache and not in the artifact, since any copy of the same photos gives the same artifact.
    """
    if workspace.is_writable:
        with atomic_write(_record_path(workspace, digest_photos(photos))) as draft:
            draft.write_bytes(msgspec.json.encode(photos))


def recorded_photos(workspace: Workspace, digest: str) -> dict[str, Photo]:
    """Return today's content of the files that `record_photo_paths` remembered. A deleted file counts as unchanged.

    Args:
        workspace: Where they were extracted.
        digest: Their `digest_photos` at the time, which is the `photos` setting of the features.
    """
    try:
        photos = msgspec.json.decode(_record_path(workspace, digest).read_bytes(), type=dict[str, Photo])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
    paths = {image: Path(photo.path) for image, photo in photos.items()}
    existing = {image: path for image, path in paths.items() if path.is_file()}
    return photos | hash_photos(existing, known=photos.values())


def _record_path(workspace: Workspace, digest: str) -> Path:
    return workspace.cache / "photo-paths" / f"{digest}.json"


def downloaded_photo(image: str, cache: Path) -> Path | None:
    """Return a COCO image's photo in the download cache, or None if it is not there."""
    return next((cache / "downloads").glob(f"*/*{int(image):012}.jpg"), None)


def discard_downloads(paths: Iterable[Path], cache: Path) -> None:
    """Delete those of the photos that are in the download cache, so that a rerun fetches them again."""
    for path in paths:
        if path.is_relative_to(cache / "downloads"):
            path.unlink(missing_ok=True)


def coco_url(image: str, subset: str) -> str:
    """Return the URL of an image in a COCO subset such as "val2014"."""
    prefix = "" if subset.endswith("2017") else f"COCO_{subset}_"
    return f"{download_url('KBTOOLS_COCO_URL').rstrip('/')}/{subset}/{prefix}{int(image):012}.jpg"


def _urls_by_subset(dataset: Dataset, wanted: set[str]) -> dict[str, dict[str, str]]:
    urls: dict[str, dict[str, str]] = {}
    for split, subset in dataset.coco_subsets.items():
        for example in dataset.examples(split):
            if example.image in wanted:
                urls.setdefault(subset, {})[example.image] = coco_url(example.image, subset)
    return urls


def _download_photos(urls_by_subset: dict[str, dict[str, str]], cache: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """Download what is not cached yet. Return each photo's path, and the error for each that gave HTTP 404."""
    urls = {image: url for subset_urls in urls_by_subset.values() for image, url in subset_urls.items()}
    megabytes = len(urls) * TYPICAL_PHOTO_BYTES / 1e6
    log.info("Fetching %d COCO photos, about %.0f MB less what is cached", len(urls), megabytes)
    remedy = (
        f"Fetch the photos another way, then run {command('extract_features', 'FOLDER')}; "
        f"or run {command('import_features', 'FILE')}"
    )
    paths: dict[str, Path] = {}
    not_found: dict[str, str] = {}

    def fetch(image: str) -> None:
        try:
            paths[image] = download(urls[image], cache, remedy, quiet=True)
        except NotFound as error:
            not_found[image] = str(error).replace(remedy, "").strip()

    with ThreadPoolExecutor(CONNECTIONS) as pool, progress("Fetching photos", len(urls), " photos") as bar:

        def fetch_all(images: Iterable[str]) -> None:
            untried = [image for image in images if image not in paths and image not in not_found]
            for _ in pool.map(fetch, untried):
                bar.update()

        for subset, subset_urls in urls_by_subset.items():
            probed = list(subset_urls)[:PROBED_PHOTOS]
            fetch_all(probed)
            if not any(image in paths for image in probed):
                raise NotFound(
                    f"{not_found[probed[0]]} The server has none of the {len(probed)} {subset} photos tried. "
                    f"Check KBTOOLS_COCO_URL. {remedy}"
                )
        fetch_all(urls)
    not_found = dict(sorted(not_found.items()))
    if not_found:
        log.warning("The server lacks %d of the photos. %s", len(not_found), next(iter(not_found.values())))
    return paths, not_found
