"""Train ArticleNet on a dataset's retrieved sentences, and store every question's memories."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from articlenet.answers import ArticleNetMetrics, SplitMetrics, write_text
from articlenet.config import ArticleNetConfig
from articlenet.data import MAX_QUESTION_TOKENS, MAX_REGIONS, training_batches
from articlenet.evaluation import Evaluator
from articlenet.memories import Memories
from articlenet.model import ArticleNet
from articlenet.preprocessing import answer_word_weights, encode_articles, label_answers, read_hits
from articlenet.ranking import Ranking, rank
from articlenet.task import ArticleNetTask
from kbtools.console.messages import command
from kbtools.console.progress import log
from kbtools.datasets.dataset import image_hash
from kbtools.datasets.example import Example
from kbtools.datasets.subset import TrainingSubset, without_images
from kbtools.embeddings.lexicon import Lexicon
from kbtools.errors import BadInput
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.evaluation.metrics import metric_of
from kbtools.retrieval.ranking import fitted_images
from kbtools.retrieval.retriever import RANKED
from kbtools.text.padding import PADDING
from kbtools.text.vocabulary import Vocabulary
from kbtools.text.words import words
from kbtools.training.loop import FitResult, Schedule, fit, seed_torch
from kbtools.training.optim import constant, cosine_with_warmup
from kbtools.training.refit import TrainingPass, train_and_refit
from kbtools.training.runtime import Runtime
from kbtools.training.weights import save_weights
from kbtools.vision.encoding import encode_questions
from kbtools.vision.store import FeatureStore
from kbtools.vision.trained_images import record_images
from kbtools.wikipedia.corpus import Corpus
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Stage

PATIENCE = 10
TRAINING_SAMPLE_SIZE = 1000  # roughly; the training questions that the final model is scored on


class ArticleNetTrainer:
    """One dataset's arrays, and the training on them. A question is an index into `dataset.all_examples()`.

    Args:
        subset: The training and held-out examples.
        retrieval: The sentences stored by `retrieve_all`.
        embeddings: The graph embeddings that word vectors start from.
        config: The settings.
        runtime: The device and precision.
    """

    def __init__(
        self,
        subset: TrainingSubset,
        retrieval: Artifact,
        embeddings: Artifact,
        config: ArticleNetConfig,
        runtime: Runtime,
    ) -> None:
        self.subset = subset
        self.config = config
        self.runtime = runtime
        self.examples = subset.dataset.all_examples()
        self.index_by_id = {example.id: index for index, example in enumerate(self.examples)}
        self.train_examples = subset.trained_on(config.refit)  # of the final model
        self.training_images = subset.identities(config.refit)

        store = FeatureStore(retrieval.input("features"))
        self.pixel_width = store.regions_or_grid(prefer_grid=True).vector_width
        # The training words come first. Later ones, such as those only in sentences, keep fixed vectors.
        self.vocabulary = _training_vocabulary(self.train_examples, store)
        self.trained_word_count = len(self.vocabulary)
        question_texts = [example.question for example in self.examples]
        images = [store[example.image] for example in self.examples]
        questions = encode_questions(
            question_texts, images, self.vocabulary, MAX_QUESTION_TOKENS, MAX_REGIONS, prefer_grid=True, store=store
        )
        hits = read_hits(retrieval)
        corpus = Corpus(retrieval.find("wikipedia") or retrieval)
        sentences = corpus.sentences(hits.sentence_ids())
        self.retrieved, texts = encode_articles(questions, hits, sentences, self.vocabulary)
        self.labels = label_answers(self.retrieved, texts, self.examples, self.vocabulary)
        vectors, _ = Lexicon(embeddings, 0).vectors(self.vocabulary.words())
        self.word_vectors = np.pad(vectors, ((1, 0), (0, 0)))  # row 0 is the padding's
        answers = AnswerVocabulary.from_examples(self.train_examples)
        self.evaluator = Evaluator(
            self.retrieved, self.labels, self.examples, self.vocabulary.words(0), answers, metric_of(subset.dataset)
        )

    def build(self, stage: Stage) -> ArticleNetMetrics:
        """Train, write the weights and every question's memories into `stage`, and return the metrics."""
        subset = self.subset
        refit_examples = self.train_examples if self.config.refit else None
        result, first_model, model = train_and_refit(
            self._train_pass, subset.train_examples, subset.held_out, refit_examples, self.config.epochs, stage.work
        )
        train_questions = self._indices(self.train_examples)
        ranking = self._rank_all(model, train_questions, result.epoch, stage.work)

        def evaluate(questions: np.ndarray) -> SplitMetrics:
            return self.evaluator.evaluate(questions, ranking.take(questions))

        # A refit model has seen the held-out questions, and with folds the training ones were ranked by other models.
        held_out = self._indices(subset.held_out)
        held_out_metrics = self._evaluate(first_model, held_out) if self.config.refit else evaluate(held_out)
        sample = train_questions[:: max(1, len(train_questions) // TRAINING_SAMPLE_SIZE)]
        test_questions, skipped = self._unseen_test_questions()
        headline = evaluate(test_questions) if len(test_questions) else held_out_metrics
        metrics: ArticleNetMetrics = {
            **headline,
            "split": "test" if len(test_questions) else "held-out",
            "best_epoch": result.epoch,
            "threads": result.threads,
            "held_out": held_out_metrics,
            "training": evaluate(train_questions),
            "seen_in_training": self._evaluate(model, sample) if self.config.folds else evaluate(sample),
        }
        if skipped:
            log.warning("%d test questions are about images that were trained on, and are not scored", skipped)
            metrics["skipped_as_seen"] = skipped
        result.write_log(stage.out)
        self._save(stage.out, model, ranking)
        return metrics

    def train(
        self, questions: np.ndarray, folder: Path, name: str, epochs: int, held_out: np.ndarray | None = None
    ) -> tuple[FitResult, ArticleNet]:
        """Train a new model on `questions`, with checkpoints in `folder`. Any `held_out` ones choose the epoch."""
        config = self.config
        questions = questions[np.diff(self.retrieved.article_offsets)[questions] > 0]
        if len(questions) < 2:
            remedy = f"Run {command('build_wikipedia')} on a larger corpus."
            raise BadInput(f"Nothing was retrieved for the training questions. {remedy}")
        seed_torch(config.seed)
        model = ArticleNet(config, self.trained_word_count, self.word_vectors.shape[1], self.pixel_width)
        model.words.start_from(self.word_vectors[1 : self.trained_word_count])
        model.words.extend(self.word_vectors[self.trained_word_count :])
        answer_words = np.union1d(self.labels.answer_words[questions], [PADDING])
        validate = None if held_out is None else partial(self._validate, model, held_out)
        task = ArticleNetTask(model, config, answer_words, validate)
        batches = training_batches(self.retrieved, self.labels, questions, answer_words, config)
        rate = cosine_with_warmup(epochs) if config.cosine_schedule else constant
        return fit(task, batches, Schedule(epochs, rate, patience=PATIENCE), self.runtime, folder, name), model

    def rank(self, model: ArticleNet, questions: np.ndarray) -> Ranking:
        """Rank the questions' sentences and words with `model`."""
        # The GRU states of different folds' models are not comparable, but sums of fixed word vectors are.
        word_vectors = self.word_vectors if self.config.folds else None
        return rank(model, self.retrieved, questions, self.config.memories, self.runtime, word_vectors)

    def _train_pass(self, training: TrainingPass[Example, ArticleNet]) -> tuple[FitResult, ArticleNet]:
        questions = self._indices(training.train_examples)
        if training.is_refit:
            return self.train(questions, training.work, "ArticleNet, all images", training.epochs)
        return self.train(questions, training.work, "ArticleNet", training.epochs, self._indices(training.held_out))

    def _indices(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([self.index_by_id[example.id] for example in examples], np.int64)

    def _unseen_test_questions(self) -> tuple[np.ndarray, int]:
        """Return the test questions that can be scored, and how many others are about training images."""
        dataset = self.subset.dataset
        test = [example for example in dataset.examples("test") if example.answers] if "test" in dataset.splits else []
        unseen = without_images(test, self.subset.identify, self.training_images)
        return self._indices(unseen), len(test) - len(unseen)

    def _evaluate(self, model: ArticleNet, questions: np.ndarray) -> SplitMetrics:
        return self.evaluator.evaluate(questions, self.rank(model, questions))

    def _validate(self, model: ArticleNet, held_out: np.ndarray) -> dict[str, float]:
        metrics = self._evaluate(model, held_out)
        accuracy = metrics["accuracy"] or 0.0
        recall = metrics["sentence_recall"]["5"]
        return {"score": (accuracy + recall) / 2, "accuracy": accuracy, "sentence_recall_at_5": recall}

    def _rank_all(self, model: ArticleNet, train_questions: np.ndarray, epochs: int, work: Path) -> Ranking:
        """Rank for every question of the dataset. With folds, `model` is used only for those it was not trained on."""
        questions = np.arange(len(self.examples))
        parts = []
        if self.config.folds:
            parts = self._cross_fit(train_questions, epochs, work)
            questions = np.setdiff1d(questions, train_questions)
        log.info("Choosing the memories of %s questions", f"{len(questions):,}")
        return Ranking.merge([*parts, (questions, self.rank(model, questions))])

    def _cross_fit(self, questions: np.ndarray, epochs: int, work: Path) -> list[tuple[np.ndarray, Ranking]]:
        """Split the questions into folds by image, and rank each fold with a model trained on the others."""
        images = sorted({self.examples[question].image for question in questions}, key=image_hash)
        fold_by_image = {image: index % self.config.folds for index, image in enumerate(images)}
        folds = np.array([fold_by_image[self.examples[question].image] for question in questions])
        parts = []
        for fold in np.unique(folds):
            name = f"ArticleNet, fold {fold + 1} of {self.config.folds}"
            _, model = self.train(questions[folds != fold], work / f"fold-{fold}", name, epochs)
            fold_questions = questions[folds == fold]
            parts.append((fold_questions, self.rank(model, fold_questions)))
        return parts

    def _save(self, folder: Path, model: ArticleNet, ranking: Ranking) -> None:
        save_weights(model, folder)
        ranker_images = fitted_images() if self.config.retriever == RANKED else frozenset()
        record_images(folder, self.training_images | ranker_images)
        Memories.from_ranking(ranking, self.retrieved).save(folder)
        write_text(folder, self.vocabulary.words()[: self.trained_word_count - 1], self.evaluator.answers(ranking))


def _training_vocabulary(examples: Sequence[Example], store: FeatureStore) -> Vocabulary:
    """Collect the words of the examples' questions, image labels and answers."""
    vocabulary = Vocabulary()
    for example in examples:
        vocabulary.ids(words(" ".join([example.question, *store[example.image].names])))
        vocabulary.ids(answer_word_weights(example))
    return vocabulary
