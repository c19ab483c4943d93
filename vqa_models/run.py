"""What a run is made of, and the files that it keeps."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from kbtools.datasets.dataset import Dataset, image_hash
from kbtools.errors import BadInput
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.records import Example
from kbtools.vision.content import ImageContent
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact, Recipe
from vqa_models.catalog import CATALOG

VOCABULARY_FILE = "vocabulary.json"


@dataclass(frozen=True)
class RunSpec:
    """`inputs` has the dataset and whatever the model's family gathered, by role.

    Of the roles, "parent" is a run to start from, and "excluded" a dataset whose test images are left out.
    """

    model: str
    config: Any  # the model's own kind of RunConfig
    inputs: dict[str, Artifact]
    bf16: bool

    @classmethod
    def of(cls, run: Artifact) -> "RunSpec":
        if (model := run.settings["model"]) not in CATALOG:
            raise BadInput(f"{run.path} is a run of {model!r}, which this kbtools lacks. Upgrade kbtools to use it.")
        config = msgspec.convert(run.settings["config"], type(CATALOG[model].load().PRESETS["small"]), strict=False)
        return cls(model, config, {role: run.input(role) for role in run.manifest["inputs"]}, run.settings["bf16"])

    @property
    def recipe(self) -> Recipe:
        roles = {"embeddings": "kge", "articlenet": "articlenet"}
        knowledge = [source for role, source in roles.items() if role in self.inputs]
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
        fitted, held_out = Dataset(self.inputs["dataset"]).fit_and_held_out()
        if "excluded" in self.inputs:
            other = Dataset(self.inputs["excluded"])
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


def write_vocabularies(folder: Path, words: list[str], answers: AnswerVocabulary) -> None:
    (folder / VOCABULARY_FILE).write_text(json.dumps({"words": words, "answers": asdict(answers)}), encoding="utf-8")


def read_vocabularies(folder: Path) -> tuple[list[str], AnswerVocabulary]:
    saved: dict[str, Any] = json.loads((folder / VOCABULARY_FILE).read_text(encoding="utf-8"))
    return saved["words"], AnswerVocabulary(**saved["answers"])
