"""Read the ConceptNet assertions dump.

Nine lines in ten are in other languages, so no line becomes a Python object: numpy finds the
separators in a block and tests the language prefixes in place, and Arrow copies out the fields of the
lines that pass. One thread inflates the next block meanwhile.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kbtools.conceptnet.assertions import SCHEMA, Assertions
from kbtools.console.messages import argument
from kbtools.errors import BadInput
from kbtools.files.streams import MAX_LINE_BYTES, line_too_long, open_bytes

BLOCK_BYTES = 4 << 20
TAB = ord("\t")
NEWLINE = ord("\n")
# A line's fields are the edge's URI, then these four. DETAILS is JSON.
FIELDS = 5
RELATION, START, END, DETAILS = range(1, FIELDS)


class _Details(msgspec.Struct, rename="camel", gc=False):
    weight: float = 1.0
    dataset: str = ""
    license: str = ""
    sources: msgspec.Raw = msgspec.Raw(b"[]")
    surface_text: str | None = None


_decode_details = msgspec.json.Decoder(_Details).decode


class _MalformedBlock(Exception):
    """A block has a blank or malformed line. The slow path, `_check_lines`, then finds which."""


def read_dump(path: Path, languages: Sequence[str], keep_senses: bool, into: Assertions) -> None:
    """Read the edges of an assertions dump.

    Args:
        path: The dump, compressed or not.
        languages: Keep the edges that have one of these language codes at both ends.
        keep_senses: Keep the sense in each term, as in `cat/n`.
        into: Receives the edges, and the counts of the lines that were dropped.
    """
    lines_before = 0
    with open_bytes(path, "Reading the dump") as stream, ThreadPoolExecutor(1) as decompressor:
        blocks = _read_blocks(stream)
        next_block = decompressor.submit(next, blocks, b"")
        while block := next_block.result():
            if len(block) > BLOCK_BYTES + MAX_LINE_BYTES:
                raise line_too_long(path, lines_before + block.count(b"\n") + 1)
            next_block = decompressor.submit(next, blocks, b"")
            try:
                lines_before += _parse_block(block, languages, keep_senses, into)
            except _MalformedBlock:
                lines = block.split(b"\n")[:-1]
                _check_lines(path, lines, lines_before + 1, read_error=next_block.exception())
                without_blank_lines = b"".join(line + b"\n" for line in lines if line.strip())
                if without_blank_lines:
                    _parse_block(without_blank_lines, languages, keep_senses, into)
                lines_before += len(lines)


def _read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of whole lines. One that ends in an overlong line is left for the caller to refuse."""
    while block := stream.read(BLOCK_BYTES):
        block += stream.readline(MAX_LINE_BYTES + 1)
        is_overlong = len(block) > BLOCK_BYTES + MAX_LINE_BYTES
        yield block if block.endswith(b"\n") or is_overlong else block + b"\n"


def _parse_block(block: bytes, languages: Sequence[str], keep_senses: bool, into: Assertions) -> int:
    """Add a block's edges to `into`, and return its number of lines."""
    content = np.frombuffer(block, np.uint8)
    separators = np.flatnonzero(content <= NEWLINE)
    lines = len(separators) // FIELDS
    if content.take(separators).tobytes() != b"\t\t\t\t\n" * lines:
        raise _MalformedBlock
    field_ends = separators.reshape(lines, FIELDS)  # a field begins one byte after the previous one's end
    if not _PrefixMatcher(block, field_ends[:, RELATION - 1] + 1).startswith(b"/r/").all():
        raise _MalformedBlock
    start = _PrefixMatcher(block, field_ends[:, START - 1] + 1)
    end = _PrefixMatcher(block, field_ends[:, END - 1] + 1)
    prefixes = [f"/c/{language}/".encode() for language in languages]
    kept = np.flatnonzero(start.startswith(*prefixes) & end.startswith(*prefixes))
    if len(kept):
        fields = _Fields(block, field_ends[kept])
        try:
            into.batches.append(_to_record_batch(fields, languages[0], keep_senses, into))
        except (pa.ArrowInvalid, msgspec.DecodeError, UnicodeDecodeError):
            raise _MalformedBlock from None
    between_concepts = int(np.count_nonzero(start.startswith(b"/c/") & end.startswith(b"/c/")))
    into.dropped["external_link"] += lines - between_concepts
    into.dropped["language"] += between_concepts - len(kept)
    return lines


