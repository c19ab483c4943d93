"""From a dataset's questions to ArticleNet's arrays: retrieve sentences, tokenise them, and label the answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from articlenet.data import MAX_TOKENS, TITLE, AnswerLabels, RetrievedArticles
from kbtools.console.progress import progress
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.evaluation.accuracy import soft_score
from kbtools.files.arrays import mmap_array, write_array
from kbtools.files.durable import sha256
from kbtools.retrieval.answers import AnswerMatcher, spaced_stems
from kbtools.retrieval.ranking import WEIGHTS_FILE
from kbtools.retrieval.retriever import RANKED, RankedRetriever
from kbtools.text.padding import PADDING, pad_rows
from kbtools.text.vocabulary import Vocabulary
from kbtools.text.words import STOP_WORDS, stem, words
from kbtools.training.runtime import Runtime
from kbtools.vision.arrays import QuestionArrays
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.corpus import Sentence
from kbtools.wikipedia.queries import Query
from kbtools.wikipedia.retrieval import Hit, Retriever
from kbtools.wikipedia.search import SentenceSearch
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace

IDS_FILE = "sentences.npy"
SCORES_FILE = "scores.npy"


class HitTable(NamedTuple):
    """Each question's hits, best first, as arrays [questions, hits]. The id -1 pads a row."""

    sentences: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, hits: Iterable[Sequence[Hit]]) -> "HitTable":
        """Tabulate each question's list of hits."""
        ids = []
        scores = []
        for question_hits in hits:
            ids.append([hit.sentence for hit in question_hits])
            scores.append([hit.score for hit in question_hits])
        return cls(pad_rows(ids, np.int64, fill=-1), pad_rows(scores, np.float32))

    def sentence_ids(self) -> list[int]:
        """List the distinct sentences in rising order."""
        return np.unique(self.sentences[self.sentences >= 0]).tolist()


def open_retriever(name: str, source: Artifact, embeddings: Artifact, runtime: Runtime) -> Retriever:
    """Open the retriever whose sentences ArticleNet reads. `source` is a corpus, or its dense index."""
    if name == RANKED:
        return RankedRetriever(source, embeddings, runtime)
    return SentenceSearch(source, name, runtime).retriever


def retrieve_all(
    workspace: Workspace,
    dataset: Dataset,
    store: FeatureStore,
    source: Artifact,
    embeddings: Artifact,
    retriever: str,
    count: int,
    runtime: Runtime,
) -> Artifact:
    """Retrieve `count` sentences from `source` for every question and store them, so that training never searches."""

    def search() -> Iterator[list[Hit]]:
        queries = [Query.about(example.question, store[example.image]) for example in dataset.all_examples()]
        with progress("Retrieving", len(queries), " questions") as bar:
            for hits in open_retriever(retriever, source, embeddings, runtime).retrieve(queries, count):
                yield hits
                bar.update()

    def build(stage: Stage) -> dict[str, int]:
        table = HitTable.of(search())
        write_array(stage.out / IDS_FILE, table.sentences)
        write_array(stage.out / SCORES_FILE, table.scores)
        return {"questions": len(table.sentences), "with_nothing": int((table.sentences[:, 0] < 0).sum())}

    inputs = {"dataset": dataset.artifact, "features": store.artifact, "source": source}
    settings = {"retriever": retriever, "count": count}
    if retriever == RANKED:
        inputs["embeddings"] = embeddings
        settings["weights"] = sha256(WEIGHTS_FILE)
    return workspace.publish(Recipe(kinds.RETRIEVAL, settings, inputs), build)


def read_hits(retrieval: Artifact) -> HitTable:
    """Return what `retrieve_all` stored: the hits of each of `dataset.all_examples()`."""
    return HitTable(mmap_array(retrieval.path / IDS_FILE), mmap_array(retrieval.path / SCORES_FILE))


