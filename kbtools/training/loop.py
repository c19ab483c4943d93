"""The training loop that every model shares."""

import json
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from kbtools.console.messages import argument, setting
from kbtools.console.progress import log, progress
from kbtools.errors import KbtoolsError
from kbtools.runtime.allocator import reuse_freed_memory
from kbtools.runtime.config import require_at_least
from kbtools.runtime.distributed import current_ranks
from kbtools.runtime.prefetch import prefetch
from kbtools.training.batches import Batches, MicroBatch
from kbtools.training.checkpoint import RunState, require_room_for_checkpoints, restore_checkpoint, save_checkpoint
from kbtools.training.cuda_graphs import CudaGraphStep
from kbtools.training.optim import LrSchedule, constant
from kbtools.training.runtime import Runtime
from kbtools.training.step import DdpStep, TrainStep, add_metrics
from kbtools.training.task import Optimizer, Task
from kbtools.training.weights import load_trainable_state_dict, require_pinned, trainable_state_dict

METRICS_LOG = "metrics.jsonl"
CHECKPOINT_SECONDS = 30.0  # between checkpoints, at least
CHECKPOINT_SHARE = 0.05  # of the run's time at most, however large the model


@dataclass(frozen=True)
class Schedule:
    """How long to train, and how each step is taken.

    Attributes:
        epochs: The most to train for.
        rate: The factor on every learning rate, as a function of the epochs done.
        clip: The largest gradient norm, if any.
        patience: Stop after this many epochs without a better held-out score.
        micro_batches: Gradient accumulation: split each rank's batch into this many forward passes. The batch size
            and the gradient stay the same, and activations take that much less memory.
        prefetch: How many steps ahead a background thread collates, with no effect on the results. It pays when
            collating waits for a disk or decodes photos; for arrays in memory, the thread costs more than it saves.
    """

    epochs: int
    rate: LrSchedule = constant
    clip: float | None = None
    patience: int | None = None
    micro_batches: int = 1
    prefetch: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, micro_batches=self.micro_batches)
        require_at_least(0, prefetch=self.prefetch)


@dataclass(frozen=True)
class FitResult:
    """The outcome of `fit`.

    Attributes:
        epoch: The epoch whose weights the task now holds, counted from 1.
        metrics: That epoch's metrics.
        history: Every epoch's metrics.
        seconds: The whole training time, including that before a resume.
        epoch_seconds: The time of the training steps, for each epoch that this call finished.
        threads: torch's thread count. A seed repeats its result only at the same count.
        replayed_steps: How many steps were replayed from a CUDA graph.
    """

    epoch: int
    metrics: dict[str, float]
    history: list[dict[str, float]]
    seconds: float
    epoch_seconds: list[float]
    threads: int = field(default_factory=torch.get_num_threads)
    replayed_steps: int = 0

    def write_log(self, folder: Path) -> None:
        """Write `history` into `folder`, one JSON line for each epoch."""
        _write_log(folder, self.history)


