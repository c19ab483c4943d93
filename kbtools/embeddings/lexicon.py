"""Initial vectors for a model's vocabulary, from graph embeddings and word vectors."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from indexes.vectors import l2_normalize
from kbtools.conceptnet.lookups import Concept
from kbtools.embeddings.space import ConceptSpace
from kbtools.embeddings.stored_words import StoredWords
from kbtools.embeddings.word_links import WordLink, link_words
from kbtools.workspace.artifact import Artifact


class Coverage(TypedDict, total=False):
    """How many of some words a `Lexicon` found. Each key is there only if its source is.

    `linked` (to the graph) and `in_word_vectors` are percentages. The others are counts.
    """

    words: int
    linked: float
    exact: int
    inflection: int
    compound: int
    unknown: int
    in_word_vectors: float


class Lexicon:
    """A source of unit vectors for any words: graph embeddings, word vectors, the two concatenated, or random ones.

    A word's vector depends only on the word, so one first met in a user's question gets the vector
    that it would have had in training.

    Args:
        embeddings: Graph embeddings, or None.
        width: The width of the random vectors that are used when there is neither source.
        seed: Seeds the random vectors and the shuffle.
        word_vectors: Imported word vectors, or None.
        shuffled: Permute the graph's vectors among its concepts, as a control.
    """

    def __init__(
        self,
        embeddings: Artifact | None,
        width: int,
        seed: int = 0,
        word_vectors: Artifact | None = None,
        shuffled: bool = False,
    ) -> None:
        self.space = ConceptSpace(embeddings) if embeddings else None
        self.word_vectors = StoredWords(word_vectors) if word_vectors else None
        self.width = sum(source.vectors.shape[1] for source in (self.space, self.word_vectors) if source) or width
        self.seed = seed
        self.permutation = None
        if self.space and shuffled:
            self.permutation = np.random.default_rng(seed).permutation(len(self.space.vectors))

    def vectors(self, words: Sequence[str]) -> tuple[np.ndarray, Coverage]:
        """Return unit vectors [words, width], and how many of the words each source had."""
        parts = []
        coverage: Coverage = {}
        if self.space:
            links = link_words(self.space.graph, words)
            found = {word: self._weighted_sum(self.space, link.concepts) for word, link in links.items()}
            parts.append(self._stack_or_random(words, found, self.space.vectors.shape[1]))
            coverage = _graph_coverage(words, links)
        if self.word_vectors:
            rows = self.word_vectors.rows
            found = {word: self.word_vectors.vectors[rows[word]] for word in words if word in rows}
            parts.append(self._stack_or_random(words, found, self.word_vectors.vectors.shape[1]))
            coverage["in_word_vectors"] = _percentage(len(found), len(words))
        if not parts:
            return self._stack_or_random(words, {}, self.width), coverage
        return l2_normalize(np.concatenate(parts, axis=1)), coverage

    def _weighted_sum(self, space: ConceptSpace, concepts: list[Concept]) -> np.ndarray:
        ids = [concept.id for concept in concepts]
        rows = ids if self.permutation is None else self.permutation[ids]
        # A well-connected concept has the better vector: "dog" says more of dogs than "dogs" does.
        weights = np.sqrt([concept.degree for concept in concepts])
        return weights @ l2_normalize(space.vectors[rows])

    def _stack_or_random(self, words: Sequence[str], found: dict[str, np.ndarray], width: int) -> np.ndarray:
        """Stack the words' unit vectors. A word that was not found gets a random one, seeded by its spelling."""
        vectors = np.empty((len(words), width), np.float32)
        for row, word in enumerate(words):
            if word in found:
                vectors[row] = found[word]
            else:
                vectors[row] = np.random.default_rng([self.seed, zlib.crc32(word.encode())]).normal(size=width)
        return l2_normalize(vectors)


def _graph_coverage(words: Sequence[str], links: dict[str, WordLink]) -> Coverage:
    methods = Counter(links[word].method if word in links else "unknown" for word in words)
    return Coverage(
        words=len(words),
        linked=_percentage(len(links), len(words)),
        exact=methods["exact"],
        inflection=methods["inflection"],
        compound=methods["compound"],
        unknown=methods["unknown"],
    )


def _percentage(count: int, total: int) -> float:
    return round(100 * count / max(1, total), 2)
