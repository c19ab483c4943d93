"""Choose, when a run answers, which knowledge it uses. Needs no torch."""

from collections.abc import Iterable
from dataclasses import dataclass

from kbtools.console.messages import argument, command
from kbtools.errors import BadInput
from kbtools.runtime.config import choose
from kbtools.workspace.artifact import Artifact
from vqa_models.catalog import PASSAGE_ROLES, parse_knowledge
from vqa_models.runs.naming import VLM_RUN

KnowledgeChoice = str | Iterable[str] | None


@dataclass(frozen=True)
class Variant:
    """How a `vlm` run is to answer.

    Attributes:
        sources: For the untrained run, the sources of passages to use, or None for whichever the workspace has.
        shuffled: Give each question the facts and sentences of another, as a control.
    """

    sources: tuple[str, ...] | None = None
    shuffled: bool = False


def is_vlm(run: Artifact | None) -> bool:
    """Return whether a run is the untrained `vlm`, which has no artifact, or was trained from it."""
    return run is None or run.settings["model"] == VLM_RUN


def choose_variant(
    name: str, run: Artifact | None, knowledge: KnowledgeChoice = None, control: str = "none"
) -> Variant:
    """Return what a run's name, such as "vlm:none", and the user's options ask for.

    Raises:
        BadInput: If that is not something that this run can do without being trained again.
    """
    is_shuffled = choose(argument("control"), control, ("none", "shuffled")) == "shuffled"
    sources = None if knowledge is None else parse_knowledge(None, knowledge)
    if run is not None:
        return _of_trained_run(name, run, sources, is_shuffled)
    _, _, suffix = name.partition(":")
    if suffix == "shuffled":
        is_shuffled = True
    elif suffix and sources is not None:
        raise BadInput(f"{name} already says which knowledge to use. Leave out {argument('knowledge')}.")
    elif suffix:
        sources = parse_knowledge(None, suffix)
    if trained := [source for source in sources or () if source not in PASSAGE_ROLES]:
        remedy = command("vqa_train", model=VLM_RUN, knowledge=",".join([*PASSAGE_ROLES, *trained]))
        raise BadInput(f"Untrained, vlm uses facts, sentences or none. For {' and '.join(trained)}, run: {remedy}")
    return Variant(sources, is_shuffled)


def _of_trained_run(name: str, run: Artifact, sources: tuple[str, ...] | None, is_shuffled: bool) -> Variant:
    own_sources = run.settings["knowledge"]
    is_control = run.settings["config"].get("control") == "shuffled"
    if sources is not None and set(sources) != set(own_sources):
        raise BadInput(
            f"{name} was trained with {argument('knowledge', ','.join(own_sources) or 'none')}, and answers only with "
            f"that. Train another run, or name the run {VLM_RUN}."
        )
    if is_shuffled and not is_control and not is_vlm(run):
        remedy = command("vqa_train", model=run.settings["model"], control="shuffled")
        raise BadInput(f"{name} needs a control that is trained as it was. Run, with the same options: {remedy}")
    return Variant(shuffled=is_shuffled or is_control)