def encode_articles(
    questions: QuestionArrays, hits: HitTable, sentences: Mapping[int, Sentence], vocabulary: Vocabulary
) -> tuple[RetrievedArticles, list[str]]:
    """Group each question's hits by article and tokenise them, adding their words to `vocabulary`.

    Returns:
        The arrays, and the distinct titles and sentences in the order of their text ids.
    """
    question, rank = np.nonzero(hits.sentences >= 0)  # of each hit
    sentence_ids, sentence = np.unique(hits.sentences[question, rank], return_inverse=True)
    found = [sentences[sentence_id] for sentence_id in sentence_ids.tolist()]
    text_ids: dict[str, int] = {}
    title_text = np.array([text_ids.setdefault(each.title, len(text_ids)) for each in found], np.int32)
    sentence_text = np.array([text_ids.setdefault(each.text, len(text_ids)) for each in found], np.int32)
    article = np.array([each.article_id for each in found], np.int64)[sentence]

    # An article's title is one more row for its best hit. Rows run by their article's best hit, then by their own.
    _, best_hits, hit_article = np.unique(question << 32 | article, return_index=True, return_inverse=True)
    order = np.argsort(np.concatenate([best_hits, best_hits[hit_article]]), kind="stable")
    row_hit = np.concatenate([best_hits, np.arange(len(rank))])[order]
    row_sentence = sentence[row_hit]
    is_title = order < len(best_hits)
    relevance = hits.scores[question, rank] / hits.scores[question, 0].clip(1e-6)

    tokens = vocabulary.padded(map(words, text_ids), MAX_TOKENS)
    all_words = vocabulary.words(0)
    retrieved = RetrievedArticles(
        questions=questions,
        article_offsets=np.searchsorted(question[row_hit[is_title]], np.arange(len(hits.sentences) + 1)),
        row_offsets=np.append(np.flatnonzero(is_title), len(order)),
        sentence_ids=np.where(is_title, TITLE, sentence_ids[row_sentence]),
        text_ids=np.where(is_title, title_text[row_sentence], sentence_text[row_sentence]),
        ranks=rank[row_hit].astype(np.int32),
        relevance=relevance[row_hit],
        tokens=tokens,
        stem_ids=np.array(Vocabulary().ids(map(stem, all_words))),
        is_content_word=np.array([bool(word) and word not in STOP_WORDS for word in all_words]),
    )
    return retrieved, list(text_ids)


def label_answers(
    retrieved: RetrievedArticles, texts: Sequence[str], examples: Sequence[Example], vocabulary: Vocabulary
) -> AnswerLabels:
    """Find each example's answers in its retrieved rows. `texts` are those that `encode_articles` returned."""
    stemmed_texts = list(map(spaced_stems, texts))
    contains_answer = np.zeros(len(retrieved.text_ids), bool)
    token_bits = np.zeros(len(retrieved.text_ids), np.int64)
    word_ids = []
    word_weights = []
    for question, example in enumerate(examples):
        rows = retrieved.rows_of(question)
        matcher = AnswerMatcher.for_example(example)
        for row, text_id in enumerate(retrieved.text_ids[rows].tolist(), rows.start):
            bits = matcher.word_mask(stemmed_texts[text_id])
            if bits:
                contains_answer[row] = True
                token_bits[row] = bits % (1 << MAX_TOKENS)
        # Answers of questions that are never trained on must not add words, so an unknown word becomes padding.
        weights = {vocabulary.get(word): weight for word, weight in answer_word_weights(example).items()}
        word_ids.append(list(weights))
        word_weights.append([0.0 if word_id == PADDING else weight for word_id, weight in weights.items()])
    return AnswerLabels(contains_answer, token_bits, pad_rows(word_ids, np.int64), pad_rows(word_weights, np.float32))


def answer_word_weights(example: Example) -> dict[str, float]:
    """Weigh each word in the annotators' answers by its answer's VQA score, over that answer's length squared."""
    weights: dict[str, float] = {}
    answers = example.raw_answers or example.answers
    for answer in dict.fromkeys(answers):
        answer_words = words(answer)
        score = soft_score(answers.count(answer), len(answers))
        for word in answer_words:
            weights[word] = weights.get(word, 0) + score / len(answer_words) ** 2
    return weights
