"""Read and decode photos."""

import base64
import io
import math
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from kbtools.errors import BadInput
from kbtools.files.streams import require_file

# Never EPS and the like, which Pillow would hand to another program. HEIF is the format of .heic files.
FORMATS = ("JPEG", "PNG", "AVIF", "HEIF", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 << 20
MAX_SIDE = 1333  # no model here looks at more
STRIP_ROWS = 128  # of the reduced image


def content_and_name(photo: str | Path | bytes) -> tuple[bytes, str]:
    """Return the bytes of a photo that is given as a path or as bytes, and what to call it in a message."""
    if isinstance(photo, bytes):
        return photo, "The file"
    return read_photo(photo), str(photo)


def read_photo(path: str | Path) -> bytes:
    """Read a photo's file, refusing one that is too large."""
    if require_file(path).stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB for a photo. Scale it down.")
    return Path(path).read_bytes()


def full_size(content: bytes) -> tuple[int, int]:
    """Return the width and height of a photo that `decode` accepts, before it is scaled down. They may be swapped."""
    return _open(content).size


def decode(content: bytes, name: str) -> Image.Image:
    """Decode a photo into an upright RGB image of at most `MAX_SIDE` pixels a side. Transparency becomes white.

    Args:
        content: The file's bytes, which alone decide its format.
        name: What to call it in an error.
    """
    try:
        image = _open(content)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft("RGB", (MAX_SIDE, MAX_SIDE))  # a large JPEG is then decoded at a fraction of its size
        image.load()
        upright = _reduce_to_rgb(image)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        upright.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(upright, in_place=True)
        upright.thumbnail((MAX_SIDE, MAX_SIDE))
    except Image.DecompressionBombError:
        raise BadInput(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        formats = ", ".join(FORMATS).replace("HEIF", "HEIC")
        raise BadInput(f"{name} is not a photo, or is damaged. Save it as one of: {formats}.") from None
    except RuntimeError as error:  # from the HEIF and AVIF decoders, of which AVIF's fails on 48 megapixels
        raise BadInput(f"{name} is damaged, or too large for its decoder ({error}). Save it as JPEG.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadInput(f"{name} is damaged ({str(error).strip()}). Replace it with a whole copy.") from None
    return upright


def data_url(image: Image.Image, quality: int) -> str:
    """Return an RGB image as a JPEG in a `data:` URL, for a web page."""
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def _open(content: bytes) -> Image.Image:
    """Read a photo's header."""
    from pillow_heif import register_heif_opener

    register_heif_opener()
    with warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(content), formats=FORMATS)


def _reduce_to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to RGB, and shrink it by a whole factor to no less than twice `MAX_SIDE`.

    It goes strip by strip, because each conversion of a whole 100-megapixel image would take another 400 MB.
    """
    factor = max(1, max(image.size) // (2 * MAX_SIDE))
    reduced = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    rows = STRIP_ROWS * factor
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(_to_rgb(strip).reduce(factor), (0, top // factor))
    return reduced


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # convert() would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
