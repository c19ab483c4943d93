"""Find the artifacts and the unfinished work that nothing needs, and delete them safely."""

import json
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kbtools.errors import BadInput, KbtoolsError
from kbtools.workspace.artifact import ARTIFACT_ID, MANIFEST, Artifact, recorded_inputs
from kbtools.workspace.kinds import GRAPH, KINDS, ROLES, kind_named, stages_of
from kbtools.workspace.workspace import STAGED_INPUTS, Workspace

ABANDONED_AFTER_DAYS = 7
DELETING_PREFIX = "deleting-"
_STAGING_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}")


@dataclass(frozen=True)
class PrunePlan:
    """What `prune` may delete, and what it keeps only because it was not named.

    Attributes:
        unneeded: The ids of the artifacts to delete.
        abandoned: The stopped work to delete, as "staging/NAME".
        last_in_use: The ids that are kept because a ref last stood for them.
        resumable: The stopped work that is kept because a rerun would resume it.
    """

    unneeded: list[str]
    abandoned: list[str]
    last_in_use: list[str]
    resumable: list[str]


def plan_pruning(workspace: Workspace, requested: Sequence[str], locks: ExitStack) -> PrunePlan:
    """Decide what to delete.

    Args:
        workspace: The workspace.
        requested: The artifacts and stopped work that the user named. If there are none, everything unneeded goes.
        locks: Takes the locks that keep the plan true. Hold them until `mark_for_deletion` has returned.

    Raises:
        BadInput: If something named does not exist, or is still needed.
    """
    if workspace.is_writable and (workspace.stored_ids() or unfinished_work(workspace)):
        locks.enter_context(workspace.lease.pruning_paused())
    work = {f"staging/{folder.name}": folder for folder in unfinished_work(workspace)}
    stopped = [name for name in work if locks.enter_context(_lock_if_stopped(workspace, work[name]))]
    named = [f"staging/{name}" if f"staging/{name}" in work else name for name in requested]
    if named:
        abandoned = [name for name in stopped if name in named]
    else:
        abandoned = [name for name in stopped if _is_abandoned(workspace, work[name])]

    inputs_of_kept_work = _staged_inputs(folder for name, folder in work.items() if name not in abandoned)
    named_artifacts = [name for name in named if name not in abandoned]
    unneeded, last_in_use = _unneeded_artifacts(workspace, inputs_of_kept_work, named_artifacts)
    if named:
        roots = named + _staged_inputs(work[name] for name in abandoned)
        freed = _with_inputs(workspace, roots)
        # A follower goes as soon as one of its inputs does, even if the others stay.
        freed |= {other for other in unneeded if _follows_any(workspace, other, freed.intersection(unneeded))}
        unneeded = [artifact_id for artifact_id in unneeded if artifact_id in freed]
    resumable = [name for name in stopped if name not in abandoned]
    return PrunePlan(unneeded, abandoned, last_in_use, resumable)


def mark_for_deletion(workspace: Workspace, plan: PrunePlan) -> None:
    """Rename a plan's folders, so that a kill leaves nothing half deleted to be reused, and no look-up waits long."""
    folders = [workspace.artifacts / artifact_id for artifact_id in plan.unneeded]
    folders += [workspace.root / name for name in plan.abandoned]
    for folder in folders:
        marked = folder.with_name(DELETING_PREFIX + folder.name)
        shutil.rmtree(marked, ignore_errors=True)
        folder.rename(marked)


def delete_marked(workspace: Workspace) -> None:
    """Delete the folders that this `prune` or a killed one has marked."""
    folders = [*workspace.artifacts.glob(f"*/{DELETING_PREFIX}*"), *workspace.staging.glob(f"{DELETING_PREFIX}*")]
    for folder in folders:
        if _is_marked(folder) and folder.is_dir() and not folder.is_symlink():
            with suppress(FileNotFoundError):  # another `prune` is at it too
                shutil.rmtree(folder)


def unfinished_work(workspace: Workspace) -> list[Path]:
    """Return the folders in `staging/` that kbtools made."""
    folders = (path.parent for path in workspace.staging.glob(f"*/{STAGED_INPUTS}"))
    return sorted(folder for folder in folders if _STAGING_NAME.fullmatch(folder.name) and not _is_marked(folder))


def _is_marked(folder: Path) -> bool:
    name = folder.name.removeprefix(DELETING_PREFIX)
    is_ours = ARTIFACT_ID.fullmatch(f"{folder.parent.name}/{name}") or _STAGING_NAME.fullmatch(name)
    return name != folder.name and bool(is_ours)


def _staged_inputs(folders: Iterable[Path]) -> list[str]:
    """Return the ids of the artifacts that the work in some staging folders reads."""
    ids: list[str] = []
    for folder in folders:
        with suppress(FileNotFoundError, ValueError, AttributeError):
            ids += json.loads((folder / STAGED_INPUTS).read_bytes()).values()
    return ids


