"""Evidence from a dataset's own training answers: how similar questions about similar photos were answered."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from indexes.vectors import l2_normalize
from kbtools.datasets.example import Example
from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.evaluation.accuracy import soft_score, stem_answer
from kbtools.files.arrays import mmap_array, write_array
from kbtools.retrieval.query_terms import LABEL_HALF_RANK
from kbtools.retrieval.similarity import WordVectors
from kbtools.retrieval.word_index import word_ids
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.candidates import Candidates, Labeller
from vqa_models.vlm.query import Query

QUESTIONS_FILE = "training_questions.json"
VECTORS_FILE = "training_questions.npy"
# The inverse temperatures of the two cosines, chosen by leave-one-out accuracy on OK-VQA's training questions.
QUESTION_SHARPNESS = 20.0
LABEL_SHARPNESS = 15.0
MIN_VOTE = 0.003
NEAREST_ANSWERS = 20


class TrainingQuestion(msgspec.Struct, frozen=True):
    """A training question, its photo's digest and labels, and the accuracy that each answer to it scores."""

    question: str
    photo: str | None
    labels: Sequence[str]
    answers: Mapping[str, float]

    @classmethod
    def of(cls, example: Example, photo: str | None, labels: Sequence[str]) -> "TrainingQuestion":
        """Take the answers of an example as people wrote them."""
        answers = example.raw_answers or example.answers
        spellings = {stem_answer(answer): answer for answer in answers}
        counts = Counter(map(stem_answer, answers))
        scores = {spellings[stem]: soft_score(count, len(answers)) for stem, count in counts.items() if stem}
        return cls(example.question, photo, labels, scores)


def write_neighbours(folder: Path, questions: Sequence[TrainingQuestion], encoder: SentenceEncoder) -> None:
    """Store training questions with their vectors."""
    (folder / QUESTIONS_FILE).write_bytes(msgspec.json.encode(questions))
    write_array(folder / VECTORS_FILE, encoder.encode([each.question for each in questions]), np.float16)


class NeighbourVotes:
    """Lets the training questions vote for their answers, each weighted by a softmax over its similarity.

    Questions about the very photo that is asked about have no vote, so the verifier can be fitted on them too.

    Args:
        folder: Where `write_neighbours` wrote.
        encoder: The one that it used.
        label: Names what a photo shows.
        vectors: The graph's word vectors. With these, an answer also gains from votes for related answers.
    """

    def __init__(
        self,
        folder: Path,
        encoder: SentenceEncoder,
        label: Labeller,
        vectors: WordVectors | None,
    ) -> None:
        questions = msgspec.json.decode((folder / QUESTIONS_FILE).read_bytes(), type=list[TrainingQuestion])
        self.names: tuple[str, ...] = ("neighbour_votes", "question_votes", "times_answered")
        if vectors:
            self.names += ("near_neighbour_answers",)
        self._encoder = encoder
        self._label = label
        self._word_vectors = vectors
        self._photos = np.array([each.photo or "" for each in questions])
        self._question_vectors = mmap_array(folder / VECTORS_FILE).astype(np.float32)
        self._label_words = TfidfVectorizer(analyzer=_label_words)
        self._label_vectors = self._label_words.fit_transform([each.labels for each in questions])

        spellings = {stem_answer(answer): answer for each in questions for answer in each.answers}
        self._answers = list(spellings.values())
        self._answer_ids = {stem: index for index, stem in enumerate(spellings)}
        rows = [self._answer_ids[stem_answer(answer)] for each in questions for answer in each.answers]
        columns = [index for index, each in enumerate(questions) for _ in each.answers]
        scores = [score for each in questions for score in each.answers.values()]
        # A last, empty row stands for every answer that no training question has.
        self._scores = sparse.csr_array((scores, (rows, columns)), shape=(len(spellings) + 1, len(questions)))

    def __call__(self, query: Query, candidates: Candidates) -> list[dict[str, float]]:
        """Return each candidate's features."""
        votes, question_votes, totals = self._votes(query)
        ids = [self._answer_ids.get(stem_answer(each.answer), -1) for each in candidates.answers]
        features = [
            {
                "neighbour_votes": math.log1p(votes[answer] / MIN_VOTE),
                "question_votes": math.log1p(question_votes[answer] / MIN_VOTE),
                "times_answered": math.log1p(totals[answer]),
            }
            for answer in ids
        ]
        if self._word_vectors:
            best = self._best(votes, NEAREST_ANSWERS)
            target = l2_normalize(np.sum([vote * self._vector(answer) for answer, vote in best], axis=0))
            for candidate, each in zip(candidates.answers, features, strict=True):
                each["near_neighbour_answers"] = float(self._vector(candidate.answer) @ target)
        return features

    def propose(self, query: Query, count: int) -> list[Proposal]:
        """Return the answers with the most votes, each with the accuracy that it scores on the similar questions."""
        votes, _, _ = self._votes(query)
        return self._best(votes, count)

    def _votes(self, query: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return every answer's votes by question and labels, by the question alone, and with equal weights."""
        may_vote = self._photos != query.photo.digest
        by_question = QUESTION_SHARPNESS * self._question_vectors @ self._encoder.encode([query.question])[0]
        by_labels = LABEL_SHARPNESS * self._label_cosines(self._label(query.photo))
        votes = self._scores @ _softmax(by_question + by_labels, may_vote)
        return votes, self._scores @ _softmax(by_question, may_vote), self._scores @ may_vote

    def _best(self, votes: np.ndarray, count: int) -> list[Proposal]:
        best = np.argsort(-votes[:-1], kind="stable")[:count]
        return [Proposal(self._answers[answer], float(votes[answer])) for answer in best]

    def _label_cosines(self, labels: Sequence[str]) -> np.ndarray:
        if not labels:
            return np.zeros(len(self._photos))
        weights = LABEL_HALF_RANK / (LABEL_HALF_RANK + np.arange(len(labels)))
        vector = weights @ self._label_words.transform([[label] for label in labels])
        return self._label_vectors @ l2_normalize(vector)

    def _vector(self, answer: str) -> np.ndarray:
        assert self._word_vectors is not None
        _, vectors = self._word_vectors.lookup(np.array(word_ids(answer), np.uint32))
        return l2_normalize(vectors.sum(0))


def _label_words(labels: Sequence[str]) -> list[int]:
    """Return the labels' word ids. 0 stands for having none, so that the vocabulary is never empty."""
    return [word for label in labels for word in word_ids(label)] or [0]


def _softmax(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
    weights = np.exp(logits.astype(float) - logits.max()) * mask
    return weights / max(weights.sum(), 1e-300)
