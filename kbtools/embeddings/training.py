"""Train embeddings on arrays of triples."""

from pathlib import Path

import numpy as np
import torch

from kbtools.console.messages import argument, setting
from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.ranking import LinkModel, LinkRanking
from kbtools.embeddings.task import KgeTask, NegativeSampler
from kbtools.training.loop import FitResult, Schedule, fit, seed_torch
from kbtools.training.optim import linear_decay
from kbtools.training.runtime import Runtime

MIN_TRIPLES_TO_COMPILE = 30_000_000  # below this, compiling takes longer than it saves
PATIENCE = 8
INIT_CHUNK_ROWS = 65_536


def size_remedy() -> str:
    """Say what to change when the embeddings do not fit in memory or on the disk."""
    return f"Lower {setting('dim')}, or for ConceptNet {argument('max_nodes')}"


def new_task(config: KgeConfig, num_triples: int, num_concepts: int, num_relations: int, runtime: Runtime) -> KgeTask:
    """Check that the embeddings fit in memory, then seed torch and initialise them."""
    table_bytes = 4 * num_concepts * config.dim
    num_scores = 2 * min(num_triples, config.batch_size) * min(num_concepts, config.uniform_negatives)
    description = f"A table of {num_concepts:,} vectors"
    runtime.require_memory(table_bytes, table_bytes + 16 * num_scores, description, size_remedy())
    seed_torch(config.seed)
    is_long_run = num_triples * config.epochs >= MIN_TRIPLES_TO_COMPILE
    return KgeTask(config, num_concepts, num_relations, compiled=runtime.torch_device.type == "cuda" and is_long_run)


def init_from_word_vectors(task: KgeTask, rows: np.ndarray, vectors: np.ndarray) -> None:
    """Initialise the concepts in `rows` from word vectors of any width, which are centred in place.

    They are projected on their principal axes and rotated at random, so their angles are kept if they fit.
    """
    centred = torch.from_numpy(vectors)
    centred -= centred.mean(0)
    dim = task.config.dim
    principal_axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -dim:]
    rotation = torch.linalg.qr(torch.randn(dim, principal_axes.shape[1])).Q.T
    projection = principal_axes @ rotation
    for ids, chunk in zip(torch.from_numpy(rows).split(INIT_CHUNK_ROWS), centred.split(INIT_CHUNK_ROWS), strict=True):
        task.concepts.weight[ids] += torch.nn.functional.normalize(chunk @ projection) * task.config.init_length


def train(
    task: KgeTask, triples: np.ndarray, runtime: Runtime, folder: Path, validation: LinkRanking | None = None
) -> tuple[LinkModel, FitResult]:
    """Train a task's embeddings in place.

    Args:
        task: From `new_task`.
        triples: Ids [triples, 3] of start, relation and end.
        runtime: The device and precision.
        folder: Holds the checkpoint. Training resumes from one that is there.
        validation: Stop early, and keep the epoch with the best MRR on this.

    Returns:
        The trained model, and the training loop's result.
    """
    sampler = NegativeSampler(triples, len(task.concepts.weight), task.config)
    epochs = task.config.epochs
    priors = sampler.priors().to(runtime.torch_device)

    def current_model() -> LinkModel:
        return LinkModel(task.scorer, task.concepts.weight, task.relations.detach(), priors)

    if validation:
        task.validate = lambda _: validation.metrics(current_model())
    fit_result = fit(
        task,
        sampler.batches(),
        Schedule(epochs, linear_decay(epochs), patience=PATIENCE),
        runtime,
        folder,
        "Embeddings",
    )
    return current_model(), fit_result
