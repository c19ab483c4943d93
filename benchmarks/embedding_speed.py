"""Embedding training against the limit that the fp32 matrix product sets.

ComplEx on 1.5M concepts and 47 relations: batch 5,000, 1,000 shared negatives, both directions.
256 reals on a CPU and 1,024 on a GPU. The real loop runs twice; the first run warms up and compiles.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import median_seconds, print_table

from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.task import KgeTask
from kbtools.embeddings.training import train
from kbtools.training.runtime import Runtime

CONCEPTS = 1_500_000
RELATIONS = 47
BATCH = 5000
NEGATIVES = 1000


def fp32_limit(dim: int, device: torch.device) -> float:
    """Measure the triples a second if only the three products of each direction took any time."""
    queries = torch.randn(2 * BATCH, dim, device=device)
    negatives = torch.randn(NEGATIVES, dim, device=device)
    scores = queries @ negatives.T
    return BATCH / (3 * median_seconds(lambda _: torch.mm(queries, negatives.T, out=scores)[0, 0].item(), range(30)))


def triples_per_second(runtime: Runtime, dim: int, steps: int, concepts: int = CONCEPTS, batch: int = BATCH) -> float:
    triples = np.random.default_rng(0).integers(
        [concepts, RELATIONS, concepts], size=(steps * batch, 3), dtype=np.int32
    )
    half = NEGATIVES // 2
    config = KgeConfig(dim=dim, epochs=1, batch_size=batch, uniform_negatives=half, batch_negatives=half)
    task = KgeTask(config, concepts, RELATIONS, compiled=runtime.torch_device.type == "cuda")  # as for any long run
    for subset in (triples[: 5 * batch], triples):
        with tempfile.TemporaryDirectory() as folder:
            _, fit_result = train(task, subset, runtime, Path(folder))
    return len(triples) / fit_result.seconds


def main() -> None:
    device = Runtime().torch_device
    dim, steps = (1024, 4000) if device.type == "cuda" else (256, 150)
    limit = fp32_limit(dim, device)
    rates = {precision: triples_per_second(Runtime(precision=precision), dim, steps) for precision in ("bf16", "fp32")}
    rows = [(name, f"{rate:,.0f}", rate / limit) for name, rate in rates.items()]
    print_table(
        [f"On {device.type}", "Triples/s", "Over the fp32 limit"], [*rows, ("fp32 limit", f"{limit:,.0f}", 1.0)]
    )


if __name__ == "__main__":
    main()
