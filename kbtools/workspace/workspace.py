"""The workspace: build an artifact in a staging folder, and publish it once it is whole."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.errors import BadInput, KbtoolsError
from kbtools.files.durable import atomic_write, sync
from kbtools.runtime.distributed import Ranks, join_process_group
from kbtools.runtime.threads import no_spinning
from kbtools.workspace.artifact import Artifact, Recipe, recorded_inputs, verify_all, write_manifest
from kbtools.workspace.ref_store import RefStore

STAGED_INPUTS = "inputs.json"  # in a staging folder: the ids that `prune` must spare for a rerun


@dataclass(frozen=True)
class Stage:
    """The folders that a build writes to.

    Attributes:
        out: Starts empty, and becomes the artifact.
        work: For checkpoints. It survives a kill, and is deleted once the artifact is published.
    """

    out: Path
    work: Path


Build = Callable[[Stage], Mapping[str, Any]]  # writes an artifact's files, and returns its metrics


class Workspace(RefStore):
    """A folder of immutable artifacts, with refs that say which are in use. Nothing is created until a build.

    `publish` builds an artifact, `set_ref` puts it in use, and `require` or `lookup` finds it again.

    Args:
        root: The folder. Default: $KBTOOLS_WORKSPACE, or else ./kbtools-workspace.
    """

    def __init__(self, root: str | Path | None = None) -> None:
        super().__init__(root)
        self._verified_ids: set[str] = set()  # large features should be read through only once

    @classmethod
    def of(cls, artifact: Artifact) -> "Workspace":
        """Open the workspace that holds an artifact."""
        return cls(artifact.path.parents[2])

    def publish(self, recipe: Recipe, build: Build, distributed: bool = False) -> Artifact:
        """Return the artifact that a recipe makes, building it unless it is stored already.

        Args:
            recipe: Everything that decides the artifact's content.
            build: Writes the artifact's files into `stage.out`, and returns its metrics.
            distributed: Under torchrun, run `build` on every rank. The ranks share `stage.work`, and only rank 0's
                `stage.out` is kept. Otherwise one rank builds while the others wait for its lock.
        """
        with join_process_group() if distributed else nullcontext(Ranks()) as ranks, no_spinning():
            if ranks.is_main:
                return self._publish_on_main_rank(recipe, build, ranks)
            return self._publish_on_other_rank(build, ranks)

    def find_finished(self, recipe: Recipe) -> Artifact | None:
        """Return the artifact that a recipe has made, if any. `prune` spares it for as long as this object lives."""
        with self._leasing() as lease:
            ids = self.stored_ids(f"{recipe.kind.name}/{recipe.digest}-*")
            if not ids:
                return None
            lease(ids[0])
        return Artifact.open(self.artifacts / ids[0])

    def _publish_on_main_rank(self, recipe: Recipe, build: Build, ranks: Ranks) -> Artifact:
        artifact = self.find_finished(recipe)
        if artifact:
            log.info("Reusing %s", artifact.id)
        else:
            with self._staged(recipe) as stage:
                # The command that we waited for may have made it.
                artifact = self.find_finished(recipe) or self._build(recipe, build, stage, ranks)
        ranks.broadcast(artifact.id)
        return artifact

    def _publish_on_other_rank(self, build: Build, ranks: Ranks) -> Artifact:
        """Receive the work folder if rank 0 has to build, and build beside it; then receive the artifact's id."""
        message: str | Path = ranks.broadcast("")
        if isinstance(message, Path):
            work = self.root / message
            if not work.is_dir():
                raise BadInput(f"Rank {ranks.rank} does not see rank 0's files. Put the workspace on a shared disk.")
            with tempfile.TemporaryDirectory(prefix="out-", dir=work.parent) as discarded:
                build(Stage(Path(discarded), work))
            ranks.barrier()
            message = ranks.broadcast("")
        return Artifact.open(self.artifacts / message)

    def _build(self, recipe: Recipe, build: Build, stage: Stage, ranks: Ranks) -> Artifact:
        """Verify the inputs, run the build, and rename its output into place."""
        ancestors = [ancestor for source in recipe.inputs.values() for ancestor in source.lineage()]
        verify_all(ancestor for ancestor in ancestors if ancestor.id not in self._verified_ids)
        self._verified_ids.update(ancestor.id for ancestor in ancestors)
        ranks.broadcast(stage.work.relative_to(self.root))
        metrics = build(stage)
        ranks.barrier()
        checksums = write_manifest(stage.out, recipe, metrics)
        artifact_id = self._new_id(recipe, checksums)
        target = self.artifacts / artifact_id
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.lease.pruning_paused():
            self.lease.add(artifact_id)
            stage.out.rename(target)
        sync(target.parent)
        shutil.rmtree(stage.work)
        self._verified_ids.add(artifact_id)
        return Artifact.open(target)

    def _new_id(self, recipe: Recipe, checksums: Mapping[str, int]) -> str:
        """Choose an id that a faithful rebuild gets again, so that what was made from a deleted artifact works again.

        The recipe is not enough: it can give other weights on a GPU, and an old index must never meet new vectors.
        """
        prefix = f"{recipe.kind.name}/{recipe.digest}-"
        if recipe.kind.is_deterministic:
            for stored_id in self.stored_ids():
                for input_id in recorded_inputs(self.artifacts / stored_id).values():
                    if input_id.startswith(prefix):
                        return input_id
        content = {name: value for name, value in checksums.items() if name != "metrics.jsonl"}  # it holds timings
        return prefix + hashlib.sha256(json.dumps(content).encode()).hexdigest()[:6]

    @contextmanager
    def _staged(self, recipe: Recipe) -> Iterator[Stage]:
        """Lock and prepare a recipe's staging folder. Afterwards, keep it only if a rerun could resume from it."""
        from filelock import FileLock, Timeout  # slow to import, and look-ups never need it

        kind = recipe.kind.name
        if self.root.exists() and not self.is_writable:
            raise KbtoolsError(
                f"The workspace {self.root} is read-only, and lacks this {kind}. Copy it, and name the copy "
                f"with {argument('workspace')}."
            )
        folder = self.staging / f"{kind}-{recipe.digest}"
        stage = Stage(folder / "out", folder / "work")
        self.staging.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another command that is building the same %s", kind)
            lock.acquire()
        try:
            shutil.rmtree(stage.out, ignore_errors=True)
            stage.out.mkdir(parents=True)
            stage.work.mkdir(exist_ok=True)
            with atomic_write(folder / STAGED_INPUTS) as draft:
                draft.write_text(json.dumps(recipe.input_ids), encoding="utf-8")
            yield stage
        finally:
            shutil.rmtree(stage.out, ignore_errors=True)
            if not any(path.is_file() for path in stage.work.rglob("*")):
                shutil.rmtree(folder, ignore_errors=True)
            lock.release()


WorkspaceLike = Workspace | str | os.PathLike[str] | None


def as_workspace(workspace: WorkspaceLike) -> Workspace:
    """Accept a `Workspace`, the path of one, or None for the default one."""
    if isinstance(workspace, Workspace):
        return workspace
    return Workspace(None if workspace is None else os.fspath(workspace))
