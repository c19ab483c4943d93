"""GloVe, Numberbatch and word2vec files, through gensim."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kbtools.conceptnet.terms import to_term
from kbtools.errors import BadInput
from kbtools.files.durable import replacing
from kbtools.files.streams import plain_name, read_lines
from kbtools.text import content_words

_REMEDY = "Expected GloVe or word2vec text (a word, then its numbers), or word2vec binary named .bin."


def check_word_vectors(path: Path) -> None:
    """Fail now if the file does not even begin like word vectors."""
    if not _is_binary(path):
        next(_text_rows(path))


def read_word_vectors(path: Path, wanted: Collection[str] | None = None, language: str = "en") -> dict[str, np.ndarray]:
    """The vectors of the wanted terms, or of all. Of several spellings of one term, the file's first is used."""
    from gensim.models import KeyedVectors

    with tempfile.TemporaryDirectory() as scratch:
        if _is_binary(path):
            source = path
        else:
            # gensim stops at blank lines, duplicates and tokens with spaces, and keeps every row in memory.
            source, seen = Path(scratch) / "wanted.txt", set()
            with source.open("w", encoding="utf-8", newline="\n") as file:
                for word, numbers in _text_rows(path):
                    if (term := to_term(word, language)) and (wanted is None or term in wanted) and term not in seen:
                        seen.add(term)
                        file.write(f"{term} {numbers}\n")
            if not seen:
                return {}
        try:
            binary = _is_binary(path)
            vectors = KeyedVectors.load_word2vec_format(str(source), binary=binary, no_header=not binary)
        except (ValueError, EOFError) as error:
            raise BadInput(f"{path}: {error}. {_REMEDY}") from None
    if not np.isfinite(vectors.vectors).all():
        raise BadInput(f"{path} holds values that are not finite numbers. Delete those lines.")
    terms = {to_term(word, language): word for word in reversed(vectors.index_to_key) if word}
    return {term: vectors[word] for term, word in terms.items() if wanted is None or term in wanted}


def phrase_vectors(path: Path, terms: Sequence[str], language: str = "en") -> tuple[np.ndarray, np.ndarray]:
    """Which terms the file covers, and a vector for each: its own, or else the mean of its words'."""
    phrases = [term if term.startswith("/c/") else term.partition("/")[0] for term in terms]
    parts = [[] if phrase.startswith("/c/") else content_words(phrase) for phrase in phrases]
    known = read_word_vectors(path, {*phrases, *(word for each in parts for word in each)}, language)
    if not known:
        raise BadInput(f"{path} has a vector for none of the words needed. Check its language.")
    rows, vectors = [], []
    for row, (phrase, words) in enumerate(zip(phrases, parts, strict=True)):
        found = [known[phrase]] if phrase in known else [known[word] for word in words if word in known]
        if found:
            rows.append(row)
            vectors.append(sum(found[1:], found[0]) / len(found))
    return np.array(rows), np.array(vectors, np.float32)


def write_word2vec(path: Path, terms: list[str], vectors: np.ndarray) -> None:
    from gensim.models import KeyedVectors

    keyed: Any = KeyedVectors(vectors.shape[1])
    keyed.index_to_key, keyed.key_to_index = terms, {term: row for row, term in enumerate(terms)}
    keyed.vectors = vectors.astype(np.float32) if _is_binary(path) else vectors
    with replacing(path) as draft:
        keyed.save_word2vec_format(str(draft), binary=_is_binary(path))


def _is_binary(path: Path) -> bool:
    return plain_name(path).endswith(".bin")


def _text_rows(path: Path) -> Iterator[tuple[str, str]]:
    dim, promised, rows = 0, None, 0
    for number, line in read_lines(path, "Reading word vectors"):
        line = line.replace("\t", " ").rstrip(" \r\n")
        if not line:
            continue
        if not dim:
            first, *rest = line.split(" ")
            if len(rest) == 1 and first.isdecimal() and rest[0].isdecimal():
                promised, dim = int(first), int(rest[0])
                continue
            dim = len(rest)
        # From the right, since some GloVe tokens hold spaces.
        spaces = line.count(" ")
        *word, numbers = line.split(" ", max(0, spaces - dim) + 1)
        if spaces < max(dim, 2) or not _is_number(line.rpartition(" ")[2]) or _is_number(" ".join(word[1:2])):
            raise BadInput(f"{path}, line {number}: not a word and {dim} numbers. {_REMEDY}")
        rows += 1
        yield " ".join(word), numbers
    if not rows or rows < (promised or 0):
        raise BadInput(f"{path} ends after {rows:,} vectors, short of its header's count. Download it again.")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
