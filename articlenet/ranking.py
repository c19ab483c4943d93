"""Inference: score everything that questions retrieved, and keep the best sentences and words."""

from dataclasses import dataclass, fields

import numpy as np
import torch

from articlenet.data import RetrievedArticles
from articlenet.model import ArticleNet, ArticleNetOutput
from kbtools.console.progress import progress
from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.training.batches import Arrays, sequential_batches
from kbtools.training.runtime import Runtime

TOP_WORDS = 20
# Rows times width. On a CPU, a GRU step then fits the cache.
MAX_BATCH_STATES = {"cpu": 1 << 18, "cuda": 1 << 22, "mps": 1 << 20}
NONE = -1  # the id in an empty slot


@dataclass(frozen=True)
class Ranking:
    """Each question's top sentences and words, best first. An empty slot has the id NONE, and zeros elsewhere."""

    rows: np.ndarray  # [Q, M]: rows of the RetrievedArticles
    scores: np.ndarray  # [Q, M]
    memories: np.ndarray  # [Q, M, D]
    words: np.ndarray  # [Q, TOP_WORDS]: ids, with distinct stems
    word_scores: np.ndarray  # [Q, TOP_WORDS]: word score times sentence score

    @classmethod
    def empty(cls, questions: int, memories: int, width: int) -> "Ranking":
        """Return a ranking with every slot empty."""
        return cls(
            rows=np.full((questions, memories), NONE),
            scores=np.zeros((questions, memories), np.float32),
            memories=np.zeros((questions, memories, width), np.float16),
            words=np.full((questions, TOP_WORDS), NONE),
            word_scores=np.zeros((questions, TOP_WORDS), np.float32),
        )

    @classmethod
    def merge(cls, parts: list[tuple[np.ndarray, "Ranking"]]) -> "Ranking":
        """Join pairs of (questions, their ranking) into one ranking in question order."""
        order = np.argsort(np.concatenate([questions for questions, _ in parts]))
        arrays = {}
        for field in fields(cls):
            arrays[field.name] = np.concatenate([getattr(ranking, field.name) for _, ranking in parts])[order]
        return cls(**arrays)

    def take(self, questions: np.ndarray) -> "Ranking":
        """Return the ranking of some of the questions."""
        return Ranking(*(array[questions] for array in vars(self).values()))


@torch.no_grad()
def rank(
    model: ArticleNet,
    retrieved: RetrievedArticles,
    questions: np.ndarray,
    memories: int,
    runtime: Runtime,
    word_vectors: np.ndarray | None = None,
) -> Ranking:
    """Rank each question's sentences and words, in fp32 so that the result does not depend on the batch.

    Args:
        model: The network, in eval mode.
        retrieved: The articles.
        questions: Indices of the questions to rank for.
        memories: How many sentences to keep for each.
        runtime: The device.
        word_vectors: If given, a memory is the sum of its words' vectors weighted by their scores. Otherwise it is
            the sentence's last GRU state.
    """
    width = model.gru.hidden_size if word_vectors is None else word_vectors.shape[1]
    ranking = Ranking.empty(len(questions), memories, width)
    rows_per_question = max(1, len(retrieved.text_ids) // len(retrieved.questions))
    max_rows = MAX_BATCH_STATES[runtime.torch_device.type] // model.gru.hidden_size
    lengths = retrieved.questions.lengths[questions]
    with reuse_freed_memory(), progress("Reading sentences", len(questions), " questions") as bar:
        for indices in sequential_batches(len(questions), max(1, max_rows // rows_per_question), lengths):
            articles, article_question = retrieved.articles_of(questions[indices])
            if len(articles):
                batch = retrieved.batch(questions[indices], articles, article_question)
                output = model(runtime.to_device(batch))
                _fill_ranking(ranking, indices, retrieved, batch, output, word_vectors)
            bar.update(len(indices))
    return ranking


def _fill_ranking(
    ranking: Ranking,
    indices: np.ndarray,
    retrieved: RetrievedArticles,
    batch: Arrays,
    output: ArticleNetOutput,
    word_vectors: np.ndarray | None,
) -> None:
    """Write one batch's best sentences and words into `ranking` at `indices`."""
    rows = batch["host_rows"]
    text_ids = retrieved.text_ids[rows]
    row_scores = output.row_logits.sigmoid().cpu().numpy()
    row_states = output.row_states.cpu().numpy()
    word_scores = np.zeros((len(rows), retrieved.tokens.shape[1]), np.float32)  # [rows, T]
    word_scores[batch["token_row"], batch["host_token_position"]] = output.word_logits.sigmoid().cpu().numpy()
    for question, index in enumerate(indices):
        question_rows = np.flatnonzero(batch["row_question"] == question)
        sentences = question_rows[~batch["is_title"][question_rows]]
        top = sentences[_top_distinct(row_scores[sentences], text_ids[sentences], ranking.rows.shape[1])]
        ranking.rows[index, : len(top)] = rows[top]
        ranking.scores[index, : len(top)] = row_scores[top]
        if word_vectors is None:
            ranking.memories[index, : len(top)] = row_states[top]
        else:
            token_vectors = word_vectors[retrieved.tokens[text_ids[top]]]  # [M, T, D]
            ranking.memories[index, : len(top)] = (word_scores[top, None] @ token_vectors)[:, 0]

        tokens = retrieved.tokens[text_ids[question_rows]]
        words = tokens[tokens != 0]
        scores = (word_scores[question_rows] * row_scores[question_rows, None])[tokens != 0]
        top = _top_distinct(scores, retrieved.stem_ids[words], TOP_WORDS)
        ranking.words[index, : len(top)] = words[top]
        ranking.word_scores[index, : len(top)] = scores[top]


def _top_distinct(scores: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest scores, taking only the best one for each key."""
    order = np.argsort(-scores, kind="stable")
    _, first_of_key = np.unique(keys[order], return_index=True)
    return order[np.sort(first_of_key)[:count]]