def _is_abandoned(workspace: Workspace, folder: Path) -> bool:
    """Return whether stopped work gives a rerun nothing to resume from, is finished already, or is a week old."""
    kind, _, digest = folder.name.rpartition("-")
    has_checkpoint = any(path.is_file() for path in (folder / "work").rglob("*"))
    if not has_checkpoint and not _staged_inputs([folder]):
        return True
    if any((workspace.artifacts / kind).glob(f"{digest}-*")):
        return True
    last_written = max(path.stat().st_mtime for path in folder.rglob("*") if path.is_file())
    return time.time() - last_written > ABANDONED_AFTER_DAYS * 24 * 3600


@contextmanager
def _lock_if_stopped(workspace: Workspace, folder: Path) -> Iterator[bool]:
    """Yield whether no command is working in a staging folder. If none is, none can start during the block."""
    from filelock import FileLock

    lock = FileLock(folder.with_suffix(".lock"))
    try:
        if workspace.is_writable:
            lock.acquire(blocking=False)
    except (TimeoutError, PermissionError):
        yield False
        return
    try:
        yield folder.exists()
    finally:
        lock.release()


def _unneeded_artifacts(
    workspace: Workspace, staged_inputs: list[str], named: list[str]
) -> tuple[list[str], list[str]]:
    """Return the ids that may be deleted, and those that are kept only because they were last in use."""
    stored = [name for name in workspace.stored_ids() if (workspace.artifacts / name / MANIFEST).is_file()]
    required = _with_inputs(workspace, _ids_in_use(workspace) + staged_inputs)
    last_replaced = {old_id for ref in workspace.all_refs() for old_id in ref.history().replaced[:1]}
    if not named:
        last_replaced.update(_seeds(workspace, stored, _with_followers(workspace, required)))
    last_in_use = sorted(last_replaced.intersection(stored).difference(required, named))
    needed = required | _with_inputs(workspace, last_in_use)
    for name in named:
        if name not in stored:
            raise BadInput(
                f"{name} is not an artifact or stopped work in {workspace.root}. "
                f"Run {workspace.spell_command('prune')} to list them."
            )
        if name in required:
            raise BadInput(f"{name} is in use, or is an input of something that is. Replace that first.")
        if name in needed:
            dependents = [other for other in last_in_use if name in _with_inputs(workspace, [other])]
            raise BadInput(f"{name} is an input of {', '.join(dependents)}. Name that too.")
    needed = _with_followers(workspace, needed).difference(named)
    return [artifact_id for artifact_id in stored if artifact_id not in needed], last_in_use


def _seeds(workspace: Workspace, stored: list[str], in_use: set[str]) -> Iterator[str]:
    """Yield the newest artifact of each kind that seeds the next, unless one of that kind is in use already."""
    for kind in KINDS.values():
        ids = [artifact_id for artifact_id in stored if artifact_id.startswith(f"{kind.name}/")]
        if kind.seeds_next and ids and in_use.isdisjoint(ids):
            yield max(ids, key=lambda artifact_id: (workspace.artifacts / artifact_id / MANIFEST).stat().st_mtime)


def _ids_in_use(workspace: Workspace) -> list[str]:
    """Return the ids that refs point at, and that running commands have leased."""
    ids = list(workspace.lease.of_others()) if workspace.is_writable else []
    for role in ROLES:
        for ref in workspace.refs_of(role):
            lineage = ref.lineage()
            ids += lineage
            # A rerun mends a broken ref by reusing what is left. With no history, any of these may be that.
            if not lineage or (role == GRAPH.role and not _reaches_a_graph(workspace, lineage)):
                for kind in stages_of(role):
                    ids += workspace.stored_ids(f"{kind}/*")
    return ids


def _reaches_a_graph(workspace: Workspace, lineage: list[str]) -> bool:
    return any(artifact_id.startswith("graph/") for artifact_id in _with_inputs(workspace, lineage))


def _with_inputs(workspace: Workspace, roots: Iterable[str]) -> set[str]:
    """Return some artifact ids with those of all their inputs. Damaged and deleted artifacts are no obstacle."""
    ids: set[str] = set()
    pending = list(roots)
    while pending:
        artifact_id = pending.pop()
        if artifact_id not in ids:
            ids.add(artifact_id)
            pending += recorded_inputs(workspace.artifacts / artifact_id).values()
    return ids


def _with_followers(workspace: Workspace, ids: set[str]) -> set[str]:
    """Add the artifacts that stay or go with their inputs, such as evaluations, if those are all among `ids`."""
    followers = {}
    for artifact_id in workspace.stored_ids():
        if _is_follower(artifact_id):
            path = workspace.artifacts / artifact_id
            inputs = set(recorded_inputs(path).values())
            # An unreadable manifest lists no inputs either.
            if inputs or _is_intact(path):
                followers[artifact_id] = inputs
    while True:
        added = {follower for follower, inputs in followers.items() if inputs <= ids} - ids
        if not added:
            return ids
        ids = ids | added


def _follows_any(workspace: Workspace, artifact_id: str, ids: set[str]) -> bool:
    return _is_follower(artifact_id) and not ids.isdisjoint(_with_inputs(workspace, [artifact_id]))


def _is_follower(artifact_id: str) -> bool:
    return kind_named(artifact_id.partition("/")[0]).follows_inputs


def _is_intact(path: Path) -> bool:
    try:
        Artifact.open(path)
    except KbtoolsError:
        return False
    return True
