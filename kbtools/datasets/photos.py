"""Find each image's photo in a folder, and hash its content."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kbtools.console.progress import progress
from kbtools.datasets.image_keys import coco_id, image_key
from kbtools.errors import BadInput
from kbtools.files.durable import sha256

PHONE_SUFFIXES = (".heic", ".heif", ".avif")
SUFFIXES = (".jpg", ".jpeg", ".png", *PHONE_SUFFIXES, ".webp", ".bmp", ".gif", ".tif", ".tiff")


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo's file and its SHA-256. `stamp` changes whenever the file is written."""

    path: str
    digest: str
    stamp: tuple[int, ...]


def list_photos(folder: Path) -> dict[str, Path]:
    """List the photos under a folder, by their relative paths. A missing folder has none."""
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def find_photos(folder: Path) -> dict[str, Path]:
    """List the photos under a folder, and refuse a folder that is missing or holds no photos."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name the folder that holds the photos.")
    if photos := list_photos(folder):
        return photos
    raise BadInput(f"{folder} holds no photos. Expected files that end in {', '.join(SUFFIXES)}.")


def photos_of(images: Collection[str], photos: Mapping[str, Path]) -> dict[str, Path]:
    """Match images to photos, leaving out those with no match or an ambiguous one.

    An image takes the photo with its key. Otherwise letter case and the suffix are ignored, and one path may
    lack the other's leading folders: "data/front/1.JPG" finds "front/1.jpg", but never "back/1.jpg".

    Args:
        images: The images' keys, or their names as a dataset spells them.
        photos: The result of `list_photos`.
    """
    by_key = {image_key(name): path for name, path in photos.items()}
    found = {image: by_key[key] for image in images if (key := image_key(image)) in by_key}
    if len(found) == len(images):
        return found
    matched_paths = set(found.values())
    other_images = [image for image in images if image not in found]
    # A phone's original often lies beside its converted copy, and must not make that ambiguous.
    converted = {path.with_suffix("") for path in photos.values() if path.suffix.lower() not in PHONE_SUFFIXES}
    originals = {
        path for path in photos.values() if path.suffix.lower() in PHONE_SUFFIXES and path.with_suffix("") in converted
    }
    other_photos = {key: path for key, path in by_key.items() if path not in matched_paths and path not in originals}
    return found | _match_loosely(other_images, other_photos)


def _match_loosely(images: Iterable[str], photos: Mapping[str, Path]) -> dict[str, Path]:
    """Match images to photos by the ends of their paths, where exactly one photo fits exactly one image."""
    by_whole_path: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    by_ending: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    for key, path in photos.items():
        endings = _endings(key)
        by_whole_path[endings[0]].append(path)
        for ending in endings:
            by_ending[ending].append(path)
    matches = {}
    for image in images:
        whole_path, *shorter_endings = _endings(image_key(image))
        # Best first: the same path, then a photo in more folders, then a photo in fewer.
        options = [by_whole_path[whole_path], by_ending[whole_path]]
        options += [by_whole_path[ending] for ending in shorter_endings]
        candidates = next(filter(None, options), [])
        if len(candidates) == 1:
            matches[image] = candidates[0]
    images_per_photo = Counter({image_key(image): path for image, path in matches.items()}.values())
    return {image: path for image, path in matches.items() if images_per_photo[path] == 1}


def _endings(key: str) -> list[tuple[str, ...]]:
    """Return ("a", "b", "1"), ("b", "1") and ("1",) for "A/b/1.jpg"."""
    *folders, name = key.casefold().split("/")
    stem = name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
    parts = (*folders, coco_id(stem) or stem)
    return [parts[start:] for start in range(len(parts))]


def hash_photos(paths: Mapping[str, Path], known: Iterable[Photo] = ()) -> dict[str, Photo]:
    """Hash each image's file. One of the `known` photos is read again only if it has been written since."""
    digests = {(photo.path, photo.stamp): photo.digest for photo in known}
    files = {image: (str(path), _stamp(path)) for image, path in paths.items()}
    unread = list({file for file in files.values() if file not in digests})
    if unread:
        with ThreadPoolExecutor(4) as pool, progress("Hashing photos", len(unread), " photos") as bar:
            new_digests = pool.map(sha256, [Path(path) for path, _ in unread])
            for file, digest in zip(unread, new_digests, strict=True):
                digests[file] = digest
                bar.update()
    return {image: Photo(path, digests[path, stamp], stamp) for image, (path, stamp) in files.items()}


def digest_photos(photos: Mapping[str, Photo]) -> str:
    """Return one SHA-256 for a set of images' keys and their photos' content."""
    digests = {image: photos[image].digest for image in sorted(photos)}
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    # `cp -p` and archives restore the modification time, but never the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
