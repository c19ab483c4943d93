"""The folder where artifacts are staged, published and named."""

import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kbtools.errors import BadInput, KbtoolsError, MissingArtifact
from kbtools.files.durable import checksum, replacing, sync
from kbtools.progress import log
from kbtools.ranks import Ranks, working_together
from kbtools.workspace.artifact import FORMAT_VERSION, MANIFEST, Artifact, Recipe, verify_all
from kbtools.workspace.leases import Lease

CURRENT = "current"
STAGED_INPUTS = "inputs.json"

# What a ref can stand for, and the command that makes one.
ROLES = {
    "conceptnet": "kbtools build-conceptnet",
    "dataset": "kbtools import-dataset okvqa FOLDER",
    "features": "kbtools extract-features FOLDER, or kbtools import-features FILE",
    "captions": "kbtools extract-features FOLDER --captions 2, or kbtools import-captions FILE",
    "wikipedia": "kbtools build-wikipedia FILE",
    "dense": "kbtools build-wikipedia FILE --dense",
    "articlenet": "kbtools train-articlenet",
    "run": "kbtools vqa-train",
}


@dataclass(frozen=True)
class Stage:
    """Where a build writes. `out` starts empty and becomes the artifact; `work` survives a kill."""

    out: Path
    work: Path


Build = Callable[[Stage], Mapping[str, Any]]


