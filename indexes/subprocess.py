"""The vector index in another process, for callers that have loaded torch.

faiss and torch each bring an OpenMP runtime and CUDA libraries, and can crash each other.
"""

import logging
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from loky import BrokenProcessPool, ProcessPoolExecutor

from indexes.vectors import INDEX_FILE, SETTINGS_FILE, IndexReport, VectorIndex, build
from indexes.workers import start_pool, worker_pool

log = logging.getLogger("kbtools.indexes")


def build_in_subprocess(
    vectors_file: Path, folder: Path, rows: int | None = None, allow_gpu: bool = True
) -> IndexReport:
    """Run `build` in a worker, and again on the CPU if faiss raises an error or, as on a CUDA fault, aborts."""
    folder.mkdir(exist_ok=True)
    if allow_gpu:
        try:
            return _build_in_worker(vectors_file, folder, rows, allow_gpu=True)
        except RuntimeError as error:  # which `BrokenProcessPool` is too
            reason = "its process died" if isinstance(error, BrokenProcessPool) else str(error).partition("\n")[0]
            log.warning("Building the vector index again, without a GPU: %s", reason)
    try:
        return _build_in_worker(vectors_file, folder, rows, allow_gpu=False)
    except BrokenProcessPool:
        raise MemoryError("The process that builds the vector index was killed") from None


def _build_in_worker(vectors_file: Path, folder: Path, rows: int | None, allow_gpu: bool) -> IndexReport:
    # A folder of its own, so that a worker that outlives a killed command cannot write into a rerun's.
    with TemporaryDirectory(dir=folder) as scratch, worker_pool(1) as pool:
        report = pool.submit(build, vectors_file, Path(scratch), rows, allow_gpu).result()
        for name in (INDEX_FILE, SETTINGS_FILE):
            Path(scratch, name).rename(folder / name)
    return report


def search_in_subprocess(
    folder: Path, vectors_file: Path, queries: np.ndarray, count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Run `VectorIndex.search` in a worker that keeps the index open between calls."""
    return _search_pool().submit(_search, folder, vectors_file, queries, count).result()


@cache
def _search_pool() -> ProcessPoolExecutor:
    return start_pool(1)


@lru_cache(2)  # a server searches both the sentences and the concepts
def _open_index(folder: Path, vectors_file: Path) -> VectorIndex:
    return VectorIndex.open(folder, np.asarray(np.load(vectors_file, mmap_mode="r")))


def _search(folder: Path, vectors_file: Path, queries: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return _open_index(folder, vectors_file).search(queries, count)
