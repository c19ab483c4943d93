"""Read bytes, lines or JSON from a file as it was published: plain, .gz, .bz2, or a .zip holding the one file."""

import codecs
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec
from isal import igzip, isal_zlib

from kbtools.console.progress import progress
from kbtools.errors import BadInput
from kbtools.runtime.resources import require_memory

Shape = TypeVar("Shape")

COMPRESSIONS = (".gz", ".bz2", ".zip")
MAX_LINE_BYTES = 16 << 20
MAX_JSON_BYTES = 2 << 30
LARGE_JSON_BYTES = 128 << 20  # from here on, the size and the free memory are checked before parsing
MAX_EXPANSION = 200  # text compresses about fivefold, and CLEVR's JSON twentyfold
EXPANSION_ALLOWANCE_BYTES = 64 << 20  # what any archive may unpack to, on top of that


def require_file(path: str | Path) -> Path:
    """Return a path as a `Path`, or raise `BadInput` if it is missing, empty or a folder."""
    path = Path(path)
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file.")
    if not path.exists():
        raise BadInput(f"{path} does not exist. Check the path.")
    if path.stat().st_size == 0:
        raise BadInput(f"{path} is empty. Download or export it again.")
    return path


def uncompressed_name(path: Path) -> str:
    """Return the lower-case file name without its compression suffix."""
    return (path.stem if path.suffix.lower() in COMPRESSIONS else path.name).lower()


