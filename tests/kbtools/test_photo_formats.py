"""Photos as phones take them: HEIC and AVIF, turned by their metadata, and very large."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.photos import list_photos, photos_of
from kbtools.errors import BadInput
from kbtools.vision import photos
from kbtools.vision.photos import decode

register_heif_opener()  # for writing


def pixels(image):
    return np.asarray(image, float)


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_turned_upright_once(photo, format):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held upright
    expected = decode(photo(format="PNG"), "a").transpose(Image.Transpose.ROTATE_270)
    decoded = decode(photo(format=format, exif=exif.tobytes()), "a")
    assert decoded.size == expected.size
    assert np.abs(pixels(decoded) - pixels(expected)).mean() < 10


@pytest.mark.parametrize("format", ["HEIF", "AVIF"])
@pytest.mark.parametrize("share", [0.1, 0.95])
def test_a_cut_photo_is_refused_by_name(photo, format, share):
    content = photo(format=format)
    with pytest.raises(BadInput, match=r"IMG_1 is .*damaged"):
        decode(content[: int(share * len(content))], "IMG_1")


def test_a_folder_from_a_phone_is_imported_extracted_and_asked_about(cli, workspace, write, photo):
    write("photos/IMG_1.HEIC", photo(1, "HEIF"))
    folder = write("photos/IMG_2.avif", photo(2, "AVIF")).parent
    table = write("q.csv", "image,question,answers\nIMG_1.HEIC,What?,cat\nIMG_2,What?,dog\n")
    cli("import-dataset", "table", table, "--images", folder)
    assert len(Dataset.open(workspace).photos) == 2
    assert cli("extract-features")["failed"] == []
    assert cli("ask", folder / "IMG_1.HEIC", "What is this?")["answers"]


def test_a_converted_copy_beside_its_original_is_not_ambiguous(write):
    original, copy = write("IMG_1.HEIC", b""), write("IMG_1.jpg", b"")
    assert photos_of(["IMG_1"], list_photos(copy.parent)) == {"IMG_1": copy}
    assert photos_of(["IMG_1.HEIC"], list_photos(copy.parent)) == {"IMG_1.HEIC": original}


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_strips_join_into_the_whole_picture(photo, monkeypatch, mode):
    monkeypatch.setattr(photos, "MAX_SIDE", 50)
    monkeypatch.setattr(photos, "STRIP_ROWS", 7)
    content = photo(format="PNG", mode=mode, size=(400, 301))
    expected = Image.open(io.BytesIO(content)).convert("RGB").resize((50, 38))
    assert np.abs(pixels(decode(content, "a")) - pixels(expected)).mean() < 2


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's record of peak memory")
def test_a_huge_photo_is_held_in_memory_only_once(tmp_path):
    side = 6000
    Image.new("RGBA", (side, side), (9, 99, 199, 128)).save(tmp_path / "huge.png", compress_level=1)
    script = """
import re, sys
from pathlib import Path
from kbtools.vision.photos import decode
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
before = peak()
decode(Path(sys.argv[1]).read_bytes(), "huge.png")
print(peak() - before)
"""
    growth = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "huge.png"]))
    assert growth < 2 * 4 * side**2  # it was four copies
