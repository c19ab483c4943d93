"""Nearest neighbours by cosine: exact for few vectors, compressed and re-ranked for many."""

import json
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

INDEX_FILE = "vectors.faiss"
SETTINGS_FILE = "search.json"
MAX_EXACT_SIZE = 1 << 23  # rows times width; scanning that many takes about a millisecond
CHUNK_ROWS = 32_768
RECALL_QUERIES = 500
RECALL_AT = 10
RECALL_TARGET = 0.97
MIN_SHORTLIST = 200  # candidates from a compressed index, which the full vectors re-rank
MAX_BYTES_SCANNED = 32 << 20  # a query then takes a few milliseconds, whatever the recall


class IndexReport(TypedDict):
    """What `build` made, and how well it agrees with brute force."""

    type: str  # "exact" or "compressed"
    vectors: int
    probes: int | None
    recall_at_10: float
    built_on: str  # "cpu" or "gpu"


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors [..., D] to unit length, as float32. Zero vectors stay zero."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


class VectorIndex:
    """A faiss index with the full vectors that it was built from. `probes` is its nprobe, or None if exact."""

    def __init__(self, index: Any, vectors: np.ndarray, probes: int | None) -> None:
        self.index = index
        self.vectors = vectors
        self.probes = probes

    @classmethod
    def open(cls, folder: Path, vectors: np.ndarray) -> "VectorIndex":
        """Load the index that `build` wrote into `folder` for these vectors."""
        import faiss

        settings = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        return cls(faiss.read_index(str(folder / INDEX_FILE)), vectors, settings["probes"])

    def search(self, queries: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the ids and cosines of up to `count` neighbours of each of `queries` [Q, D], nearest first."""
        import faiss

        queries = l2_normalize(queries)
        if self.probes is None:
            shortlists = self.index.search(queries, min(count, self.index.ntotal))[1]
        else:
            shortlist_size = min(max(MIN_SHORTLIST, 4 * count), self.index.ntotal)
            probes = faiss.SearchParametersIVF(nprobe=self.probes)
            shortlists = self.index.search(_pad_width(queries), shortlist_size, params=probes)[1]
        results = []
        for query, shortlist in zip(queries, shortlists, strict=True):
            ids = np.sort(shortlist[shortlist >= 0])
            cosines = l2_normalize(self.vectors[ids]) @ query
            best = np.argsort(-cosines, kind="stable")[:count]
            results.append((ids[best], cosines[best]))
        return results


def build(vectors_file: Path, folder: Path, rows: int | None = None, allow_gpu: bool = True) -> IndexReport:
    """Build an index that a CPU can open, and measure its recall against brute force.

    Args:
        vectors_file: A .npy file of vectors [N, D].
        folder: Where the index is written.
        rows: Index only this many of the first rows.
        allow_gpu: Cluster on the first GPU, if faiss has one.

    Raises:
        RuntimeError: The GPU is full, or gave wrong results.
    """
    import faiss

    vectors = np.load(vectors_file, mmap_mode="r")[:rows]
    on_gpu = allow_gpu and vectors.size > MAX_EXACT_SIZE and faiss.get_num_gpus() > 0
    if vectors.size <= MAX_EXACT_SIZE:
        index = VectorIndex(faiss.IndexFlatIP(vectors.shape[1]), vectors, None)
        index.index.add(l2_normalize(vectors))
    else:
        index = VectorIndex(_build_ivf_pq(vectors, on_gpu), vectors, 1)
    # The search depth is chosen on one sample of queries and the recall reported on another.
    sample = np.random.default_rng(0).permutation(len(vectors))[: 2 * RECALL_QUERIES]
    queries = l2_normalize(vectors[sample])
    thresholds = _kth_neighbour_cosines(vectors, queries)
    if index.probes is not None:
        _choose_probes(index, queries[1::2], thresholds[1::2])
    report: IndexReport = {
        "type": "exact" if index.probes is None else "compressed",
        "vectors": len(vectors),
        "probes": index.probes,
        "recall_at_10": _recall(index, queries[::2], thresholds[::2]),
        "built_on": "gpu" if on_gpu else "cpu",
    }
    with (folder / INDEX_FILE).open("wb") as file:
        faiss.write_index(index.index, faiss.PyCallbackIOWriter(file.write))
    (folder / SETTINGS_FILE).write_text(json.dumps(report), encoding="utf-8")
    return report


def _pad_width(vectors: np.ndarray) -> np.ndarray:
    """Pad the width with zeros to a multiple of 8, for the product quantiser."""
    padding = -vectors.shape[1] % 8
    return np.pad(vectors, ((0, 0), (0, padding))) if padding else vectors


def _build_ivf_pq(vectors: np.ndarray, on_gpu: bool) -> Any:
    import faiss

    rows = len(vectors)
    dim = _pad_width(vectors[:1]).shape[1]
    cells = max(1, min(int(rows**0.5), rows // 40))
    index = faiss.index_factory(dim, f"IVF{cells},PQ{dim // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
    index.cp.spherical = True
    sample = np.sort(np.random.default_rng(0).permutation(rows)[: 64 * cells])
    # Clustering and assigning to cells are nearly all of the work, and both go through the quantizer.
    cpu_quantizer = index.quantizer
    resources = faiss.StandardGpuResources() if on_gpu else None
    gpu_quantizer = faiss.index_cpu_to_gpu(resources, 0, faiss.IndexFlatIP(dim)) if on_gpu else None
    index.quantizer = gpu_quantizer or cpu_quantizer
    try:
        index.train(_pad_width(l2_normalize(vectors[sample])))
        for start in range(0, rows, CHUNK_ROWS):
            index.add(_pad_width(l2_normalize(vectors[start : start + CHUNK_ROWS])))
    finally:
        index.quantizer = cpu_quantizer
    if gpu_quantizer:
        cpu_quantizer.add(faiss.index_gpu_to_cpu(gpu_quantizer).reconstruct_n(0, cells))
        queries = _pad_width(l2_normalize(vectors[sample[:RECALL_QUERIES]]))
        on_cpu = cpu_quantizer.search(queries, 1)[0]
        if not np.allclose(gpu_quantizer.search(queries, 1)[0], on_cpu, atol=1e-2):
            raise RuntimeError("the GPU and the CPU disagree on the nearest centroids")
    return index


def _kth_neighbour_cosines(vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the cosine of each query's RECALL_AT-th neighbour by brute force, not counting the query itself."""
    count = min(RECALL_AT + 1, len(vectors))
    best = np.full((len(queries), count), -np.inf, np.float32)
    for start in range(0, len(vectors), CHUNK_ROWS):
        cosines = np.concatenate([best, queries @ l2_normalize(vectors[start : start + CHUNK_ROWS]).T], axis=1)
        cosines.partition(-count, axis=1)
        best = cosines[:, -count:].copy()
    return best.min(axis=1)


def _recall(index: VectorIndex, queries: np.ndarray, thresholds: np.ndarray) -> float:
    """Return the share of true neighbours found: results at least as near as each query's threshold."""
    results = index.search(queries, RECALL_AT + 1)
    found = [(cosines[1:] >= cutoff - 1e-6).sum() for (_, cosines), cutoff in zip(results, thresholds, strict=True)]
    return float(np.mean(found)) / max(1, min(RECALL_AT, len(index.vectors) - 1))


def _choose_probes(index: VectorIndex, queries: np.ndarray, thresholds: np.ndarray) -> None:
    """Raise `index.probes` until the recall reaches its target, or a query would scan too much."""
    cells = index.index.nlist
    max_probes = int(min(cells, max(1, cells * MAX_BYTES_SCANNED / (index.index.code_size * index.index.ntotal))))
    index.probes = min(8, max_probes)
    while index.probes < max_probes and _recall(index, queries, thresholds) < RECALL_TARGET:
        index.probes = min(max_probes, index.probes * 3 // 2)
