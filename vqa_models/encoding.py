"""Turn questions into a classifier's arrays, the same way for training and for asking."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from articlenet.memories import Memories
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.layers.vocabulary import Vocabulary, pad_rows
from kbtools.text import content_words, stem, words
from kbtools.vision.content import ImageContent
from kbtools.vision.encoding import encode_questions
from kbtools.vision.store import FeatureStore
from vqa_models.batch import VqaArrays
from vqa_models.config import ClassifierConfig

ANSWER_WORDS = 4


def with_caption_words(image: ImageContent) -> ImageContent:
    """To these models, a caption is more labels of the whole image."""
    return replace(image, tags=tuple(dict.fromkeys([*image.tags, *content_words(" ".join(image.captions))])))


class Encoder:
    def __init__(self, config: ClassifierConfig, answers: AnswerVocabulary) -> None:
        self.config, self.answers = config, answers
        self._by_stems: dict[tuple[str, ...], list[int]] = {}
        for number, spelling in enumerate(answers.spellings):
            self._by_stems.setdefault(tuple(map(stem, words(spelling))), []).append(number)
        self._mentioned = lru_cache(1 << 16)(self._answers_in)

    def answer_words(self, vocabulary: Vocabulary) -> np.ndarray:
        return vocabulary.padded(map(words, self.answers.spellings), ANSWER_WORDS)

    def encode(
        self,
        questions: Sequence[str],
        images: Sequence[ImageContent],
        vocabulary: Vocabulary,
        store: FeatureStore | None,
        memories: Memories | None,
    ) -> VqaArrays:
        config, images = self.config, [with_caption_words(image) for image in images]
        mentions, kinds = [], []
        for question, image in zip(questions, images, strict=True):
            places = [question], image.labels[: self.config.regions], image.tags
            found = [sorted({answer for text in texts for answer in self._mentioned(text)}) for texts in places]
            mentions.append([answer for each in found for answer in each])
            kinds.append([kind for kind, each in enumerate(found, 1) for _ in each])
        return VqaArrays(
            encode_questions(questions, images, vocabulary, config.tokens, config.regions, config.prefer_grid, store),
            pad_rows(mentions, np.int64),
            pad_rows(kinds, np.int64),
            *((memories.vectors, memories.mask) if memories else ()),
        )

    def _answers_in(self, text: str) -> list[int]:
        stems = tuple(map(stem, words(text)))
        runs = {stems[at : at + length] for at in range(len(stems)) for length in range(1, ANSWER_WORDS + 1)}
        return [answer for run in runs for answer in self._by_stems.get(run, ())]
