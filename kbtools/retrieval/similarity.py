"""How near words are to a query, by the graph's vectors."""

from pathlib import Path

import numpy as np

from indexes.vectors import l2_normalize
from kbtools.embeddings.tables import open_table
from kbtools.files.arrays import mmap_array
from kbtools.retrieval.query_terms import QueryTerms
from kbtools.retrieval.word_index import find_sorted

CENTER_ROWS = 2000


class WordVectors:
    """Gives a word the vector of the concept that it names.

    Args:
        word_concepts: The fact index's table of word ids and their concepts.
        concept_vectors: The embeddings' own vectors. The ranking's weights were fitted to these, without the text's.
    """

    def __init__(self, word_concepts: Path, concept_vectors: Path) -> None:
        self.words, self.concepts = mmap_array(word_concepts)
        self.vectors = open_table(concept_vectors)
        self.center = self.vectors[:CENTER_ROWS].mean(0, dtype=np.float32)

    def lookup(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the words [V] that are concepts, and those words' centred unit vectors."""
        found, positions = find_sorted(self.words, words)
        vectors = self.vectors[self.concepts[positions]] - self.center
        vectors /= np.sqrt(np.einsum("vd,vd->v", vectors, vectors))[:, None] + 1e-9
        return found, vectors


class QuerySimilarity:
    """Cosines between words and a query's question, labels and focus. Without vectors, all are zero."""

    def __init__(self, vectors: WordVectors | None, terms: QueryTerms, idf: np.ndarray) -> None:
        self.vectors = vectors
        if vectors is not None:
            found, query_vectors = vectors.lookup(terms.words)
            weights = np.stack([terms.question_weights * idf, terms.label_weights * idf])
            _, class_vectors = vectors.lookup(terms.answer_classes)
            self.targets = l2_normalize(np.vstack([weights[:, found] @ query_vectors, class_vectors.sum(0)]))  # [3, D]

    def __call__(self, words: np.ndarray) -> np.ndarray:
        """Return the cosines [3, V] of words [V] with the question, the labels and the focus."""
        cosines = np.zeros((3, len(words)), np.float32)
        if self.vectors is not None:
            distinct, inverse = np.unique(words, return_inverse=True)
            found, vectors = self.vectors.lookup(distinct)
            cosines[:, np.flatnonzero(found)] = self.targets @ vectors.T
            cosines = cosines[:, inverse]
        return cosines
