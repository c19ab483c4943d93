"""The run `vlm`, which every workspace has: a pretrained model, the workspace's knowledge and the shipped verifier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kbtools.console.messages import command
from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.runtime.pretrained import split_revision
from kbtools.training.runtime import Runtime
from kbtools.wikipedia.search import dense_index
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.vlm.cache import ENGINE_VERSION, CachedModel, ResultCache
from vqa_models.vlm.candidates import CandidateFinder
from vqa_models.vlm.config import model_name, pinned_model
from vqa_models.vlm.labels import CachedLabeller
from vqa_models.vlm.precision import batch_size_of, precision_of
from vqa_models.vlm.predictor import VlmPredictor
from vqa_models.vlm.verifier import shipped_digest, shipped_weights, sources_name

if TYPE_CHECKING:
    from vqa_models.vlm.query import AnswerModel


@dataclass(frozen=True)
class Knowledge:
    """The graph that facts come from and the corpus that sentences come from, each as `KnowledgeBase` takes it."""

    graph: Artifact | None
    corpus: Artifact | None

    @classmethod
    def in_use(cls, workspace: Workspace, sources: Sequence[str] | None) -> Self:
        """Return some of a workspace's knowledge, which must exist, or with None whichever it has."""
        find = workspace.lookup if sources is None else workspace.require
        graph = find("conceptnet") if sources is None or "facts" in sources else None
        corpus = find("wikipedia") if sources is None or "sentences" in sources else None
        return cls(graph, corpus and (dense_index(workspace) or corpus))

    @property
    def artifacts(self) -> dict[str, Artifact]:
        """The artifacts that there are, by "facts" and "sentences"."""
        return {source: each for source, each in (("facts", self.graph), ("sentences", self.corpus)) if each}

    @property
    def sources(self) -> list[str]:
        """The kinds of passage that there are."""
        return list(self.artifacts)

    def open(self, workspace: Workspace, runtime: Runtime) -> KnowledgeBase | None:
        """Open it for retrieval, or return None if there is none."""
        return KnowledgeBase(workspace, self.graph, self.corpus, runtime=runtime) if self.artifacts else None


def engine_settings(runtime: Runtime) -> dict[str, Any]:
    """Return what decides a model's answers besides its weights and its knowledge, for a recipe."""
    return {"engine": ENGINE_VERSION, "precision": precision_of(runtime), "verifier": shipped_digest()}


def open_model(name: str, runtime: Runtime, cache: Path | None, adapter: Path | None = None) -> AnswerModel:
    """Return a model, behind the cache in a folder if there is one."""
    if cache:
        return CachedModel(name, cache, runtime, adapter)

    from vqa_models.vlm.model import VisionLanguageModel

    return VisionLanguageModel(name, runtime, adapter)


def untrained_predictor(
    workspace: Workspace, sources: Sequence[str] | None, runtime: Runtime, cache: Path | None = None
) -> VlmPredictor:
    """Return the run `vlm`.

    Args:
        workspace: Where the knowledge is.
        sources: "facts", "sentences", both or neither. None takes whichever the workspace has.
        runtime: The device and precision.
        cache: A folder to keep the models' outputs in, as is worthwhile for a dataset.
    """
    knowledge = Knowledge.in_use(workspace, sources)
    weights = shipped_weights()

    def open_finder() -> CandidateFinder:
        model = open_model(pinned_model(), runtime, cache)
        labeller = CachedLabeller(workspace, knowledge.graph, runtime, ResultCache(cache) if cache else None)
        knowledge_base = knowledge.open(workspace, runtime)
        return CandidateFinder(
            model, knowledge_base, labeller if knowledge_base else None, weights, batch_size_of(runtime)
        )

    note = describe_knowledge(model_name(), knowledge)
    if sources is None and not knowledge.graph:
        note += f" For ConceptNet's facts or your own, run {command('build_conceptnet')}."
    if sources is None and not knowledge.corpus:
        note += f" For Wikipedia's sentences, run {command('build_wikipedia')}."
    return VlmPredictor(open_finder, weights.verifiers[sources_name(knowledge.sources)], note)


def describe_knowledge(model: str, knowledge: Knowledge) -> str:
    """Say in a sentence which model answered, and with what."""
    name, _ = split_revision(model)
    if not knowledge.sources:
        return f"{name} answered from the photo alone. It used no facts or sentences."
    return f"{name} proposed answers, which were checked against {' and '.join(knowledge.sources)}."
