"""Sentence memories, ArticleNet's output for VQA models: stored for a dataset's questions, computed for others."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from articlenet.answers import trained_words
from articlenet.config import ArticleNetConfig
from articlenet.data import MAX_QUESTION_TOKENS, MAX_REGIONS, RetrievedArticles
from articlenet.model import ArticleNet
from articlenet.preprocessing import HitTable, encode_articles, open_retriever
from articlenet.ranking import NONE, Ranking, rank
from kbtools.datasets.dataset import Dataset
from kbtools.embeddings.lexicon import Lexicon
from kbtools.files.arrays import mmap_array, write_array
from kbtools.text.vocabulary import Vocabulary
from kbtools.training.runtime import Runtime
from kbtools.training.weights import load_weights
from kbtools.vision.content import ImageContent
from kbtools.vision.encoding import encode_questions
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.corpus import Corpus, Sentence
from kbtools.wikipedia.queries import Query
from kbtools.wikipedia.retrieval import Hit, Retriever
from kbtools.workspace.artifact import Artifact


@dataclass(frozen=True)
class Memories:
    """Each question's top sentences with their vectors, best first. An empty slot has the id NONE and a zero vector."""

    vectors: np.ndarray  # [Q, M, D]
    sentences: np.ndarray  # [Q, M]: ids in the corpus
    scores: np.ndarray  # [Q, M]

    @classmethod
    def from_ranking(cls, ranking: Ranking, retrieved: RetrievedArticles) -> "Memories":
        """Keep a ranking's sentences, named by their ids in the corpus."""
        sentence_ids = np.append(retrieved.sentence_ids, NONE)  # so that the row NONE, which is -1, gives NONE
        return cls(ranking.memories, sentence_ids[ranking.rows], ranking.scores)

    @classmethod
    def load(cls, folder: Path) -> "Memories":
        """Memory-map what `save` wrote."""
        return cls(*(mmap_array(folder / f"{field.name}.npy") for field in fields(cls)))

    def save(self, folder: Path) -> None:
        """Write one .npy file for each array."""
        for name, array in vars(self).items():
            write_array(folder / f"{name}.npy", array)

    def take(self, questions: np.ndarray) -> "Memories":
        """Return a copy of some questions' memories."""
        return Memories(self.vectors[questions], self.sentences[questions], self.scores[questions])

    @property
    def mask(self) -> np.ndarray:
        """[Q, M]: True for the slots that hold a sentence."""
        return self.sentences != NONE


