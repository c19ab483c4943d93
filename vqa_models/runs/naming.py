"""Find the run that a name means, and give a run its name without taking one from another run."""

from contextlib import nullcontext

from kbtools.console.messages import argument
from kbtools.errors import BadInput, MissingArtifact
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Workspace
from vqa_models.runs.config import RunConfig

VLM_RUN = "vlm"  # the run that every workspace has, though nothing is stored for it
VLM_VARIANTS = ("vlm:none", "vlm:facts", "vlm:sentences", "vlm:shuffled")


def run_names(workspace: Workspace) -> list[str]:
    """Return the names of a workspace's trained runs, and then `vlm`."""
    return list(dict.fromkeys([*workspace.names("run"), VLM_RUN]))


def find_run(workspace: Workspace, name: str | None) -> tuple[str, Artifact | None]:
    """Return a run's name and artifact. The artifact is None for `vlm`, unless a trained run has taken that name.

    With no name, this is the only trained run, or `vlm` if there is none. Each of `VLM_VARIANTS` is the untrained run.
    """
    if name in VLM_VARIANTS:
        return name, None
    stored = [ref.name for ref in workspace.refs_of("run")]  # even damaged ones, which must be reported
    if (name is None and not stored) or (name == VLM_RUN and name not in stored):
        return VLM_RUN, None
    if name is not None and name not in stored:
        remedy = "" if stored else f" Or train it. Run: {workspace.spell_command('vqa_train')}"
        raise MissingArtifact(f"No run is called {name!r}. Choose from: {', '.join(run_names(workspace))}.{remedy}")
    name = workspace.resolve_name("run", name)
    return name, workspace.require("run", name)


def default_name(model: str, knowledge: tuple[str, ...], config: RunConfig) -> str:
    """Return a name such as ban-kge, or ban-kge-seed1 for a seed other than 0."""
    parts = [model, *config.name_parts(knowledge)]
    if config.seed:
        parts.append(f"seed{config.seed}")
    return "-".join(parts)


def check_name(workspace: Workspace, name: str | None, recipe: Recipe, replace: bool) -> None:
    """Refuse, before training, a name that a different run has."""
    if name and not replace and _is_taken(workspace, name, recipe):
        raise BadInput(
            f"The run {name!r} has other settings or inputs. "
            f"Choose another {argument('name')}, or add {argument('replace', True)}."
        )


def name_run(
    workspace: Workspace, run: Artifact, recipe: Recipe, requested: str | None, default: str, replace: bool
) -> str:
    """Point the requested or the default name at a finished run, and return it. One that is taken gets a suffix.

    Raises:
        BadInput: If another command took the requested name during training. The run is kept, with the suffix.
    """
    preferred = requested or default
    # Names move only under this lock, and another command may be finishing at the same moment.
    with workspace.lease.pruning_paused() if workspace.is_writable else nullcontext():
        is_free = replace or not _is_taken(workspace, preferred, recipe)
        name = preferred if is_free else f"{preferred[:90]}-{recipe.digest[:6]}"
        workspace.set_ref("run", name, run)
    if requested and name != requested:
        raise BadInput(
            f"Another command took the name {requested!r} during training, so this run is kept as {name!r}. "
            f"To take the name from that run, rerun with {argument('replace', True)}."
        )
    return name


def _is_taken(workspace: Workspace, name: str, recipe: Recipe) -> bool:
    holder = workspace.lookup("run", name)
    return holder is not None and not recipe.matches(holder)
