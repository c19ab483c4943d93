"""`status` and `prune`."""

import json
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from kbtools.errors import KbtoolsError
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import ROLES, STAGED_INPUTS, Workspace

HEADLINES = ("nodes", "edges", "splits", "images", "articles", "sentences", "accuracy", "held_out_accuracy")
REPLACEABLE = ("graph", "embeddings", "dataset", "features", "captions", "wikipedia", "articlenet")


def status(workspace: Workspace, verify: bool = False) -> dict[str, Any]:
    """What is in use. A `stale` entry still works, from inputs that have been rebuilt since.

    `verify` reads every file, to find damage that left its size alone.
    """
    entries, problems = [], _installation_problems()
    for role in ROLES:
        for name in workspace.names(role):
            try:
                entries.append((role, name, list(workspace.require(role, name).lineage())))
            except KbtoolsError as error:
                problems.append(str(error))
    for artifact in {each.id: each for _, _, lineage in entries for each in lineage}.values() if verify else ():
        try:
            artifact.verify()
        except KbtoolsError as error:
            problems.append(str(error))
    current = {each.id for role, _, lineage in entries for each in (lineage if role == "conceptnet" else lineage[:1])}
    in_use = [
        {
            "role": role,
            "name": name,
            "artifact": lineage[0].id,
            "stale": any(each.kind in REPLACEABLE and each.id not in current for each in lineage),
            "summary": _summary(lineage if role == "conceptnet" else lineage[:1]),
        }
        for role, name, lineage in entries
    ]
    unfinished = [path.parent.name for path in _unfinished(workspace)]
    return {
        "workspace": str(workspace.root),
        "in_use": in_use,
        "unfinished": unfinished,
        "problems": list(dict.fromkeys(problems)),
    }


def prune(workspace: Workspace, delete: bool = False) -> dict[str, Any]:
    """List, and with `delete` remove, the artifacts that no ref, unfinished work or running command needs."""
    with workspace.lease.pruning_paused() if workspace.is_writable else nullcontext():
        needed = _needed(workspace)
        spare = [path for path in sorted(workspace.artifacts.glob("*/*")) if not _is_needed(path, needed)]
        listed = [{"artifact": f"{path.parent.name}/{path.name}", "bytes": _size(path)} for path in spare]
        for path in spare if delete else ():
            # Renamed first, so that a kill leaves no half-deleted artifact to be reused.
            shutil.rmtree(path.rename(path.with_name(f"deleting-{path.name}")))
    return {"deleted" if delete else "would_delete": listed}


def _needed(workspace: Workspace) -> set[str]:
    """Refs are read last, since a command that ends meanwhile has set its ref by then."""
    held = list(workspace.lease.of_others()) if workspace.is_writable else []
    for path in _unfinished(workspace):
        with suppress(FileNotFoundError):
            held += json.loads(path.read_text("utf-8")).values()
    paths = (workspace.artifacts / each for each in held)
    roots: list[Artifact | None] = [Artifact.open(path) for path in paths if path.exists()]
    roots += [workspace.lookup(role, name) for role in ROLES for name in workspace.names(role)]
    return {each.id for root in roots if root for each in root.lineage()}


def _installation_problems() -> list[str]:
    if all(any(distributions(name=name)) for name in ("faiss-cpu", "faiss-gpu")):
        return ["faiss-cpu and faiss-gpu overwrite each other. Uninstall both, then install kbtools again."]
    return []


def _summary(artifacts: list[Artifact]) -> dict[str, Any]:
    known = {key: value for artifact in artifacts for key, value in artifact.metrics.items()}
    settings = {key: each.settings[key] for each in artifacts for key in ("scorer", "dim") if key in each.settings}
    return {key: known[key] for key in HEADLINES if key in known} | settings


def _unfinished(workspace: Workspace) -> Iterator[Path]:
    return iter(sorted(workspace.staging.glob(f"*/{STAGED_INPUTS}")))


def _is_needed(path: Path, needed: set[str]) -> bool:
    if path.parent.name != "evaluation" or path.name.startswith("deleting-"):
        return f"{path.parent.name}/{path.name}" in needed
    return Artifact.open(path).manifest["inputs"]["run"] in needed  # a run's predictions stay with it


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
