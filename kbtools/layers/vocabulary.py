"""Words as ids. Needs no torch."""

from collections.abc import Iterable, Sequence

import numpy as np

PADDING = 0


class Vocabulary:
    """Gives each new word the next id, so no word is ever "unknown". Id 0 is padding."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self._ids = {word: number for number, word in enumerate(["", *words])}

    def __len__(self) -> int:
        return len(self._ids)

    def ids(self, words: Iterable[str]) -> list[int]:
        ids = self._ids
        return [ids.setdefault(word, len(ids)) for word in words]

    def get(self, word: str) -> int:
        """A word's id without adding it: the padding id if it is new."""
        return self._ids.get(word, PADDING)

    def padded(self, texts: Iterable[Sequence[str]], limit: int | None) -> np.ndarray:
        """[texts, longest] ids, each text cut to `limit` words."""
        return pad_rows([self.ids(text[:limit]) for text in texts])

    def words(self, start: int = 1) -> list[str]:
        """The words from an id onwards."""
        return list(self._ids)[start:]


def pad_rows(rows: Sequence[Sequence[float] | np.ndarray], dtype: type = np.int32, fill: int = PADDING) -> np.ndarray:
    """Ragged rows as one array, at least one column wide."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    padded = np.full((len(rows), lengths.max(initial=1)), fill, dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = [value for row in rows for value in row]
    return padded


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of many ranges end to end, and for each number which range it is from."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(sizes.sum()) + (starts - (np.cumsum(sizes) - sizes))[owners], owners
