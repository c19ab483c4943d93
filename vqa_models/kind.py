"""`ModelKind`: all that a model implements to work with `vqa_train`, `evaluate`, `ask` and the reports."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

import msgspec

from kbtools import prerequisites
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.datasets.subset import TrainingSubset
from kbtools.training.runtime import Runtime
from kbtools.vision.photo_store import DEFAULT_SIZE, Size, store_photos
from kbtools.vision.trained_images import training_subset
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.predictor import Predictor
from vqa_models.runs.spec import Config, RunSpec

if TYPE_CHECKING:
    from kbtools.training.loop import FitResult

# Figures about a training run, by name. Each kind of model chooses its own, and they are stored as JSON.
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Needs:
    """What a kind of model needs. Nothing else is prepared for it, or expected of its runs.

    Attributes:
        answer_list: It chooses from a fixed list of answers, which `train` saves with `write_vocabularies`.
        features: It reads a detector's features, which are extracted from the photos if the workspace has none.
        photos: It reads pixels, so the dataset's photos are stored for it, resized to `ModelKind.photo_size`.
        training: It learns from the dataset. If not, `train` is never called, and no training split is needed.
    """

    answer_list: bool = False
    features: bool = False
    photos: bool = False
    training: bool = False


@dataclass(frozen=True)
class RunRequest(Generic[Config]):
    """The checked arguments of a call to `vqa_train`.

    Attributes:
        dataset: The dataset's name, or None for the workspace's only one.
        options: Those of the kind's `options` that the caller gave.
        excluded: A dataset whose test images must not be trained on.
    """

    workspace: Workspace
    knowledge: tuple[str, ...]
    dataset: str | None
    preset: str
    config: Config
    options: Mapping[str, str | Path]
    runtime: Runtime
    excluded: Dataset | None = None

    def training_subset(self, dataset: Dataset, images: Artifact) -> TrainingSubset:
        """Choose the questions that the run, and every stage trained for it, may learn from."""
        return training_subset(self.workspace, dataset, images, self.config.train_fraction, self.excluded)


class RunInputs(NamedTuple):
    """The artifacts that a run is made from, by role, and its training questions, unless it needs no training."""

    artifacts: dict[str, Artifact]
    subset: TrainingSubset | None


@dataclass(frozen=True)
class TrainingJob(Generic[Config]):
    """What `ModelKind.train` is asked to do. With `refit` there are two jobs, and the second has nothing held out.

    Attributes:
        held_out: The questions that choose the best epoch.
        out: The run's folder, where the model is saved.
        work: The folder for checkpoints, which survives a kill.
        first_metrics: In a refit, the metrics of the first job.
    """

    spec: RunSpec[Config]
    train_examples: list[Example]
    held_out: list[Example]
    epochs: int
    runtime: Runtime
    out: Path
    work: Path
    first_metrics: Metrics


class ModelKind(ABC, Generic[Config]):
    """A kind of model: how to prepare its inputs, train it and load it.

    Attributes:
        name: The model's name in the catalog.
        needs: What must be prepared for it.
        presets: Its config for each preset, "small" and "paper".
        options: The keywords of `vqa_train`, besides its config's fields, that it takes. They name files or other
            runs, which `inputs` turns into artifacts.
        photo_size: If it needs photos, the width and height that they are fitted into.
    """

    needs: ClassVar[Needs]
    options: ClassVar[tuple[str, ...]] = ()
    photo_size: ClassVar[Size] = DEFAULT_SIZE
    presets: Mapping[str, Config]

    def __init__(self, name: str) -> None:
        self.name = name

    def inputs(self, request: RunRequest[Config]) -> RunInputs:
        """Find or build the artifacts that a run is made from, and refuse a request that the model cannot meet.

        By default these are the dataset and whatever `needs` asks for. Override this to add others.
        """
        return self.dataset_inputs(request, self.open_dataset(request))

    def train(self, job: TrainingJob[Config]) -> tuple[FitResult, Metrics]:
        """Train a model, save it in `job.out`, and return the result of `fit` with any metrics of its own."""
        raise NotImplementedError(f"{type(self).__name__} needs training, so it must implement train().")

    @abstractmethod
    def load(self, run: Artifact, runtime: Runtime, graph: Artifact | None = None) -> Predictor[Any]:
        """Load a stored run for answering. `graph` is the workspace's own, for looking up related facts."""

    def learns_from_held_out(self, spec: RunSpec[Config]) -> bool:
        """Return whether `train` fits weights to the held-out questions, which then cannot be scored."""
        return False

    def fitted_images(self, spec: RunSpec[Config]) -> frozenset[str]:
        """Return the identities of the images that any weights which ship with the model were fitted to."""
        return frozenset()

    def read_spec(self, run: Artifact) -> RunSpec[Config]:
        """Read the config and the inputs that a stored run was made with."""
        config = msgspec.convert(run.settings["config"], type(self.presets["small"]), strict=False)
        inputs = {role: run.input(role) for role in run.manifest["inputs"]}
        return RunSpec(self.name, config, inputs)

    def open_dataset(self, request: RunRequest[Config]) -> Dataset:
        """Open the requested dataset. A model that trains on features gets OK-VQA if the workspace has none."""
        if self.needs.features and self.needs.training:
            return prerequisites.training_dataset(request.workspace, request.dataset)
        return Dataset.open(request.workspace, request.dataset)

    def dataset_inputs(self, request: RunRequest[Config], dataset: Dataset) -> RunInputs:
        """Return the dataset with the photos, features and training questions that `needs` asks for. It may be slow."""
        artifacts = {"dataset": dataset.artifact}
        images = dataset.artifact
        if self.needs.photos:
            images = store_photos(request.workspace, dataset, self.photo_size)
            artifacts["pictures"] = images
        if self.needs.features:
            images = prerequisites.features(request.workspace, dataset, request.runtime).artifact
            artifacts["features"] = images
        subset = request.training_subset(dataset, images) if self.needs.training else None
        return RunInputs(artifacts, subset)
