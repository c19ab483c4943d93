"""Keeping `prune` away from what a running command has built or reused, and has not yet put in use."""

import secrets
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any


def _lock(path: Path) -> Any:
    from filelock import FileLock  # slow to import, and look-ups never need it

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, thread_local=False)


class Lease:
    """A list of artifact ids. It counts while its lock is held, and the system frees that when a process dies."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / f"{secrets.token_hex(8)}.ids"
        self._held: Any = None

    def pruning_paused(self) -> AbstractContextManager[Any]:
        """Held by `prune` throughout, and by a build between finding an artifact and adding it here."""
        return _lock(self.folder / "prune.lock")

    def add(self, artifact_id: str) -> None:
        if self._held is None:
            self._held = _lock(self.path.with_suffix(".lock"))
            self._held.acquire()
            weakref.finalize(self, _end, self._held, self.path)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{artifact_id}\n")

    def of_others(self) -> Iterator[str]:
        """The ids that other commands hold. The lists of those that were killed are removed."""
        for path in sorted(set(self.folder.glob("*.ids")) - {self.path}):
            lock = _lock(path.with_suffix(".lock"))
            try:
                lock.acquire(blocking=False)
            except TimeoutError:
                with suppress(FileNotFoundError):
                    yield from path.read_text(encoding="utf-8").split()
            else:
                _end(lock, path)


def _end(lock: Any, path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        lock.release()
        path.with_suffix(".lock").unlink()
