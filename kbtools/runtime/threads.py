"""Make torch's threads share the processor with other programs, and keep within a container's CPU limit.

By default an OpenMP thread spins for milliseconds while it waits. On a busy machine it then takes the core from the
thread that it waits for, and training takes several times as long as on one thread. The user's own settings are kept.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WAIT_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
# For GNU's OpenMP and for LLVM's. With no spin at all, waking the threads slows an idle machine by a third.
SHORT_SPIN = {"GOMP_SPINCOUNT": "4000", "KMP_BLOCKTIME": "1"}
COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
CGROUP = Path("/sys/fs/cgroup")

_threads_spin = False  # torch was loaded before its variables could be set


def set_thread_defaults() -> None:
    """Set the variables that OpenMP reads when it is loaded. Importing kbtools calls this."""
    global _threads_spin
    torch = sys.modules.get("torch")
    if not any(name in os.environ for name in WAIT_VARIABLES):
        os.environ.update(SHORT_SPIN)
        _threads_spin = torch is not None
    limit = container_cpus()
    if limit and limit < _usable_cpus() and not any(name in os.environ for name in COUNT_VARIABLES):
        os.environ["OMP_NUM_THREADS"] = str(limit)
        if torch and torch.get_num_threads() > limit and _is_default_count(torch.get_num_threads()):
            torch.set_num_threads(limit)


def container_cpus() -> int | None:
    """Return the CPU quota of this process's container, rounded up, or None if it has none."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        with suppress(OSError, ValueError):
            quota, period = (int(number) for name in files for number in (CGROUP / name).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


@contextmanager
def no_spinning() -> Iterator[None]:
    """Make waiting threads sleep inside this block, if the machine is busy and torch was loaded before `SHORT_SPIN`.

    GNU OpenMP has no call for that, but it stops spinning while it has more threads than there are processors. So a
    team of idle ones is kept until the block ends.
    """
    if not _threads_spin or sys.platform != "linux" or not _is_busy():
        yield
        return
    import ctypes
    from concurrent.futures import ThreadPoolExecutor

    openmp = ctypes.CDLL(sys.modules["torch._C"].__file__)  # which finds the symbols of the libraries that it links
    with ThreadPoolExecutor(1, "idle-openmp-team") as owner:
        if hasattr(openmp, "GOMP_parallel"):
            do_nothing = ctypes.CDLL(None).getpid
            owner.submit(openmp.GOMP_parallel, do_nothing, None, _usable_cpus() + 1, 0).result()
        yield


def _is_busy() -> bool:
    """Return whether torch's threads and the other tasks that Linux is running now outnumber the processors."""
    running_tasks = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    return running_tasks - 1 + sys.modules["torch"].get_num_threads() > _usable_cpus()


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _is_default_count(threads: int) -> bool:
    import psutil

    return threads in (_usable_cpus(), psutil.cpu_count(logical=False))
