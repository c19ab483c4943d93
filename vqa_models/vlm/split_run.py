"""Set up a `vlm` run, trained or not, to answer a dataset's split with the workspace's cache."""

from functools import cached_property
from typing import Any

from kbtools.console.messages import argument
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.training.runtime import Runtime
from kbtools.vision.trained_images import training_images
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Workspace
from vqa_models.runs.naming import VLM_RUN
from vqa_models.runs.photo_split import PhotoSplit
from vqa_models.vlm.config import pinned_model
from vqa_models.vlm.predictor import VlmPredictor
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.vlm.untrained import Knowledge, engine_settings, untrained_predictor
from vqa_models.vlm.variant import Variant
from vqa_models.vlm.verifier import fitted_images


class SplitRun:
    """A `vlm` run with the questions of a split that it may be scored on. `run` is None for the untrained one.

    Attributes:
        photo_split: The questions and their photos.
        description: The `knowledge`, the `base` model and any `control`, to be shown beside the score.
    """

    def __init__(
        self,
        workspace: Workspace,
        run: Artifact | None,
        variant: Variant,
        dataset: Dataset,
        split: str,
        runtime: Runtime,
        skip_seen: bool,
    ) -> None:
        self._workspace = workspace
        self._run = run
        self._variant = variant
        self._runtime = runtime
        self.description: dict[str, Any]
        if run is None:
            knowledge = Knowledge.in_use(workspace, variant.sources)
            self._inputs = knowledge.artifacts
            self.description = {"knowledge": knowledge.sources, "base": pinned_model()}
            trained_on = set(fitted_images(knowledge.sources))
        else:
            self._inputs = {"run": run}
            self.description = {"knowledge": run.settings["knowledge"], "base": run.settings["config"]["base"]}
            trained_on = training_images([run])
        if variant.shuffled:
            if not self.description["knowledge"]:
                raise BadInput(f"{argument('control', 'shuffled')} scrambles the knowledge, and there is none.")
            self.description["control"] = "shuffled"
        self.photo_split = PhotoSplit(workspace, dataset, split, trained_on, skip_seen)

    def recipe(self) -> Recipe:
        """Return all that decides the evaluation."""
        settings = self.description | engine_settings(self._runtime) | self.photo_split.settings()
        return Recipe(kinds.EVALUATION, settings, self._inputs | {"dataset": self.photo_split.dataset.artifact})

    @cached_property
    def predictor(self) -> VlmPredictor:
        """The run, ready for the split's questions."""
        cache = self._workspace.cache if self._workspace.is_writable else None
        if self._run is None:
            predictor = untrained_predictor(self._workspace, self._variant.sources, self._runtime, cache)
        else:
            from vqa_models.vlm.vlm_kind import VlmKind  # loads sentence-transformers

            predictor = VlmKind(VLM_RUN).open(self._run, self._runtime, cache)
        if self._variant.shuffled:
            photos = self.photo_split.photos
            predictor.shuffle(
                Query(LazyPhoto.of(photos[each.image]), each.question) for each in self.photo_split.examples
            )
        return predictor
