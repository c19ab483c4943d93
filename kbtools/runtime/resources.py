"""Check, before a job starts, that it will fit in memory and on disk."""

import shutil
from contextlib import suppress
from pathlib import Path

from kbtools.console.messages import argument
from kbtools.errors import KbtoolsError
from kbtools.runtime.threads import CGROUP


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Raise unless `needed` bytes of memory are free. See `require_space` for the other arguments."""
    require_space(needed, free_memory(), "memory", job, remedy)


def require_disk(folder: Path, needed: float, job: str, remedy: str) -> None:
    """Raise unless `needed` bytes are free on the disk of `folder`, which need not exist yet."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    remedy = f"{remedy}, or use another {argument('workspace')}"
    require_space(needed, shutil.disk_usage(existing).free, f"disk space in {folder}", job, remedy)


def require_space(needed: float, free: float, what: str, job: str, remedy: str) -> None:
    """Raise `KbtoolsError` if more bytes are needed than are free.

    Args:
        needed: Bytes that the job will take.
        free: Bytes available.
        what: The resource, such as "GPU memory".
        job: The subject of the message.
        remedy: Its last sentence, with no full stop.
    """
    if needed > free:
        raise KbtoolsError(
            f"{job} needs about {_format_size(needed)} of {what}, and {_format_size(free)} is free. {remedy}."
        )


def free_memory() -> int:
    """Return the bytes that this process can still use, within the machine, its container and `ulimit -v`."""
    import psutil

    process = psutil.Process()
    free = [psutil.virtual_memory().available + psutil.swap_memory().free]
    with suppress(OSError, ValueError):  # no container, or one with no limit
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        free.append(int((CGROUP / "memory.max").read_text()) - int(usage["anon"]))
    if hasattr(psutil, "RLIMIT_AS"):
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            free.append(limit - process.memory_info().vms)
    return max(0, min(free))


def _format_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