class _PrefixMatcher:
    """A vectorised `startswith` at many positions of a block, which compares eight bytes at a time."""

    def __init__(self, block: bytes, positions: np.ndarray) -> None:
        if positions[-1] + 32 > len(block):
            block += bytes(32)  # the longest prefix must not read past the end
        # Overlapping 64-bit words, one at every byte.
        self.words = np.ndarray(len(block) - 7, "<u8", block, strides=(1,))
        self.positions = positions
        self.first_words = self.words[positions]

    def startswith(self, *prefixes: bytes) -> np.ndarray:
        """Return a mask of the positions at which any of the prefixes stands."""
        matches_any = np.zeros(len(self.positions), bool)
        for prefix in prefixes:
            matches = np.True_
            for offset in range(0, len(prefix), 8):
                piece = prefix[offset : offset + 8]
                words = self.words[self.positions + offset] if offset else self.first_words
                byte_mask = (1 << 8 * len(piece)) - 1
                matches = matches & (words & byte_mask == int.from_bytes(piece, "little"))
            matches_any |= matches
        return matches_any


class _Fields:
    """The fields of some lines of a block, as Arrow columns."""

    def __init__(self, block: bytes, field_ends: np.ndarray) -> None:
        self.buffer = pa.py_buffer(block)
        self.field_ends = field_ends.astype(np.int32)  # [lines, FIELDS]

    def column(self, field: int) -> pa.Array:
        """Copy one field out of every line."""
        # Seen as strings, the block alternates between this field and everything up to the next one.
        offsets = self.field_ends[:, field - 1 : field + 1] + np.array([1, 0], np.int32)
        pieces = pa.StringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), self.buffer)
        return pieces.take(np.arange(0, offsets.size, 2))


def _to_record_batch(fields: _Fields, language: str, keep_senses: bool, into: Assertions) -> pa.RecordBatch:
    relations = fields.column(RELATION).dictionary_encode()
    names = [name.removeprefix("/r/").rstrip("/") for name in relations.dictionary.to_pylist()]
    # Most lines repeat the same JSON, so only the distinct values are decoded.
    details = fields.column(DETAILS).dictionary_encode()
    distinct_details = [_decode_details(text) for text in details.dictionary.to_pylist()]
    origins = [into.origin_id(detail.dataset, detail.license, bytes(detail.sources)) for detail in distinct_details]
    columns = [
        _uris_to_terms(fields.column(START), language, keep_senses),
        pa.DictionaryArray.from_arrays(relations.indices, names),
        _uris_to_terms(fields.column(END), language, keep_senses),
        pa.array([detail.weight for detail in distinct_details], pa.float64()).take(details.indices),
        pa.array(origins, pa.int32()).take(details.indices),
        pa.array([detail.surface_text for detail in distinct_details], pa.string()).take(details.indices),
    ]
    return pa.record_batch(columns, schema=SCHEMA)


def _uris_to_terms(uris: pa.Array, language: str, keep_senses: bool) -> pa.Array:
    uris.validate(full=True)
    parts = pc.split_pattern(uris, "/", max_splits=3 if keep_senses else 4)  # "", c, language, term, sense
    languages = pc.list_element(parts, 2)
    terms = pc.list_element(parts, 3)
    if pc.min(pc.binary_length(terms)).as_py() == 0:
        raise _MalformedBlock
    is_first_language = pc.equal(languages, language)
    if pc.all(is_first_language).as_py():
        return terms
    return pc.if_else(is_first_language, terms, pc.binary_join_element_wise("/c", languages, terms, "/"))


def _check_lines(path: Path, lines: list[bytes], first_number: int, read_error: BaseException | None) -> None:
    """Raise the error for the first malformed line, if any. A truncated file is reported before its last line."""
    if read_error:
        raise read_error
    for number, line in enumerate(lines, first_number):
        problem = _find_problem(line) if line.strip() else None
        if problem:
            remedy = "Fix or delete that line, or download the dump again."
            if number == 1:
                remedy = (
                    "This is no ConceptNet assertions dump. "
                    f"For a table of your own triples, use {argument('triples')}."
                )
            raise BadInput(f"{path}, line {number}: {problem}. {remedy}")


def _find_problem(line: bytes) -> str | None:
    """Say what is wrong with a line, or return None."""
    try:
        fields = line.decode().split("\t")
        if len(fields) != FIELDS:
            return f"{len(fields)} tab-separated fields instead of {FIELDS}"
        if min(line) < TAB:
            return "a control character"
        if not fields[RELATION].startswith("/r/"):
            return "the second field is not a relation such as /r/IsA"
        if any(uri.startswith("/c/") and not _term_of(uri) for uri in fields[START:DETAILS]):
            return "a concept has no term"
        _decode_details(fields[DETAILS])
    except UnicodeDecodeError:
        return "this is not UTF-8 text"
    except msgspec.DecodeError as error:
        return f"bad JSON in the last field ({error})"
    return None


def _term_of(uri: str) -> str:
    parts = uri.split("/")  # "", c, language, term
    return parts[3] if len(parts) > 3 else ""
