"""The table of models by name. It imports a model only when asked, so listing them needs no torch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from kbtools.console.messages import argument
from kbtools.errors import BadInput
from kbtools.runtime.config import choose, comma_separated

if TYPE_CHECKING:
    from kbtools.training.runtime import Runtime
    from kbtools.workspace.artifact import Artifact
    from kbtools.workspace.workspace import Workspace
    from vqa_models.kind import ModelKind
    from vqa_models.predictor import Predictor

# The role of the artifact that each source of retrieved passages comes from.
PASSAGE_ROLES = {"facts": "conceptnet", "sentences": "wikipedia"}
TRAINED_KNOWLEDGE = ("kge", "articlenet")
KNOWLEDGE = (*PASSAGE_ROLES, *TRAINED_KNOWLEDGE)


@dataclass(frozen=True)
class Entry:
    """A model that has a `ModelKind` of its own.

    Attributes:
        location: The `ModelKind` subclass, as "module:Class".
        knowledge: The knowledge sources that the model can use.
        answers_in_bf16: Whether it answers in the runtime's precision, and not always in fp32. Its evaluations are
            then stored once for each precision.
    """

    location: str
    knowledge: tuple[str, ...] = ()
    answers_in_bf16: bool = False

    def load(self) -> Any:
        """Import and return the class at `location`."""
        module, name = self.location.split(":")
        return getattr(import_module(module), name)

    def kind(self, name: str) -> ModelKind[Any]:
        """Return the kind that trains and loads this model, which the catalog calls `name`."""
        return self.load()(name)


@dataclass(frozen=True)
class ClassifierEntry(Entry):
    """A classifier. Its `location` is a `Classifier` network, which `ClassifierKind` trains and loads."""

    knowledge: tuple[str, ...] = TRAINED_KNOWLEDGE

    def kind(self, name: str) -> ModelKind[Any]:
        """Return a `ClassifierKind` for this network."""
        from vqa_models.classification.classifier_kind import ClassifierKind

        return ClassifierKind(name, self.load())


CATALOG: dict[str, Entry] = {
    # ArticleNet's sentences are retrieved by the image's labels, so they would show q-only the image.
    "q-only": ClassifierEntry("vqa_models.classification.architectures.mlp:QuestionOnly", knowledge=("kge",)),
    "mlp": ClassifierEntry("vqa_models.classification.architectures.mlp:Mlp"),
    "ban": ClassifierEntry("vqa_models.classification.architectures.ban:Ban"),
    "mutan": ClassifierEntry("vqa_models.classification.architectures.mutan:Mutan"),
    "mcan": ClassifierEntry("vqa_models.classification.architectures.mcan:Mcan"),
    "mcan-kc": ClassifierEntry("vqa_models.classification.architectures.mcan:McanKc"),
    "ccan": ClassifierEntry("vqa_models.classification.architectures.ccan:Ccan"),
    "reader": Entry("vqa_models.reader.reader_kind:ReaderKind", knowledge=TRAINED_KNOWLEDGE),
    "nscl": Entry("vqa_models.nscl.nscl_kind:NsclKind"),
    "vlm": Entry("vqa_models.vlm.vlm_kind:VlmKind", knowledge=KNOWLEDGE),
}


def kind_named(model: str) -> ModelKind[Any]:
    """Import and return the kind of a model in the catalog."""
    return CATALOG[model].kind(model)


def kind_of(run: Artifact) -> ModelKind[Any]:
    """Import and return the kind of model that a stored run is."""
    model = run.settings["model"]
    if model not in CATALOG:
        raise BadInput(f"{run.path} is a run of {model!r}, which this kbtools lacks. Upgrade kbtools to use it.")
    return kind_named(model)


def load_run(run: Artifact, runtime: Runtime, graph: Artifact | None = None) -> Predictor[Any]:
    """Check a stored run's files, and load it as `ModelKind.load` does."""
    kind = kind_of(run)
    run.verify()  # damaged weights would still give answers
    return kind.load(run, runtime, graph)


def default_knowledge(workspace: Workspace, model: str) -> tuple[str, ...]:
    """Return the sources of passages that a model can use and a workspace has. Nothing needs training for these."""
    usable = CATALOG[model].knowledge
    return tuple(source for source, role in PASSAGE_ROLES.items() if source in usable and workspace.lookup(role))


def parse_knowledge(model: str | None, knowledge: str | Iterable[str]) -> tuple[str, ...]:
    """Return the sources in "kge,articlenet", in a list or in "none", ordered as in `KNOWLEDGE`.

    Raises:
        BadInput: If a source is unknown or, where a `model` is given, is not one that it can use.
    """
    accepted = ("none", *(CATALOG[model].knowledge if model else KNOWLEDGE))
    names = comma_separated(knowledge)
    if refused := [name for name in names if name.lower() in KNOWLEDGE and name.lower() not in accepted]:
        raise BadInput(f"{model} cannot use {', '.join(sorted(refused))}. Choose from: {', '.join(accepted)}.")
    sources = {choose(argument("knowledge"), name, accepted) for name in names}
    if "none" in sources and len(sources) > 1:
        raise BadInput(f"{argument('knowledge', 'none')} cannot be combined with a source. Give one or the other.")
    return tuple(source for source in KNOWLEDGE if source in sources)
