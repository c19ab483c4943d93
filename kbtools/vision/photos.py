"""Finding and decoding photos."""

import io
import warnings
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kbtools.errors import BadInput
from kbtools.files.streams import require_file
from kbtools.records import image_key

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
# Never EPS and the like, which Pillow would hand to another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
MOST_PIXELS = 120_000_000
LARGEST_FILE = 512 << 20
LONGEST_SIDE = 1333  # no model here looks at more


def find_photos(folder: Path) -> dict[str, Path]:
    """The photos under a folder, by the key of their relative path."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name the folder that holds the photos.")
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file())
    if not paths:
        raise BadInput(f"{folder} holds no photos. Expected files that end in {', '.join(SUFFIXES)}.")
    return {image_key(path.relative_to(folder).as_posix()): path for path in paths}


def photos_of(images: Collection[str], photos: dict[str, Path]) -> dict[str, Path]:
    """The photo for each image that has one: by key, or else by a file name that only one of each has."""

    def by_name(keys: Collection[str]) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        for key in keys:
            path = PurePosixPath(key.casefold())
            name = path.stem if path.suffix in SUFFIXES else path.name
            names[name] = None if name in names else key
        return names

    found, files = {image: photos[image] for image in images if image in photos}, by_name(photos)
    for name, image in by_name(images).items():
        if image and image not in found and (key := files.get(name)):
            found[image] = photos[key]
    return found


def read_photo(path: str | Path) -> bytes:
    if require_file(path).stat().st_size > LARGEST_FILE:
        raise BadInput(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MB for a photo. Scale it down.")
    return Path(path).read_bytes()


def full_size(content: bytes) -> tuple[int, int]:
    """Of a photo that `decode` accepts, before it is scaled down."""
    with warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(content), formats=FORMATS).size


def decode(content: bytes, name: str) -> Image.Image:
    """An upright RGB image, whatever the file is called. Transparency is laid over white."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))  # a large JPEG is then decoded at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # convert() would clip it to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    except Image.DecompressionBombError:
        raise BadInput(f"{name} has more than {MOST_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise BadInput(f"{name} is not a photo. Save it as one of: {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise BadInput(f"{name} is damaged ({error}). Replace it with a whole copy.") from None
    return image