@contextmanager
def open_bytes(path: Path, description: str | None = None) -> Iterator[IO[bytes]]:
    """Open a file for reading, and decompress it if its suffix says so.

    Args:
        path: The file.
        description: The label of a progress bar over the compressed bytes. Without one, no bar is shown.

    Raises:
        BadInput: If it is missing, empty, truncated or damaged, or expands past the limit.
    """
    try:
        with ExitStack() as stack:
            packed = stack.enter_context(require_file(path).open("rb"))
            bar = stack.enter_context(progress(description, path.stat().st_size, "B")) if description else None
            stream = stack.enter_context(_decompressing_reader(path, packed, bar.update if bar is not None else None))
            yield stream if stream is packed else cast("IO[bytes]", _BoundedReader(stream, path))
    except (EOFError, zlib.error, isal_zlib.error, zipfile.BadZipFile, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # the system's complaint (a full disk, say), not the decompressor's
        raise BadInput(f"{path} is truncated or damaged ({error}). Download it again.") from error


def max_unpacked_bytes(path: Path) -> int:
    """Return how much an archive may unpack to, which is far more than any real one of its size does."""
    return EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * path.stat().st_size


class _BoundedReader:
    """A reader that stops at `max_unpacked_bytes`."""

    def __init__(self, stream: Any, path: Path) -> None:
        self.stream = stream
        self.path = path
        self.bytes_left = max_unpacked_bytes(path)

    def read(self, size: int = -1) -> bytes:
        return self._count(self.stream.read(size))

    def readline(self, size: int) -> bytes:
        return self._count(self.stream.readline(size))

    def _count(self, content: bytes) -> bytes:
        self.bytes_left -= len(content)
        if self.bytes_left < 0:
            limit = f"the limit of {MAX_EXPANSION} times its size"
            raise BadInput(f"{self.path} unpacks to more than {limit}. If it is the right file, unpack it first.")
        return content


class _Bzip2Reader(io.RawIOBase):
    """Decompresses by indexed_bzip2, which is ten times as fast as the standard library, and fails as that does."""

    def __init__(self, path: Path, on_read: Callable[[int], object] | None) -> None:
        self.path = path
        self.on_read = on_read
        self.packed_bytes = 0
        self.file: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        from indexed_bzip2 import IndexedBzip2FileRaw

        try:
            self.file = self.file or IndexedBzip2FileRaw(str(self.path))
            size = self.file.readinto(buffer)
        except (RuntimeError, ValueError) as error:
            raise OSError(str(error)) from error
        if self.on_read:
            position = self.file.bz2reader.tell_compressed() // 8
            self.on_read(position - self.packed_bytes)
            self.packed_bytes = position
        return size

    def close(self) -> None:
        if self.file:
            self.file.close()
        super().close()


def _decompressing_reader(path: Path, packed: Any, on_read: Callable[[int], object] | None) -> IO[bytes]:
    """Wrap an open file by its suffix. If it is compressed, `on_read` is told how many of its bytes each read takes."""
    suffix = path.suffix.lower()
    if suffix == ".bz2":
        return io.BufferedReader(_Bzip2Reader(path, on_read), 1 << 16)
    if on_read and suffix in COMPRESSIONS:
        from tqdm.utils import CallbackIOWrapper

        packed = CallbackIOWrapper(on_read, packed, "read")
    match suffix:
        case ".gz":
            return igzip.IGzipFile(fileobj=packed, mode="rb")
        case ".zip":
            archive = zipfile.ZipFile(packed)
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
            if len(names) != 1:
                raise BadInput(f"{path} holds {len(names)} files. Unpack it and name the one to read.")
            return archive.open(names[0])
    return packed


def read_head(path: Path, size: int = 1024) -> bytes:
    """Return the first bytes that are not white space, which tell the formats of one input apart."""
    with open_bytes(path) as stream:
        return stream.read(size).removeprefix(codecs.BOM_UTF8).lstrip()


def read_lines(path: Path, description: str | None = None, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the text of each line of a UTF-8 file, with its line ending.

    `description` is as for `open_bytes`, and `errors` as for `bytes.decode`.
    """
    with open_bytes(path, description) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_LINE_BYTES:
                raise line_too_long(path, number)
            try:
                yield number, line.decode("utf-8-sig" if number == 1 else "utf-8", errors)
            except UnicodeDecodeError:
                raise BadInput(f"{path}, line {number}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_phrases(path: Path) -> list[str]:
    """Read a file that has one word or phrase on each line."""
    phrases = []
    for _, line in read_lines(path):
        phrases += [phrase.strip() for phrase in line.split("\r") if phrase.strip()]
    if not phrases:
        raise BadInput(f"{path} holds no words. Write one word or phrase on each line.")
    return phrases


def line_too_long(path: Path, number: int) -> BadInput:
    """Return the error for a line that is longer than `MAX_LINE_BYTES`."""
    limit = f"{MAX_LINE_BYTES >> 20} MB"
    return BadInput(f"{path}, line {number}: longer than the limit of {limit}. Check that this is the right file.")


def read_json(path: Path, shape: type[Shape], expected: str) -> Shape:
    """Parse and validate a JSON file.

    Args:
        path: The file.
        shape: The type to decode it as, for msgspec.
        expected: What it should hold, in words, for the message if it does not.
    """
    with open_bytes(path) as stream:
        content = stream.read(LARGE_JSON_BYTES)
        if len(content) == LARGE_JSON_BYTES:
            _require_room_for_json(path)
            content += stream.read()
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: {error}. Expected {expected}.") from None


def _require_room_for_json(path: Path) -> None:
    """Refuse a JSON file that is past the limit or would not fit in memory, measuring it without keeping it."""
    size = 0
    with open_bytes(path) as stream:
        while block := stream.read(1 << 20):
            size += len(block)
            if size > MAX_JSON_BYTES:
                raise BadInput(f"{path} is past the limit of {MAX_JSON_BYTES >> 30} GB for a JSON file. Split it.")
    require_memory(3 * size, f"Reading {path}", "Free some, or split the file")


def read_json_lines(
    path: Path, shape: type[Shape], expected: str, description: str | None = None
) -> Iterator[tuple[int, Shape]]:
    """Yield the number and the parsed value of each line of a JSON Lines file, as `read_json` parses a file."""
    decoder = msgspec.json.Decoder(shape, strict=False)
    for number, line in read_lines(path, description):
        if not line.isspace():
            try:
                yield number, decoder.decode(line)
            except msgspec.DecodeError as error:
                raise BadInput(f"{path}, line {number}: {error}. Each line must be {expected}.") from None