class MemoryBank:
    """A trained ArticleNet, which gives the memories for any question. The model and corpus load on first use.

    Attributes:
        frozen: The stored memories of `dataset.all_examples()`.
        width: The width of a memory's vector.
    """

    def __init__(self, artifact: Artifact, runtime: Runtime) -> None:
        self.artifact = artifact
        self.runtime = runtime
        self.config = ArticleNetConfig.of(artifact)
        self.retrieval = artifact.input("retrieval")
        self.frozen = Memories.load(artifact.path)
        self.width = self.frozen.vectors.shape[2]

    @cached_property
    def corpus(self) -> Corpus:
        """The corpus that ArticleNet was trained with."""
        source = self.retrieval.input("source")
        return Corpus(source.find("wikipedia") or source)

    @cached_property
    def retriever(self) -> Retriever:
        """The retriever that ArticleNet was trained with."""
        source = self.retrieval.input("source")
        return open_retriever(self.config.retriever, source, self.artifact.input("embeddings"), self.runtime)

    def for_questions(self, questions: Sequence[str], images: Sequence[ImageContent], stored: bool) -> Memories:
        """Return each question's memories: the stored ones for a question of the dataset, or else computed ones.

        Args:
            questions: Their texts.
            images: One for each question.
            stored: Whether the images come from the feature store that ArticleNet was trained with.
        """
        rows = np.full(len(questions), NONE)
        if stored:
            rows[:] = [self._row_by_question.get(key, NONE) for key in _question_keys(questions, images)]
        memories = self.frozen.take(rows)
        missing = np.flatnonzero(rows == NONE).tolist()
        if missing:
            computed = self.compute([questions[index] for index in missing], [images[index] for index in missing])
            memories.vectors[missing] = computed.vectors
            memories.sentences[missing] = computed.sentences
            memories.scores[missing] = computed.scores
        return memories

    def of_other_questions(self, questions: Sequence[str], images: Sequence[ImageContent], seed: int) -> Memories:
        """Return the stored memories permuted among the questions, as a control experiment."""
        permutation = np.random.default_rng(seed).permutation(len(self.frozen.scores))
        rows = []
        for image_name, question in _question_keys(questions, images):
            row_if_new = zlib.crc32(question.encode(errors="replace")) % len(permutation)
            rows.append(self._row_by_question.get((image_name, question), row_if_new))
        return self.frozen.take(permutation[rows])

    def texts(self, sentences: np.ndarray) -> dict[int, str]:
        """Return each sentence by its id, after its article's title, which a sentence often calls just "it"."""
        found = self.corpus.sentences(np.unique(sentences[sentences != NONE]).tolist())
        return {sentence.id: f"{sentence.title}: {sentence.text}" for sentence in found.values()}

    def compute(self, questions: Sequence[str], images: Sequence[ImageContent]) -> Memories:
        """Retrieve sentences for the questions and rank them, ignoring the stored memories."""
        queries = list(map(Query.about, questions, images))
        hits = list(self.retriever.retrieve(queries, self.config.retrieved))
        sentences = self.corpus.sentences(hit.sentence for question_hits in hits for hit in question_hits)
        return self.rank_hits(questions, images, hits, sentences, self.config.memories)

    def rank_hits(
        self,
        questions: Sequence[str],
        images: Sequence[ImageContent],
        hits: Sequence[Sequence[Hit]],
        sentences: Mapping[int, Sentence],
        count: int,
    ) -> Memories:
        """Rank each question's hits, whose sentences are given by id, and keep the best `count`."""
        vocabulary = Vocabulary(self._trained_words)
        arrays = encode_questions(questions, images, vocabulary, MAX_QUESTION_TOKENS, MAX_REGIONS, prefer_grid=True)
        retrieved, _ = encode_articles(arrays, HitTable.of(hits), sentences, vocabulary)

        # Look up only the vectors that will be read: those of new words, and of the words in the sentences.
        words = vocabulary.words(0)
        first_new_id = len(self._trained_words) + 1
        needed_ids = np.union1d(retrieved.tokens, np.arange(first_new_id, len(words))).astype(np.int64)
        vectors = np.zeros((len(words), self._lexicon.width), np.float32)
        vectors[needed_ids], _ = self._lexicon.vectors([words[word_id] for word_id in needed_ids])
        self._model.words.extend(vectors[first_new_id:])

        word_vectors = vectors if self.config.folds else None
        indices = np.arange(len(questions))
        ranking = rank(self._model, retrieved, indices, count, self.runtime, word_vectors)
        return Memories.from_ranking(ranking, retrieved)

    @cached_property
    def _row_by_question(self) -> dict[tuple[str, str], int]:
        examples = Dataset.of(self.retrieval).all_examples()
        return {(example.image, example.question): row for row, example in enumerate(examples)}

    @cached_property
    def _trained_words(self) -> list[str]:
        return trained_words(self.artifact)

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.artifact.input("embeddings"), 0)

    @cached_property
    def pixel_width(self) -> int:
        """The width of the pixel vectors that it was trained with, or 0 if it saw only labels."""
        return FeatureStore(self.retrieval.input("features")).regions_or_grid(prefer_grid=True).vector_width

    @cached_property
    def _model(self) -> ArticleNet:
        model = ArticleNet(self.config, len(self._trained_words) + 1, self._lexicon.width, self.pixel_width)
        load_weights(model, self.artifact.path)
        return model.to(self.runtime.torch_device).eval()


def _question_keys(questions: Sequence[str], images: Sequence[ImageContent]) -> list[tuple[str, str]]:
    return [(image.image, question) for question, image in zip(questions, images, strict=True)]
