"""What a run is made of, and the files that it keeps."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from articlenet.memories import Memories, MemoryBank
from kbtools.datasets.dataset import Dataset, image_hash
from kbtools.errors import BadInput
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.layers.vocabulary import Vocabulary
from kbtools.records import Example
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact, Recipe
from vqa_models.batch import VqaArrays
from vqa_models.catalog import CATALOG
from vqa_models.classifier import Classifier, Shapes
from vqa_models.config import ClassifierConfig
from vqa_models.encoding import Encoder
from vqa_models.word_sources import WordSources

VOCABULARY_FILE = "vocabulary.json"


@dataclass(frozen=True)
class RunSpec:
    """`inputs` has the dataset and features, and any of captions, embeddings, word_vectors, articlenet,
    parent (a run to start from) and excluded (a dataset whose test images are left out)."""

    model: str
    config: ClassifierConfig
    inputs: dict[str, Artifact]
    bf16: bool

    @classmethod
    def of(cls, run: Artifact) -> "RunSpec":
        model = run.settings["model"]
        config = type(CATALOG[model].load().PRESETS["small"])(**run.settings["config"])
        return cls(model, config, {role: run.input(role) for role in run.manifest["inputs"]}, run.settings["bf16"])

    @property
    def recipe(self) -> Recipe:
        roles = {"kge": "embeddings", "articlenet": "articlenet"}
        knowledge = [source for source, role in roles.items() if role in self.inputs]
        settings = {"model": self.model, "knowledge": knowledge, "config": asdict(self.config), "bf16": self.bf16}
        return Recipe("run", 1, settings, self.inputs)

    @cached_property
    def features(self) -> FeatureStore:
        return FeatureStore(self.inputs["features"])

    @cached_property
    def captions(self) -> FeatureStore | None:
        return FeatureStore(self.inputs["captions"]) if "captions" in self.inputs else None

    def image(self, key: str) -> ImageContent:
        """A stored image, with its captions if the run reads them."""
        if not self.captions:
            return self.features[key]
        self.captions.require([key])
        return replace(self.features[key], captions=self.captions[key].captions)

    @cached_property
    def fit_and_held_out(self) -> tuple[list[Example], list[Example]]:
        """A smaller `train_fraction` is part of every larger one."""
        fitted, held_out = Dataset("", self.inputs["dataset"]).fit_and_held_out()
        if "excluded" in self.inputs:
            other = Dataset("", self.inputs["excluded"])
            barred = {example.image for split in other.splits if split != "train" for example in other.examples(split)}
            fitted, held_out = ([e for e in part if e.image not in barred] for part in (fitted, held_out))
        images = sorted({example.image for example in fitted}, key=image_hash)
        kept = set(images[: round(self.config.train_fraction * len(images))])
        if not (kept and held_out):
            raise BadInput("No images are left to train on. Raise --train-fraction, or exclude fewer.")
        return [example for example in fitted if example.image in kept], held_out

    def all_trained_on(self) -> list[Example]:
        fitted, held_out = self.fit_and_held_out
        return fitted + held_out * self.config.refit


class RunParts:
    """What training and answering both need, made the same way for each."""

    def __init__(self, spec: RunSpec, answers: AnswerVocabulary, runtime: Runtime) -> None:
        self.spec, self.model_class = spec, CATALOG[spec.model].load()
        self.encoder = Encoder(spec.config, answers, self.model_class.SEES_IMAGE)
        self.word_sources = WordSources(spec.config, spec.inputs, self.model_class.HAS_TEXT_VIEW)
        self.bank = MemoryBank(spec.inputs["articlenet"], runtime) if "articlenet" in spec.inputs else None

    def new_model(self, vocabulary: Vocabulary) -> Classifier:
        """Adds the answers' words to the vocabulary."""
        answer_words = self.encoder.answer_words(vocabulary)
        shapes = Shapes(
            words=len(vocabulary),
            word_width=self.word_sources.width("main"),
            text_width=self.word_sources.width("text"),
            pixel_width=self.spec.features.seen_as(self.spec.config.prefer_grid).vector_width,
            memory_width=self.bank.width if self.bank else 0,
            answer_words=answer_words,
        )
        return self.model_class(self.spec.config, shapes)  # type: ignore[call-arg]  # a subclass gives the rest

    def encode(
        self, questions: Sequence[str], images: Sequence[ImageContent], vocabulary: Vocabulary, stored: bool
    ) -> tuple[VqaArrays, Memories | None]:
        memories = None
        if self.bank and self.spec.config.control == "shuffled":
            memories = self.bank.of_other_questions(questions, images, self.spec.config.seed)
        elif self.bank:
            memories = self.bank.for_questions(questions, images, stored)
        store = self.spec.features if stored else None
        return self.encoder.encode(questions, images, vocabulary, store, memories), memories


def write_vocabularies(folder: Path, words: list[str], answers: AnswerVocabulary) -> None:
    (folder / VOCABULARY_FILE).write_text(json.dumps({"words": words, "answers": asdict(answers)}), encoding="utf-8")


def read_vocabularies(folder: Path) -> tuple[list[str], AnswerVocabulary]:
    saved: dict[str, Any] = json.loads((folder / VOCABULARY_FILE).read_text(encoding="utf-8"))
    return saved["words"], AnswerVocabulary(**saved["answers"])
