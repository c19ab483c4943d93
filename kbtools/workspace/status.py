"""The `status`, `restore` and `prune` commands."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from kbtools.console.messages import argument
from kbtools.errors import BadInput, KbtoolsError, MissingArtifact
from kbtools.runtime.config import as_list
from kbtools.workspace import cleanup
from kbtools.workspace.artifact import Artifact, Summary
from kbtools.workspace.kinds import DATASET, FEATURES, ROLES
from kbtools.workspace.refs import CURRENT, Ref
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace


class RefName(TypedDict):
    """A ref's role and name."""

    role: str
    name: str


class RefEntry(RefName):
    """An artifact that a ref stands for, or stood for."""

    artifact: str
    summary: Summary


class InUseEntry(RefEntry):
    """An artifact in use. A stale one still works, from inputs that have been rebuilt since."""

    stale: bool


class OutdatedEntry(TypedDict):
    """An artifact that an older kbtools built with a known fault."""

    artifact: str
    advice: str


class StatusResult(TypedDict):
    """What `status` returns."""

    workspace: str
    in_use: list[InUseEntry]
    replaced: list[RefEntry]
    unfinished: list[str]
    outdated: list[OutdatedEntry]
    problems: list[str]
    next_steps: list[str]


class RestoreResult(TypedDict):
    """What `restore` returns. The optional keys are the artifact's summary."""

    restored: list[RefName]
    artifact: str
    nodes: NotRequired[int]
    edges: NotRequired[int]
    edits: NotRequired[dict[str, int]]
    scorer: NotRequired[str]
    dim: NotRequired[int]
    encoder: NotRequired[str]
    splits: NotRequired[dict[str, int]]
    images: NotRequired[int]
    articles: NotRequired[int]
    sentences: NotRequired[int]
    accuracy: NotRequired[float]
    held_out_accuracy: NotRequired[float]


class PruneEntry(TypedDict):
    """An artifact or, with no summary, some stopped work."""

    artifact: str
    bytes: int
    summary: NotRequired[Summary]


class AbandonedEntry(TypedDict):
    """Stopped work that `prune` deletes."""

    work: str
    bytes: int


class PruneResult(TypedDict, total=False):
    """What `prune` returns."""

    deleted: list[PruneEntry]
    would_delete: list[PruneEntry]
    abandoned: list[AbandonedEntry]
    kept_unless_named: list[PruneEntry]


def status(workspace: WorkspaceLike = None, verify: bool = False) -> StatusResult:
    """Report what a workspace holds, and what to do next.

    Args:
        workspace: The workspace or its path.
        verify: Read every file of every artifact, to find damage that left its size alone.

    Returns:
        The artifacts `in_use`; those `replaced`, which `restore` brings back; `unfinished` work; `outdated`
        artifacts that should be rebuilt; `problems`; and suggested `next_steps`.
    """
    workspace = as_workspace(workspace)
    refs = workspace.all_refs()
    problems = _installation_problems()
    in_use: dict[Ref, Artifact] = {}
    for ref in filter(Ref.exists, refs):
        with _collecting_errors(problems):
            in_use[ref] = workspace.require(ref.role, ref.name)
            workspace.check(ref)
    if verify:
        for artifact_id in workspace.stored_ids():
            # A `prune` may be running.
            with _collecting_errors(problems), suppress(FileNotFoundError, MissingArtifact):
                Artifact.open(workspace.artifacts / artifact_id).verify()
    current = {stage.id: stage for artifact in in_use.values() for stage in artifact.stages()}
    faults = {artifact.id: artifact.known_fault() for artifact in current.values()}
    unfinished = [folder.name for folder in cleanup.unfinished_work(workspace)]
    return {
        "workspace": str(workspace.root),
        "in_use": [
            {
                "role": ref.role,
                "name": ref.name,
                "artifact": artifact.id,
                "stale": _is_stale(artifact, current),
                "summary": artifact.summary(),
            }
            for ref, artifact in in_use.items()
        ],
        "replaced": [
            {"role": ref.role, "name": ref.name, "artifact": old_id, "summary": _summary(workspace, old_id)}
            for ref in refs
            for old_id in ref.history().replaced
            if old_id not in current and (workspace.artifacts / old_id).exists()
        ],
        "unfinished": unfinished,
        "outdated": [
            {"artifact": artifact_id, "advice": f"An older kbtools built it. {fault}"}
            for artifact_id, fault in faults.items()
            if fault
        ],
        "problems": list(dict.fromkeys(problems)),
        "next_steps": ["Mend the problems listed above."] if problems else _next_steps(workspace, in_use),
    }


def _is_stale(artifact: Artifact, current: dict[str, Artifact]) -> bool:
    return any(ancestor.declaration.goes_stale and ancestor.id not in current for ancestor in artifact.lineage())


