"""An artifact, and the recipe that makes one."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kbtools.errors import KbtoolsError
from kbtools.files.durable import checksum, sha256

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_ID = re.compile(r"[\w-]+/[\w-]+")
_FIELDS = {"recipe": str, "settings": dict, "inputs": dict, "metrics": dict, "credit": str, "files": dict}

_OPENED: ContextVar[dict[Path, "Artifact"]] = ContextVar("opened")


@dataclass(frozen=True)
class Artifact:
    """A finished, immutable folder. Only `Workspace.publish` makes one."""

    path: Path
    manifest: Mapping[str, Any]

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        try:
            manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
            if manifest["format"] > FORMAT_VERSION:
                raise KbtoolsError(f"{path} was written by a newer kbtools. Upgrade kbtools to read it.")
            intact = (
                all(isinstance(manifest[name], kind) for name, kind in _FIELDS.items())
                and all(_ID.fullmatch(each) for each in manifest["inputs"].values())
                and all((path / name).stat().st_size == size for name, size in manifest["files"].items())
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise _damaged(path)
        artifact = _OPENED.get({})[path] = cls(path, manifest)
        return artifact

    def verify(self) -> None:
        """Read every byte. Opening compares only sizes, so that a look-up stays quick."""
        for name, expected in self.manifest.get("checksums", {}).items():
            if checksum(self.path / name) != expected:
                raise _damaged(self.path)

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.path.name}"

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def metrics(self) -> dict[str, Any]:
        return self.manifest["metrics"]

    def input(self, role: str) -> "Artifact":
        """The very artifact that this one was made from, whatever has been built since."""
        return Artifact.open(self.path.parent.parent / self.manifest["inputs"][role])

    def has_input(self, role: str) -> bool:
        return role in self.manifest["inputs"]

    def lineage(self) -> Iterator["Artifact"]:
        """This artifact and everything it was made from."""
        yield self
        for role in self.manifest["inputs"]:
            yield from self.input(role).lineage()

    def find(self, kind: str) -> "Artifact | None":
        return next((artifact for artifact in self.lineage() if artifact.kind == kind), None)


def verify_all(artifacts: Iterable[Artifact]) -> None:
    for artifact in {each.path: each for each in artifacts}.values():
        artifact.verify()


@contextmanager
def naming_damage() -> Iterator[None]:
    """Each library fails in its own way on a damaged file, so after any surprise the files in use are checked."""
    opened: dict[Path, Artifact] = {}
    token = _OPENED.set(opened)
    try:
        yield
    except Exception as error:
        if not isinstance(error, KbtoolsError | MemoryError | BrokenPipeError):
            verify_all(each for each in opened.values() if each.path.exists())
        raise
    finally:
        _OPENED.reset(token)


def _damaged(path: Path) -> KbtoolsError:
    return KbtoolsError(f"{path} is damaged. Delete that folder and rerun the command that built it.")


@dataclass(frozen=True)
class Source:
    """A user's file, known by its content."""

    name: str
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Source":
        return cls(path.name, path.stat().st_size, sha256(path))


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a stage's output. Raise `version` when a fix changes that output."""

    kind: str
    version: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    sources: Sequence[Source] = ()
    credit: str = ""

    @property
    def input_ids(self) -> dict[str, str]:
        return {role: artifact.id for role, artifact in self.inputs.items()}

    @property
    def digest(self) -> str:
        parts = [self.kind, self.version, self.settings, self.input_ids, [s.sha256 for s in self.sources]]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def made(self, artifact: Artifact) -> bool:
        return artifact.manifest["recipe"] == self.digest