class Workspace:
    """`root`, else $KBTOOLS_WORKSPACE, else ./kbtools-workspace. Nothing is created until a build."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or os.environ.get("KBTOOLS_WORKSPACE") or "kbtools-workspace").expanduser()
        if self.root.is_file():
            raise BadInput(f"The workspace {self.root} is a file. Name a folder with --workspace.")
        self.artifacts = self.root / "artifacts"
        self.refs = self.root / "refs"
        self.staging = self.root / "staging"
        self.cache = self.root / "cache"
        self.lease = Lease(self.root / "leases")
        self._verified: set[str] = set()  # large features should be read through only once

    def publish(self, recipe: Recipe, build: Build, together: bool = False) -> Artifact:
        """The artifact that a recipe makes. Unless it exists, `build` writes it and returns its metrics.

        Under torchrun, one rank builds while the others wait; with `together`, all run `build`. They then
        share `work`, and only rank 0's `out` is kept.
        """
        with working_together() if together else nullcontext(Ranks()) as ranks:
            return self._lead(recipe, build, ranks) if ranks.leads else self._follow(build, ranks)

    def _lead(self, recipe: Recipe, build: Build, ranks: Ranks) -> Artifact:
        if artifact := self.finished(recipe):
            log.info("Reusing %s", artifact.id)
        else:
            with self._staged(recipe) as stage:
                # The command that we waited for may have made it.
                artifact = self.finished(recipe) or self._build(recipe, build, stage, ranks)
        ranks.leaders(artifact.id)
        return artifact

    def _build(self, recipe: Recipe, build: Build, stage: Stage, ranks: Ranks) -> Artifact:
        read = [each for source in recipe.inputs.values() for each in source.lineage()]
        verify_all(each for each in read if each.id not in self._verified)
        self._verified.update(each.id for each in read)
        ranks.leaders(stage.work.relative_to(self.root))
        metrics = build(stage)
        ranks.leaders(None)
        _seal(stage.out, recipe, metrics)
        # One recipe can give other weights on a GPU, and an old index must never meet new vectors.
        target = self.artifacts / recipe.kind / f"{recipe.digest}-{secrets.token_hex(3)}"
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.lease.pruning_paused():
            self.lease.add(f"{recipe.kind}/{target.name}")
            stage.out.rename(target)
        sync(target.parent)
        shutil.rmtree(stage.work)
        self._verified.add((artifact := Artifact.open(target)).id)
        return artifact

    def _follow(self, build: Build, ranks: Ranks) -> Artifact:
        """Rank 0 says either where to work, and later the artifact's id, or at once the id."""
        told: Any = ranks.leaders(None)
        if isinstance(told, Path):
            if not (self.root / told).is_dir():
                raise BadInput(f"Rank {ranks.rank} does not see rank 0's files. Put the workspace on a shared disk.")
            with tempfile.TemporaryDirectory(prefix="out-", dir=(self.root / told).parent) as discarded:
                build(Stage(Path(discarded), self.root / told))
            ranks.leaders(None)
            told = ranks.leaders(None)
        return Artifact.open(self.artifacts / told)

    def finished(self, recipe: Recipe) -> Artifact | None:
        with self.lease.pruning_paused() if self.is_writable else nullcontext():
            paths = sorted((self.artifacts / recipe.kind).glob(f"{recipe.digest}-*"))
            if paths and self.is_writable:
                self.lease.add(f"{recipe.kind}/{paths[0].name}")
        return Artifact.open(paths[0]) if paths else None

    @property
    def is_writable(self) -> bool:
        """False too before the first build."""
        return os.access(self.root, os.W_OK)

    def point(self, role: str, name: str, artifact: Artifact) -> None:
        """Put an artifact in use. This one rename is the only thing that other commands see of a build."""
        ref = self.refs / role / checked_name(name)
        if ref.exists() and ref.read_bytes() == artifact.id.encode():
            return  # so that finished work can be asked for in a read-only workspace
        with replacing(ref) as draft:
            draft.write_text(artifact.id, encoding="utf-8")

    def names(self, role: str) -> list[str]:
        return sorted(path.name for path in (self.refs / role).glob("[!.]*"))

    def lookup(self, role: str, name: str = CURRENT) -> Artifact | None:
        """What a ref points at, or None if the ref or its artifact has gone."""
        if name not in self.names(role):
            return None
        path = self.artifacts / (self.refs / role / name).read_text(encoding="utf-8", errors="replace").strip()
        return Artifact.open(path) if path.exists() else None

    def require(self, role: str, name: str = CURRENT) -> Artifact:
        if artifact := self.lookup(role, name):
            return artifact
        which = "" if name == CURRENT else f" for {name!r}"
        raise MissingArtifact(f"The workspace {self.root} has no {role}{which}. Run: {ROLES[role]}")

    def pick(self, role: str, name: str | None) -> str:
        """The name asked for or, left out, the only one there is."""
        names = self.names(role)
        if not names:
            self.require(role)
        if name is None and len(names) > 1:
            raise BadInput(f"This workspace has several {role}s: {', '.join(names)}. Name one with --{role}.")
        if name is not None and name not in names:
            raise MissingArtifact(f"No {role} is called {name!r}. Choose from: {', '.join(names)}.")
        return name or names[0]

    @contextmanager
    def _staged(self, recipe: Recipe) -> Iterator[Stage]:
        from filelock import FileLock, Timeout  # slow to import, and look-ups never need it

        if self.root.exists() and not self.is_writable:
            raise KbtoolsError(
                f"The workspace {self.root} is read-only, and lacks this {recipe.kind}. Copy it, and name the copy "
                "with --workspace."
            )
        folder = self.staging / f"{recipe.kind}-{recipe.digest}"
        stage = Stage(folder / "out", folder / "work")
        self.staging.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another command that is building the same %s", recipe.kind)
            lock.acquire()
        try:
            shutil.rmtree(stage.out, ignore_errors=True)
            stage.out.mkdir(parents=True)
            stage.work.mkdir(exist_ok=True)
            with replacing(folder / STAGED_INPUTS) as draft:
                draft.write_text(json.dumps(recipe.input_ids), encoding="utf-8")
            yield stage
        finally:
            shutil.rmtree(stage.out, ignore_errors=True)
            if not any(path.is_file() for path in stage.work.rglob("*")):  # nothing to resume
                shutil.rmtree(folder, ignore_errors=True)
            lock.release()


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+,=-]{0,99}", name):
        raise BadInput(f"{name!r} cannot be a name. Use up to 100 letters, digits and _ . + , = -")
    return name


def _seal(folder: Path, recipe: Recipe, metrics: Mapping[str, Any]) -> None:
    from importlib.metadata import version

    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = {
        "kind": recipe.kind,
        "format": FORMAT_VERSION,
        "recipe": recipe.digest,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "kbtools": version("kbtools"),
        "settings": recipe.settings,
        "inputs": recipe.input_ids,
        "sources": [asdict(source) for source in recipe.sources],
        "metrics": metrics,
        "credit": recipe.credit,
        "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in files},
        "checksums": {path.relative_to(folder).as_posix(): checksum(path) for path in files},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    for path in [*files, folder / MANIFEST, folder]:
        sync(path)
