"""What a run is made of, and the files that it keeps."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kbtools.embeddings.lexicon import Lexicon
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.layers.vocabulary import Vocabulary
from kbtools.workspace.artifact import Artifact, Recipe
from vqa_models.catalog import CATALOG
from vqa_models.classifier import Classifier, Shapes
from vqa_models.config import ClassifierConfig
from vqa_models.encoding import Encoder

VOCABULARY_FILE, IMAGES_FILE = "vocabulary.json", "images.json"


@dataclass(frozen=True)
class RunSpec:
    """`inputs` has the dataset and features, and embeddings or articlenet if that knowledge is used."""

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

    def lexicon(self) -> Lexicon:
        return Lexicon(self.inputs.get("embeddings"), self.config.word_width, self.config.seed)

    def new_model(self, encoder: Encoder, vocabulary: Vocabulary, word_width: int, memory_width: int) -> Classifier:
        answer_words = encoder.answer_words(vocabulary)
        pixel_width = self.inputs["features"].metrics["vector_width"]
        return CATALOG[self.model].load()(
            self.config, Shapes(len(vocabulary), word_width, pixel_width, memory_width, answer_words)
        )


def write_vocabularies(folder: Path, words: list[str], answers: AnswerVocabulary) -> None:
    (folder / VOCABULARY_FILE).write_text(json.dumps({"words": words, "answers": asdict(answers)}), encoding="utf-8")


def read_vocabularies(folder: Path) -> tuple[list[str], AnswerVocabulary]:
    saved: dict[str, Any] = json.loads((folder / VOCABULARY_FILE).read_text(encoding="utf-8"))
    return saved["words"], AnswerVocabulary(**saved["answers"])
