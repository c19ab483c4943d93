"""What a run is made of, and the files that it keeps."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kbtools.embeddings.lexicon import Lexicon
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.layers.vocabulary import Vocabulary
from kbtools.vision.content import ImageContent
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact, Recipe
from vqa_models.catalog import CATALOG
from vqa_models.classifier import Classifier, Shapes
from vqa_models.config import ClassifierConfig
from vqa_models.encoding import Encoder

VOCABULARY_FILE, IMAGES_FILE = "vocabulary.json", "images.json"


@dataclass(frozen=True)
class RunSpec:
    """`inputs` has the dataset and features, and any of captions, embeddings and articlenet that are used."""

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
    def knowledge(self) -> list[str]:
        return [source for source, role in (("kge", "embeddings"), ("articlenet", "articlenet")) if role in self.inputs]

    @property
    def recipe(self) -> Recipe:
        settings = {
            "model": self.model,
            "knowledge": self.knowledge,
            "config": asdict(self.config),
            "bf16": self.bf16,
        }
        return Recipe("run", 1, settings, self.inputs)

    @cached_property
    def features(self) -> FeatureStore:
        return FeatureStore(self.inputs["features"])

    @cached_property
    def captions(self) -> FeatureStore | None:
        return FeatureStore(self.inputs["captions"]) if "captions" in self.inputs else None

    def image(self, key: str) -> ImageContent:
        """A stored image, with its captions if the run reads them."""
        if self.captions:
            self.captions.require([key])
        return (
            replace(self.features[key], captions=self.captions[key].captions) if self.captions else self.features[key]
        )

    def lexicon(self) -> Lexicon:
        return Lexicon(self.inputs.get("embeddings"), self.config.word_width, self.config.seed)

    def new_model(self, encoder: Encoder, vocabulary: Vocabulary, word_width: int, memory_width: int) -> Classifier:
        answer_words = encoder.answer_words(vocabulary)
        pixel_width = self.features.seen_as(self.config.prefer_grid).vector_width
        return CATALOG[self.model].load()(
            self.config, Shapes(len(vocabulary), word_width, pixel_width, memory_width, answer_words)
        )


def write_vocabularies(folder: Path, words: list[str], answers: AnswerVocabulary) -> None:
    (folder / VOCABULARY_FILE).write_text(json.dumps({"words": words, "answers": asdict(answers)}), encoding="utf-8")


def read_vocabularies(folder: Path) -> tuple[list[str], AnswerVocabulary]:
    saved: dict[str, Any] = json.loads((folder / VOCABULARY_FILE).read_text(encoding="utf-8"))
    return saved["words"], AnswerVocabulary(**saved["answers"])
