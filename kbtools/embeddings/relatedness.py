"""The vectors that similarity and relatedness use: the graph's embeddings joined with a text encoder's.

Each kind is smoothed over the graph, and the two are concatenated and reduced by PCA. The constants here and in
`smoothing.py` were chosen on MEN (Bruni et al. 2014).
"""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from indexes.vectors import l2_normalize
from kbtools.conceptnet.graph import Graph
from kbtools.console.progress import progress
from kbtools.embeddings.neighbours import INDEXED_VECTORS
from kbtools.embeddings.smoothing import Smoother, centre_of
from kbtools.embeddings.tables import Table
from kbtools.embeddings.text_vectors import load_encoder
from kbtools.embeddings.word_links import link_phrases
from kbtools.files.arrays import mmap_array, write_array, write_rows
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact

TEXT_CENTRE = "text_centre.npy"
TEXT_PROJECTION = "text_projection.npy"
TEXT_WEIGHT = 1.4  # the graph's vector weighs 1
MAX_WIDTH = 256
WHITENING = 0.15  # a principal axis is scaled by its variance to the minus this power
MIN_VARIANCE = 1e-3  # of the largest, so that whitening does not blow up the empty axes of a small graph
FIT_CONCEPTS = 10_000  # the projections are fitted to so many of the best connected, and as many of the rest
WORDS_WEIGHT = 0.7  # of an unknown phrase's known words; its text vector weighs 1

_encoding = threading.Lock()  # a tokenizer must not be shared between threads


def write_joined_vectors(folder: Path, triples: np.ndarray, graph_vectors: Table, text_vectors: np.ndarray) -> None:
    """Write every concept's joined vector, and the projection that gives one to any other text.

    Args:
        folder: The index artifact's folder.
        triples: The graph's edges, as ids [edges, 3].
        graph_vectors: [concepts, G], the trained embeddings.
        text_vectors: [concepts, T], the text encoder's vectors.
    """
    count = len(text_vectors)
    smoother = Smoother(triples, count)

    def concatenated(ids: np.ndarray) -> Iterator[np.ndarray]:
        parts = zip(smoother.smooth(graph_vectors, ids), smoother.smooth(text_vectors, ids), strict=True)
        return (np.concatenate([graph_part, TEXT_WEIGHT * text_part], axis=1) for graph_part, text_part in parts)

    sample_ids = np.union1d(np.arange(min(count, FIT_CONCEPTS)), np.linspace(0, count - 1, FIT_CONCEPTS, dtype=int))
    sample = np.concatenate(list(concatenated(sample_ids)))
    axes = _whitened_axes(sample)  # [G + T, D]

    def joined() -> Iterator[np.ndarray]:
        with progress("Joining the graph's and the text's vectors", count, " concepts") as bar:
            for chunk in concatenated(np.arange(count)):
                yield l2_normalize(chunk @ axes)
                bar.update(len(chunk))

    write_rows(folder / INDEXED_VECTORS, (count, axes.shape[1]), np.float16, joined())
    centre = centre_of(text_vectors)
    text_axes = TEXT_WEIGHT * axes[graph_vectors.shape[1] :]
    projection = _fit_projection(l2_normalize(text_vectors[sample_ids] - centre), sample @ axes, text_axes)
    write_array(folder / TEXT_CENTRE, centre)
    write_array(folder / TEXT_PROJECTION, projection, np.float32)


def _whitened_axes(sample: np.ndarray) -> np.ndarray:
    """Return the principal axes of some vectors as columns, with the stronger ones scaled down."""
    variances, axes = np.linalg.eigh(sample.T @ sample)
    variances = np.maximum(variances, MIN_VARIANCE * variances[-1] + 1e-12)
    return (axes * variances**-WHITENING)[:, ::-1][:, :MAX_WIDTH].copy()


def _fit_projection(inputs: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fit a linear map by ridge regression that shrinks to `prior`, which is all that a small graph can give."""
    width = inputs.shape[1]
    penalty = len(inputs) / width  # the mean eigenvalue of inputs.T @ inputs
    return np.linalg.solve(inputs.T @ inputs + penalty * np.eye(width), inputs.T @ targets + penalty * prior)


def mean_of_words(graph: Graph, vectors: Table, phrases: Sequence[str]) -> np.ndarray:
    """Return for each phrase the mean direction [D] of those of its words that the graph has, or zeros."""
    sums = np.zeros((len(phrases), vectors.shape[1]), np.float32)
    for row, ids in enumerate(link_phrases(graph, phrases)):
        sums[row] = l2_normalize(vectors[np.array(ids, np.int64)]).sum(0)
    return l2_normalize(sums)


class PhraseEncoder:
    """Gives phrases that the graph lacks a vector among those of its concepts.

    Args:
        graph: The graph.
        vectors: The concepts' vectors: the index's, or without one the embeddings.
        index: The index artifact, if there is one.
        runtime: Where the text encoder runs. Default: on the CPU.

    Attributes:
        encoder: The name of the index's text encoder, or None.
    """

    def __init__(self, graph: Graph, vectors: Table, index: Artifact | None, runtime: Runtime | None = None) -> None:
        self.graph = graph
        self.vectors = vectors
        self.runtime = runtime or Runtime("cpu", "fp32")
        self.encoder: str | None = index.settings.get("encoder") if index else None
        if index and self.encoder:
            self._centre = mmap_array(index.path / TEXT_CENTRE)
            self._projection = mmap_array(index.path / TEXT_PROJECTION)

    def encode(self, phrases: Sequence[str]) -> np.ndarray:
        """Return unit vectors [phrases, D]. With no text encoder, a phrase that has no known word gets zeros."""
        vectors = WORDS_WEIGHT * mean_of_words(self.graph, self.vectors, phrases)
        rows = [row for row, phrase in enumerate(phrases) if phrase.strip()]
        if self.encoder and rows:
            with _encoding:
                encoded = load_encoder(self.encoder, self.runtime).encode_phrases([phrases[row] for row in rows])
            vectors[rows] += l2_normalize((encoded - self._centre) @ self._projection)
        return l2_normalize(vectors)