def _next_steps(workspace: Workspace, in_use: dict[Ref, Artifact]) -> list[str]:
    """Suggest what to run next, on the way from an empty workspace to answering a question."""
    spell = workspace.spell_command
    roles = {ref.role for ref in in_use}
    runs = [ref.name for ref in in_use if ref.role == "run"]
    datasets = [artifact for ref, artifact in in_use.items() if ref.role == "dataset"]
    steps = []
    if not roles and (workspace.root / "demo" / "refs").is_dir():
        steps.append(
            f"The demo has a workspace of its own. Use it with {argument('workspace', workspace.root / 'demo')}"
        )
    elif not roles:
        steps.append(f"To try everything on a small example, with no download: {spell('demo')}")
    if "conceptnet" not in roles:
        steps.append(f"To download ConceptNet and use it offline: {spell('build_conceptnet')}")
    if runs:
        steps.append(f"To ask about a photo: {spell('ask', 'PHOTO', 'QUESTION', run=runs[0])}")
    elif not datasets:
        steps.append(f"To train a model, first import its questions: {DATASET.how_to_make(spell)}")
    elif "features" in roles or any(dataset.settings.get("photos") for dataset in datasets):
        # Training extracts the features itself, from a dataset that was imported with its photos.
        steps.append(f"To train a model: {spell('vqa_train')}")
    else:
        steps.append(f"To train a model, first give the dataset its images: {FEATURES.how_to_make(spell)}")
    return steps


def _installation_problems() -> list[str]:
    if all(any(distributions(name=name)) for name in ("faiss-cpu", "faiss-gpu")):
        return ["faiss-cpu and faiss-gpu overwrite each other. Uninstall both, then install kbtools again."]
    return []


@contextmanager
def _collecting_errors(messages: list[str]) -> Iterator[None]:
    try:
        yield
    except KbtoolsError as error:
        messages.append(str(error))


def restore(workspace: WorkspaceLike, artifact: str) -> RestoreResult:
    """Put a replaced artifact back in use, under the name that it had. What it replaces can be restored in turn.

    A dataset comes back with its features, captions and ArticleNet, and a corpus with its dense index.

    Args:
        workspace: The workspace or its path.
        artifact: An id that the replacement's message gave, or that `status` lists under `replaced`.

    Returns:
        The refs that were `restored`, the `artifact`'s id, and its summary.
    """
    workspace = as_workspace(workspace)
    refs = [ref for ref in workspace.all_refs() if artifact in ref.lineage()[:1] + ref.history().replaced]
    if not refs:
        listing = workspace.spell_command("status")
        raise BadInput(f"{artifact} has not been in use in {workspace.root}. Choose from the ids that {listing} lists.")
    with workspace.lease.pruning_paused():
        if not (workspace.artifacts / artifact).exists():
            raise MissingArtifact(f"{artifact} has been deleted. Rerun the command that built it.")
        restored = Artifact.open(workspace.artifacts / artifact)
        for ref in refs:
            was_in_use = ref.lineage()[:1] == [artifact]
            companions = ref.history().companions.get(artifact, {})
            workspace.set_ref(ref.role, ref.name, restored)
            if not was_in_use:
                for role in ROLES[ref.role].companions:
                    _restore_companion(workspace, Ref(workspace.root, role, ref.name), companions.get(role))
    names = [{"role": ref.role, "name": ref.name} for ref in refs]
    return cast(RestoreResult, {"restored": names, "artifact": artifact} | restored.summary())


def _restore_companion(workspace: Workspace, ref: Ref, artifact_id: str | None) -> None:
    """Point a ref at what it had before, or at nothing: its present artifact suits the dataset that has just left."""
    names = [ref.name]
    if ref.read() and Ref(workspace.root, ref.role, CURRENT).read() == ref.read():
        names.append(CURRENT)
    earlier = None
    if artifact_id and (workspace.artifacts / artifact_id).exists():
        earlier = Artifact.open(workspace.artifacts / artifact_id)
    for name in names:
        if earlier:
            workspace.set_ref(ref.role, name, earlier)
        else:
            workspace.remove_ref(ref.role, name)


def prune(workspace: WorkspaceLike = None, delete: bool = False, artifacts: str | Sequence[str] = ()) -> PruneResult:
    """List or delete the artifacts that nothing needs, and abandoned work. Files that kbtools did not make stay.

    Args:
        workspace: The workspace or its path.
        delete: Delete them, instead of listing them.
        artifacts: Take only these ids, with the inputs that nothing else needs. What was last in use, and recent
            unfinished work (`staging/NAME`), go only if they are named here.

    Returns:
        `deleted` or `would_delete`; and, where there is any, `abandoned` work and what is `kept_unless_named`.
    """
    if not isinstance(delete, int):  # an id in this place would count as True, and delete everything unneeded
        raise BadInput(f"delete is True or False, not {delete!r}. Name what to prune with {argument('artifacts')}.")
    workspace = as_workspace(workspace)
    with ExitStack() as locks:
        plan = cleanup.plan_pruning(workspace, as_list(artifacts), locks)
        entries = [_prune_entry(workspace, artifact_id) for artifact_id in plan.unneeded]
        result: PruneResult = {"deleted": entries} if delete else {"would_delete": entries}
        if plan.abandoned:
            result["abandoned"] = [{"work": name, "bytes": _size(workspace.root / name)} for name in plan.abandoned]
        kept = [_prune_entry(workspace, artifact_id) for artifact_id in plan.last_in_use]
        for name in plan.resumable:
            kept.append({"artifact": name, "bytes": _size(workspace.root / name)})
        if kept:
            result["kept_unless_named"] = kept
        if delete:
            cleanup.mark_for_deletion(workspace, plan)
    if delete:
        cleanup.delete_marked(workspace)
    return result


def _prune_entry(workspace: Workspace, artifact_id: str) -> PruneEntry:
    size = _size(workspace.artifacts / artifact_id)
    return {"artifact": artifact_id, "bytes": size, "summary": _summary(workspace, artifact_id)}


def _summary(workspace: Workspace, artifact_id: str) -> Summary:
    try:
        return Artifact.open(workspace.artifacts / artifact_id).summary()
    except KbtoolsError:
        return {}


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
