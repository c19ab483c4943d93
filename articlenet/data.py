"""Retrieved articles and their labels as plain arrays, and the batches cut from them. Needs only numpy.

Each question has its retrieved articles. Each article is a run of *rows*: its title, then its retrieved sentences.
"""

from dataclasses import dataclass

import numpy as np

from articlenet.config import ArticleNetConfig
from kbtools.text.padding import concat_ranges
from kbtools.training.batches import Arrays, Batches
from kbtools.vision.arrays import QuestionArrays

MAX_TOKENS = 40  # of a title or sentence
MAX_QUESTION_TOKENS = 26
MAX_REGIONS = 36
WORD_BUCKET = 256  # a batch's words are padded to a multiple, since on a CPU bf16 compiles a kernel for each shape
TITLE = -1  # in place of a sentence id


@dataclass(frozen=True)
class RetrievedArticles:
    """The questions, and the titles and sentences retrieved for each."""

    questions: QuestionArrays
    article_offsets: np.ndarray  # [Q + 1], into articles
    row_offsets: np.ndarray  # [articles + 1], into rows
    sentence_ids: np.ndarray  # [rows]: in the corpus, or TITLE
    text_ids: np.ndarray  # [rows]: into `tokens`, since many questions retrieve the same text
    ranks: np.ndarray  # [rows]: the retriever's, from 0; for a title, that of its best sentence
    relevance: np.ndarray  # [rows]: the retriever's score over that of the question's best hit
    tokens: np.ndarray  # [texts, T]
    stem_ids: np.ndarray  # [words]: equal for words with one stem
    is_content_word: np.ndarray  # [words]: False for stop words and padding

    def articles_of(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the questions' articles, and for each article the index of its question in `questions`."""
        return concat_ranges(self.article_offsets[questions], self.article_offsets[questions + 1])

    def rows_of(self, question: int) -> slice:
        """Return the rows of all of one question's articles."""
        return slice(*self.row_offsets[self.article_offsets[question : question + 2]])

    def batch(self, questions: np.ndarray, articles: np.ndarray, article_question: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model's input for some questions and some of their articles, as `articles_of` gives them.

        Rows are sorted from the longest down and their tokens packed as in a `PackedSequence`, so nothing is
        computed on padding. A key such as "token_row" gives, for each token, the index of its row. "words" has
        each word once for each of its "word_matches": whether it is in the question, and in the image's labels.
        """
        rows, row_article = concat_ranges(self.row_offsets[articles], self.row_offsets[articles + 1])
        tokens = self.tokens[self.text_ids[rows]]
        lengths = np.count_nonzero(tokens, axis=1).clip(1)
        longest_first = np.argsort(-lengths, kind="stable")
        title_row = np.argsort(longest_first)[self.sentence_ids[rows] == TITLE]  # in the order of `articles`
        rows = rows[longest_first]
        row_article = row_article[longest_first]
        tokens = tokens[longest_first]
        lengths = lengths[longest_first]

        token_position, token_row = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        rows_per_step = np.bincount(token_position)
        step_starts = np.cumsum(rows_per_step) - rows_per_step
        row_question = article_question[row_article]
        batch = self.questions.batch(questions)
        token_ids = tokens[token_row, token_position].astype(np.int64)
        in_question, in_labels = (
            self._match_words(batch[name], row_question[token_row], token_ids) for name in ("tokens", "region_words")
        )
        words, token_word = np.unique(4 * token_ids + 2 * in_labels + in_question, return_inverse=True)
        words = np.pad(words, (0, -len(words) % WORD_BUCKET))
        return batch | {
            "words": words >> 2,
            "word_matches": np.stack([words & 1, words & 2], 1).astype(bool),
            "token_word": token_word,
            "token_row": token_row,
            "row_question": row_question,
            "row_article": row_article,
            "row_last_token": step_starts[lengths - 1] + np.arange(len(rows)),
            "row_retrieval": np.stack([self.relevance[rows], np.log1p(self.ranks[rows]) / 4], 1, dtype=np.float32),
            "is_title": self.sentence_ids[rows] == TITLE,
            "title_row": title_row,
            "host_rows_per_step": rows_per_step,
            "host_rows": rows,
            "host_token_position": token_position,
        }

    def _match_words(self, query_words: np.ndarray, token_question: np.ndarray, token_ids: np.ndarray) -> np.ndarray:
        """Mark the tokens that are content words and among their question's `query_words` [B, ...], by stem."""
        query_stems = self.stem_ids[query_words.reshape(len(query_words), -1)]
        has_stem = np.zeros((len(query_words), self.stem_ids.max() + 1), bool)
        np.put_along_axis(has_stem, query_stems, True, axis=1)
        return has_stem[token_question, self.stem_ids[token_ids]] & self.is_content_word[token_ids]


@dataclass(frozen=True)
class AnswerLabels:
    """Where the answers occur in the rows of a `RetrievedArticles`."""

    contains_answer: np.ndarray  # [rows]: anywhere in the row's text, even past MAX_TOKENS
    token_bits: np.ndarray  # [rows]: bit t is set if token t is part of an answer
    answer_words: np.ndarray  # [Q, N]: ids of the words of the question's answers
    answer_weights: np.ndarray  # [Q, N]: each one's share of the VQA score; 0 pads


def training_batches(
    retrieved: RetrievedArticles,
    labels: AnswerLabels,
    questions: np.ndarray,
    answer_words: np.ndarray,
    config: ArticleNetConfig,
) -> Batches:
    """Return batches of questions, each with a sample of its articles that favours those containing an answer.

    Args:
        retrieved: The articles of the whole dataset.
        labels: Where their answers are.
        questions: Those to train on. Each must have retrieved something.
        answer_words: The sorted ids of the words in their answers.
        config: Gives the batch size, the seed and how articles are sampled.
    """
    article_contains_answer = np.logical_or.reduceat(labels.contains_answer, retrieved.row_offsets[:-1])

    def collate(indices: np.ndarray, rng: np.random.Generator) -> Arrays:
        batch_questions = questions[indices]
        articles, article_question = retrieved.articles_of(batch_questions)
        is_positive = article_contains_answer[articles]
        sample = _sample_articles(article_question, is_positive, config, rng)
        batch = retrieved.batch(batch_questions, articles[sample], article_question[sample])
        token_bits = labels.token_bits[batch["host_rows"]][batch["token_row"]]
        weights = labels.answer_weights[batch_questions]
        return batch | {
            "word_labels": ((token_bits >> batch["host_token_position"]) & 1).astype(np.float32),
            "row_labels": labels.contains_answer[batch["host_rows"]].astype(np.float32),
            "article_labels": is_positive[sample].astype(np.float32),
            "answer_classes": np.searchsorted(answer_words, labels.answer_words[batch_questions]),
            "answer_weights": weights / weights.sum(1, keepdims=True).clip(1e-6),
        }

    return Batches(len(questions), config.batch_size, config.seed, collate, retrieved.questions.lengths[questions])


def _sample_articles(
    article_question: np.ndarray, is_positive: np.ndarray, config: ArticleNetConfig, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `config.articles` for each question without replacement, and return their indices."""
    # A question's positive articles have `positive_share` of the weight between them.
    groups = 2 * article_question + is_positive
    weights = np.where(is_positive, config.positive_share, 1 - config.positive_share) / np.bincount(groups)[groups]
    # Sorting by exponential noise over the weight is weighted sampling.
    order = np.lexsort((rng.exponential(size=len(weights)) / weights, article_question))
    position_in_question = np.arange(len(order)) - np.searchsorted(article_question, article_question)
    return order[position_in_question < config.articles]
