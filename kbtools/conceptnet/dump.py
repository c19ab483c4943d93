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
from kbtools.errors import BadInput
from kbtools.files.streams import MAX_LINE_BYTES, line_too_long, open_bytes

BLOCK_BYTES = 4 << 20
TAB, NEWLINE = 9, 10
FIELDS = 5
RELATION, START, END, DETAILS = 1, 2, 3, 4


class _Details(msgspec.Struct, rename="camel", gc=False):
    weight: float = 1.0
    dataset: str = ""
    license: str = ""
    sources: msgspec.Raw = msgspec.Raw(b"[]")
    surface_text: str | None = None


_decode_details = msgspec.json.Decoder(_Details).decode


class _Malformed(Exception):
    """Some line of a block is wrong. The block is then searched to say which."""


def read_dump(path: Path, languages: Sequence[str], keep_senses: bool, into: Assertions) -> None:
    """Add the lines that have one of `languages` at both ends, and count the others."""
    lines_before = 0
    with open_bytes(path, "Reading the dump") as stream, ThreadPoolExecutor(1) as inflater:
        blocks = _whole_lines(stream)
        upcoming = inflater.submit(next, blocks, b"")
        while block := upcoming.result():
            if len(block) > BLOCK_BYTES + MAX_LINE_BYTES:
                raise line_too_long(path, lines_before + block.count(b"\n") + 1)
            upcoming = inflater.submit(next, blocks, b"")
            try:
                lines_before += _read_block(block, languages, keep_senses, into)
            except _Malformed:
                lines = block.split(b"\n")[:-1]
                _check_lines(path, lines, lines_before + 1, stream_is_cut=upcoming.exception())
                if filled := b"".join(line + b"\n" for line in lines if line.strip()):
                    _read_block(filled, languages, keep_senses, into)
                lines_before += len(lines)


def _whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(BLOCK_BYTES):
        block += stream.readline(MAX_LINE_BYTES + 1)
        yield block if block.endswith(b"\n") or len(block) > BLOCK_BYTES + MAX_LINE_BYTES else block + b"\n"


def _read_block(block: bytes, languages: Sequence[str], keep_senses: bool, into: Assertions) -> int:
    content = np.frombuffer(block, np.uint8)
    separators = np.flatnonzero(content <= NEWLINE)
    lines = len(separators) // FIELDS
    if content.take(separators).tobytes() != b"\t\t\t\t\n" * lines:
        raise _Malformed
    relations, starts, ends = (separators[field - 1 :: FIELDS] + 1 for field in (RELATION, START, END))
    if not _Prefixes(block, relations).are(b"/r/").all():
        raise _Malformed
    start, end = _Prefixes(block, starts), _Prefixes(block, ends)
    prefixes = [f"/c/{language}/".encode() for language in languages]
    kept = np.flatnonzero(start.are(*prefixes) & end.are(*prefixes))
    if len(kept):
        fields = _Fields(block, separators.reshape(-1, FIELDS)[kept])
        try:
            into.batches.append(_parse(fields, languages[0], keep_senses, into))
        except (pa.ArrowInvalid, msgspec.DecodeError, UnicodeDecodeError):
            raise _Malformed from None
    between_concepts = int(np.count_nonzero(start.are(b"/c/") & end.are(b"/c/")))
    into.dropped["external_link"] += lines - between_concepts
    into.dropped["language"] += between_concepts - len(kept)
    return lines


class _Prefixes:
    """Compares the text at many positions with a prefix, eight bytes at a time."""

    def __init__(self, block: bytes, positions: np.ndarray) -> None:
        block = block if positions[-1] + 32 <= len(block) else block + bytes(32)
        self.words = np.ndarray(len(block) - 7, "<u8", block, strides=(1,))
        self.positions = positions
        self.first = self.words[positions]

    def are(self, *prefixes: bytes) -> np.ndarray:
        found = np.zeros(len(self.positions), bool)
        for prefix in prefixes:
            same = np.True_
            for at in range(0, len(prefix), 8):
                piece = prefix[at : at + 8]
                words = self.words[self.positions + at] if at else self.first
                same = same & (words & ((1 << 8 * len(piece)) - 1) == int.from_bytes(piece, "little"))
            found |= same
        return found


class _Fields:
    def __init__(self, block: bytes, separators: np.ndarray) -> None:
        self.buffer = pa.py_buffer(block)
        self.separators = separators.astype(np.int32)  # [lines, FIELDS]

    def column(self, field: int) -> pa.Array:
        # Seen as strings, the block alternates between this field and everything up to the next one.
        offsets = self.separators[:, field - 1 : field + 1] + np.array([1, 0], np.int32)
        pieces = pa.StringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), self.buffer)
        return pieces.take(np.arange(0, offsets.size, 2))


def _parse(fields: _Fields, language: str, keep_senses: bool, into: Assertions) -> pa.RecordBatch:
    relations = fields.column(RELATION).dictionary_encode()
    names = [name.removeprefix("/r/").rstrip("/") for name in relations.dictionary.to_pylist()]
    # Most lines repeat the same JSON, so only the distinct values are decoded.
    details = fields.column(DETAILS).dictionary_encode()
    distinct = [_decode_details(text) for text in details.dictionary.to_pylist()]
    origins = [into.origin(each.dataset, each.license, bytes(each.sources)) for each in distinct]
    columns = [
        _terms(fields.column(START), language, keep_senses),
        pa.DictionaryArray.from_arrays(relations.indices, names),
        _terms(fields.column(END), language, keep_senses),
        pa.array([each.weight for each in distinct], pa.float64()).take(details.indices),
        pa.array(origins, pa.int32()).take(details.indices),
        pa.array([each.surface_text for each in distinct], pa.string()).take(details.indices),
    ]
    return pa.record_batch(columns, schema=SCHEMA)


def _terms(uris: pa.Array, language: str, keep_senses: bool) -> pa.Array:
    uris.validate(full=True)
    parts = pc.split_pattern(uris, "/", max_splits=3 if keep_senses else 4)  # "", c, language, term, sense
    terms, languages = pc.list_element(parts, 3), pc.list_element(parts, 2)
    if pc.min(pc.binary_length(terms)).as_py() == 0:
        raise _Malformed
    native = pc.equal(languages, language)
    if pc.all(native).as_py():
        return terms
    return pc.if_else(native, terms, pc.binary_join_element_wise("/c", languages, terms, "/"))


def _check_lines(path: Path, lines: list[bytes], first: int, stream_is_cut: BaseException | None) -> None:
    if stream_is_cut:
        raise stream_is_cut
    for number, line in enumerate(lines, first):
        if problem := line.strip() and _problem(line):
            remedy = "Fix or delete that line, or download the dump again."
            if number == 1:
                remedy = "This is no ConceptNet assertions dump. For a table of your own triples, use --triples."
            raise BadInput(f"{path}, line {number}: {problem}. {remedy}")


def _problem(line: bytes) -> str | None:
    try:
        fields = line.decode().split("\t")
        if len(fields) != FIELDS:
            return f"{len(fields)} tab-separated fields instead of {FIELDS}"
        if min(line) < TAB:
            return "a control character"
        if not fields[RELATION].startswith("/r/"):
            return "the second field is not a relation such as /r/IsA"
        if any(uri.startswith("/c/") and not [*uri.split("/"), ""][3] for uri in fields[START:DETAILS]):
            return "a concept has no term"
        _decode_details(fields[DETAILS])
    except UnicodeDecodeError:
        return "this is not UTF-8 text"
    except msgspec.DecodeError as error:
        return f"bad JSON in the last field ({error})"
    return None
