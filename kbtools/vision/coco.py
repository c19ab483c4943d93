"""Fetch the COCO photos that a dataset uses, and no others."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kbtools.datasets.dataset import Dataset
from kbtools.errors import NotFound
from kbtools.files.download import address, download
from kbtools.progress import log, progress

CONNECTIONS = 8
TYPICAL_BYTES = 165_000
_REMEDY = "Fetch the photos another way, then run kbtools extract-features FOLDER; or run kbtools import-features FILE"


def photo_url(image: str, subset: str) -> str:
    prefix = "" if subset.endswith("2017") else f"COCO_{subset}_"
    return f"{address('KBTOOLS_COCO_URL').rstrip('/')}/{subset}/{prefix}{int(image):012}.jpg"


def fetch_photos(dataset: Dataset, cache: Path) -> dict[str, Path]:
    """A photo that the server does not have is left out. Any other failure stops the fetch, which resumes."""
    urls = {
        example.image: photo_url(example.image, subset)
        for split, subset in dataset.coco_subsets.items()
        for example in dataset.examples(split)
    }
    log.info("Fetching %d COCO photos, about %.0f MB less what is cached", len(urls), len(urls) * TYPICAL_BYTES / 1e6)

    def fetch(url: str) -> Path | None:
        try:
            return download(url, cache, _REMEDY, quiet=True)
        except NotFound:
            return None

    found: dict[str, Path] = {}
    with ThreadPoolExecutor(CONNECTIONS) as pool, progress("Fetching photos", len(urls), " photos") as bar:
        for image, path in zip(urls, pool.map(fetch, urls.values()), strict=True):
            found |= {image: path} if path else {}
            bar.update()
    return found
