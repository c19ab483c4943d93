"""Evidence from other trained models: ArticleNet's view of a sentence, and another run's own answers."""

import json
import math
from functools import cached_property
from typing import Any

from articlenet.reranker import LOGIT_WEIGHT, MIN_PROBABILITY, ArticleNetReranker
from kbtools.evaluation.accuracy import stem_answer
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.workspace.artifact import Artifact
from vqa_models.catalog import load_run
from vqa_models.classification.classifier_kind import ClassifierPredictor
from vqa_models.predictor import Predictor
from vqa_models.vlm.cache import ResultCache
from vqa_models.vlm.candidates import Candidates, Labeller
from vqa_models.vlm.query import LazyPhoto, Query

READER_ANSWERS = 100
READER_LABELS = 16
MIN_READER_SCORE = 0.003


class ArticleNetEvidence:
    """ArticleNet's probability that a candidate's sentence holds the answer."""

    names: tuple[str, ...] = ("articlenet",)

    def __init__(self, articlenet: Artifact, runtime: Runtime) -> None:
        self._reranker = ArticleNetReranker(articlenet, runtime)

    def __call__(self, query: Query, candidates: Candidates) -> list[dict[str, float]]:
        """Return each candidate's feature, which is 0 if it has no sentence."""
        found = [candidate.passages["sentence"] for candidate in candidates.answers]
        sentences = {sentence.id: sentence for each in found for sentence in each}
        logits = self._reranker(candidates.lookup, list(sentences.values())) if sentences else []
        floor = math.log(MIN_PROBABILITY)
        gains = {key: logit / LOGIT_WEIGHT - floor for key, logit in zip(sentences, logits, strict=True)}
        return [{"articlenet": max((gains[sentence.id] for sentence in each), default=0.0)} for each in found]


class ReaderEvidence:
    """The score that another trained run, such as a reader, gives to each candidate. It is loaded on first use.

    A run that reads only imported labels is given those of `label`, so that no second detector has to run.
    """

    names: tuple[str, ...] = ("reader",)

    def __init__(self, run: Artifact, runtime: Runtime, cache: ResultCache | None, label: Labeller) -> None:
        self._run = run
        self._label = label
        self._runtime = runtime
        self._cache = cache

    def __call__(self, query: Query, candidates: Candidates) -> list[dict[str, float]]:
        """Return each candidate's feature, which is 0 if the run does not give that answer."""
        key = json.dumps(["reader", self._run.id, query.photo.digest, query.question, self._label(query.photo)])
        [scores] = self._cache.remember([key], [query], self._answer) if self._cache else self._answer([query])
        found = (scores.get(stem_answer(each.answer), 0.0) for each in candidates.answers)
        return [{"reader": math.log1p(score / MIN_READER_SCORE)} for score in found]

    @cached_property
    def _predictor(self) -> Predictor[Any]:
        return load_run(self._run, self._runtime)

    def _image(self, photo: LazyPhoto) -> Any:
        if isinstance(self._predictor, ClassifierPredictor) and self._predictor.features.are_imported_labels:
            return ImageContent(photo.name, tags=self._label(photo)[:READER_LABELS])
        return self._predictor.encode_photo(photo.read(), photo.digest, photo.name).content

    def _answer(self, queries: list[Query]) -> list[dict[str, float]]:
        images = [self._image(query.photo) for query in queries]
        questions = [query.question for query in queries]
        replies = self._predictor.predict(questions, images, stored=False, top=READER_ANSWERS, explain=False)
        return [{stem_answer(each.answer): each.score for each in reversed(reply.answers)} for reply in replies]