def fit(task: Task, batches: Batches, schedule: Schedule, runtime: Runtime, folder: Path, name: str) -> FitResult:
    """Train a task, resuming from its checkpoint, and leave it in eval mode with the best epoch's weights.

    Every step is reseeded from the seed and its number, so on a CPU a resumed run equals an unbroken one.
    Under torchrun the ranks split each batch, and rank 0 evaluates and writes.

    Args:
        task: The model, loss, optimizers and held-out evaluation.
        batches: The training data.
        schedule: The epochs, learning-rate schedule and so on.
        runtime: The device and precision.
        folder: Where the checkpoint and the log of metrics are kept.
        name: What progress and error messages call this training.

    Raises:
        KbtoolsError: The loss diverged, the disk is too full, or the checkpoint cannot be used.
    """
    if task.base_model is not None:
        require_pinned(task.base_model)
    folder.mkdir(parents=True, exist_ok=True)
    require_room_for_checkpoints(folder, task, name)
    ranks = current_ranks()
    optimizers = task.to(runtime.torch_device).optimizers()
    base_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
    state = restore_checkpoint(folder, task, optimizers, runtime.torch_device)
    train_step = make_train_step(task, optimizers, schedule.clip, schedule.micro_batches, runtime)
    checkpointer = _Checkpointer(folder, task, optimizers, state, name)
    steps_per_epoch = batches.steps_per_epoch
    total_steps = schedule.epochs * steps_per_epoch
    if state.step:
        log.info("%s: resuming at step %d of %d", name, state.step, total_steps)

    epoch_seconds = []
    task.train()
    with reuse_freed_memory(), progress(name, total_steps, " steps", state.step) as bar:
        while state.step < total_steps and not _out_of_patience(state, schedule):
            epoch_start = time.monotonic()
            steps = range(state.step, (state.step // steps_per_epoch + 1) * steps_per_epoch)
            with _load_batches(batches, steps, schedule) as loader:
                for step in steps:
                    _set_learning_rates(optimizers, base_rates, schedule.rate(step / steps_per_epoch))
                    seed_torch(batches.seed, step + 1, runtime, ranks.rank)
                    add_metrics(state.sums, train_step(next(loader)))
                    state.step += 1
                    bar.update()
                    if state.step < steps.stop:  # an epoch's last step is saved only with its evaluation
                        checkpointer.save_if_due()
            train_metrics = _mean_metrics(state, name, steps_per_epoch)  # waits for the device
            epoch_seconds.append(time.monotonic() - epoch_start)
            _finish_epoch(task, state, train_metrics, runtime, name)
            if ranks.is_main:
                _write_log(folder, state.history)
            checkpointer.save_if_due()
    task.zero_grad()
    if ranks.is_main and epoch_seconds and state.seconds > CHECKPOINT_SECONDS:
        checkpointer.save()  # whatever the caller does next can now fail without costing the training
    if state.best_weights is not None:
        load_trainable_state_dict(task, state.best_weights)
    task.eval()
    metrics = state.history[state.best_epoch - 1]
    return FitResult(
        state.best_epoch, metrics, state.history, state.seconds, epoch_seconds, replayed_steps=train_step.replayed_steps
    )


def make_train_step(
    task: Task, optimizers: list[Optimizer], clip: float | None, micro_batches: int, runtime: Runtime
) -> TrainStep:
    """Return the fastest kind of step that suits the task, the device and the number of ranks."""
    if current_ranks().count > 1:
        return DdpStep(task, optimizers, clip, runtime)
    # A graph would freeze the factor on the loss, which here changes from one pass to the next.
    scales_loss = micro_batches > 1 or task.LOSS_MASK is not None
    if runtime.uses_cuda_graphs and task.padded_axes() and not scales_loss:
        return CudaGraphStep(task, optimizers, clip, runtime)
    return TrainStep(task, optimizers, clip, runtime)


def seed_torch(seed: int, step: int = 0, runtime: Runtime | None = None, rank: int = 0) -> None:
    """Seed torch for one step on one rank. Step 0 is for initialising a model."""
    mixed_seed = (hash((seed, step)) + rank) % 2**63
    torch.default_generator.manual_seed(mixed_seed)
    if runtime and runtime.torch_device.type == "cuda":
        torch.cuda.manual_seed(mixed_seed)
    elif runtime and runtime.torch_device.type == "mps":
        torch.mps.manual_seed(mixed_seed)


class _Checkpointer:
    """The clock of a run, which has rank 0 save a checkpoint now and then."""

    def __init__(self, folder: Path, task: Task, optimizers: list[Optimizer], state: RunState, name: str) -> None:
        self.folder = folder
        self.task = task
        self.optimizers = optimizers
        self.state = state
        self.name = name
        self.start_time = time.monotonic() - state.seconds
        self.due_time = time.monotonic() + CHECKPOINT_SECONDS if current_ranks().is_main else math.inf

    def save_if_due(self) -> None:
        now = time.monotonic()
        self.state.seconds = now - self.start_time
        if now >= self.due_time:
            self.save()

    def save(self) -> None:
        # Never replace a good checkpoint with a diverged one.
        _mean_metrics(self.state, self.name)
        if not all(parameter.isfinite().all() for parameter in self.task.parameters() if parameter.requires_grad):
            raise _divergence_error(self.state, self.name)
        start = time.monotonic()
        save_checkpoint(self.folder, self.task, self.optimizers, self.state)
        end = time.monotonic()
        self.due_time = end + max(CHECKPOINT_SECONDS, (end - start) / CHECKPOINT_SHARE)


@contextmanager
def _load_batches(batches: Batches, steps: range, schedule: Schedule) -> Iterator[Iterator[list[MicroBatch]]]:
    """Give this rank's micro-batches for each of one epoch's steps.

    One thread collates them in order, and ends with the block. So `batches` and its `collate` may keep state, and
    share it with `Task.evaluate`.
    """
    ranks = current_ranks()
    load = partial(batches.micro_batches, rank=ranks.rank, ranks=ranks.count, count=schedule.micro_batches)
    if not schedule.prefetch:
        yield map(load, steps)
        return
    with ThreadPoolExecutor(1, "prefetch") as pool, closing(prefetch(load, steps, pool, schedule.prefetch)) as loader:
        yield loader


def _set_learning_rates(optimizers: list[Optimizer], base_rates: list[list[float]], factor: float) -> None:
    for optimizer, rates in zip(optimizers, base_rates, strict=True):
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor


def _finish_epoch(task: Task, state: RunState, own_metrics: dict[str, float], runtime: Runtime, name: str) -> None:
    """Evaluate, keep the weights if they are the best so far, and add the epoch to the history."""
    epoch = len(state.history) + 1
    ranks = current_ranks()
    rank_metrics = ranks.all_gather(own_metrics)
    train_metrics = {key: fmean(metrics[key] for metrics in rank_metrics) for key in own_metrics}
    state.sums = {}
    with torch.no_grad():  # by one rank, so that each example counts once
        held_out = ranks.broadcast(task.eval().evaluate(runtime) if ranks.is_main else {})
    task.train()
    score = next(iter(held_out.values()), None)
    if score is None:
        state.best_epoch = epoch
    elif state.best_score is None or score >= state.best_score:
        state.best_epoch = epoch
        state.best_score = score
        state.best_weights = {key: value.to("cpu", copy=True) for key, value in trainable_state_dict(task).items()}
    metrics = train_metrics | {f"held_out_{key}": value for key, value in held_out.items()}
    state.history.append({"epoch": epoch} | metrics)
    log.info("%s, epoch %d: %s", name, epoch, ", ".join(f"{key} {value:.4g}" for key, value in metrics.items()))


def _mean_metrics(state: RunState, name: str, steps: int = 1) -> dict[str, float]:
    """Return this epoch's metrics averaged over `steps`, or raise if the loss has diverged."""
    means = {key: total.item() / steps for key, total in state.sums.items()}
    if not math.isfinite(means.get("loss", 0)):
        raise _divergence_error(state, name)
    return means


def _divergence_error(state: RunState, name: str) -> KbtoolsError:
    return KbtoolsError(
        f"{name}: the loss stopped being a number by step {state.step}. The last good checkpoint is kept. "
        f"Try {argument('precision', 'fp32')} or another {setting('seed')}."
    )


def _out_of_patience(state: RunState, schedule: Schedule) -> bool:
    return schedule.patience is not None and len(state.history) - state.best_epoch >= schedule.patience


def _write_log(folder: Path, history: list[dict[str, float]]) -> None:
    (folder / METRICS_LOG).write_text("".join(json.dumps(line) + "\n" for line in history), encoding="utf-8")
