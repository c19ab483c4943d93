"""Tokenise and stem English text."""

import re
import unicodedata
from functools import lru_cache

WORD = re.compile(r"[^\W_]+")

STOP_WORDS = frozenset(
    """a about above after again against all also am an and any are as at be because been before being
    below between both but by can could d did do does doing down during each few for from further had
    has have having he her here hers him his how i if in into is it its just ll m may me might more most
    must my no nor not now of off on once only or other our out over own re s same shall she should so
    some such t than that the their them then there these they this those through to too under until up
    ve very was we were what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)


def fold_case(text: str) -> str:
    """Normalise text for comparing without regard to letter case or Unicode composition."""
    return unicodedata.normalize("NFC", text).casefold()


def words(text: str) -> list[str]:
    """Split text into lower-case runs of letters and digits."""
    return WORD.findall(text.lower())


def content_words(text: str) -> list[str]:
    """Split text into lower-case words, without the stop words."""
    return [word for word in words(text) if word not in STOP_WORDS]


@lru_cache(maxsize=1 << 18)
def stem(word: str) -> str:
    """Return the Porter stem of a lower-case word."""
    import Stemmer  # the GPU benchmark runs without it

    # A stemmer must not be shared between threads, and is cheap beside this cache.
    return Stemmer.Stemmer("porter", 0).stemWord(word) or word


def stems(text: str) -> tuple[str, ...]:
    """Return the stem of each word of a text."""
    return tuple(map(stem, words(text)))


def stem_ngrams(text: str, max_length: int) -> set[tuple[str, ...]]:
    """Return every n-gram of a text's stems, for n up to `max_length`."""
    tokens = stems(text)
    lengths = range(1, max_length + 1)
    return {tokens[start : start + length] for start in range(len(tokens)) for length in lengths}
