"""The training loop that every model shares."""

import json
import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from kbtools.errors import KbtoolsError
from kbtools.progress import log, progress
from kbtools.training.allocator import reusing_memory
from kbtools.training.batches import Batches
from kbtools.training.checkpoint import RunState, restore_checkpoint, save_checkpoint
from kbtools.training.optim import Rate, constant
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task

METRICS_LOG = "metrics.jsonl"
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.05  # of the run's time at most, however large the model


@dataclass(frozen=True)
class Schedule:
    """`patience` is how many epochs without a better held-out score end the run."""

    epochs: int
    rate: Rate = constant
    clip: float | None = None
    patience: int | None = None


@dataclass(frozen=True)
class Fitted:
    """`epoch` is the one whose weights the task now holds, and `metrics` that epoch's."""

    epoch: int
    metrics: dict[str, float]
    history: list[dict[str, float]]
    seconds: float

    def write_log(self, folder: Path) -> None:
        _write_log(folder, self.history)


def fit(task: Task, batches: Batches, schedule: Schedule, runtime: Runtime, folder: Path, name: str) -> Fitted:
    """Train, resuming from the checkpoint in `folder`, and leave the best epoch's weights in `task`.

    Every step is reseeded from the seed and its number, so on a CPU a resumed run equals an unbroken one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    optimizers = task.to(runtime.torch_device).optimizers()
    base_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
    state = restore_checkpoint(folder, task, optimizers, runtime.torch_device)
    per_epoch = batches.steps_per_epoch
    total = schedule.epochs * per_epoch
    if state.step:
        log.info("%s: resuming at step %d of %d", name, state.step, total)
    started = time.monotonic() - state.seconds
    checkpoint_due = time.monotonic() + CHECKPOINT_SECONDS

    def checkpoint() -> float:
        _means(state, name)  # never replace a good checkpoint with a diverged one
        began = time.monotonic()
        save_checkpoint(folder, task, optimizers, state)
        return time.monotonic() + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE)

    first_step = state.step
    task.train()
    with reusing_memory(), progress(name, total, " steps", state.step) as bar:
        while state.step < total and not _out_of_patience(state, schedule):
            factor = schedule.rate(state.step / per_epoch)
            for optimizer, rates in zip(optimizers, base_rates, strict=True):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * factor
            seed_torch(batches.seed, state.step + 1, runtime)
            metrics = _step(task, runtime.tensors(batches.at(state.step)), optimizers, schedule.clip, runtime)
            state.sums = {key: state.sums.get(key, 0) + value.detach().float() for key, value in metrics.items()}
            state.step += 1
            bar.update()
            if state.step % per_epoch == 0:
                _finish_epoch(task, state, per_epoch, runtime, name)
                _write_log(folder, state.history)
            state.seconds = time.monotonic() - started
            if time.monotonic() >= checkpoint_due:
                checkpoint_due = checkpoint()
    if state.step > first_step and state.seconds > CHECKPOINT_SECONDS:
        checkpoint()  # whatever the caller does next can now fail without costing the training
    if state.best_weights is not None:
        task.load_state_dict(state.best_weights)
    task.eval()
    return Fitted(state.best_epoch, state.history[state.best_epoch - 1], state.history, state.seconds)


def seed_torch(seed: int, step: int = 0, runtime: Runtime | None = None) -> None:
    """Step 0 is for initialising a model."""
    mixed = hash((seed, step)) % 2**63
    torch.default_generator.manual_seed(mixed)
    if runtime and runtime.torch_device.type == "cuda":
        torch.cuda.manual_seed(mixed)


def _step(
    task: Task, batch: Batch, optimizers: list[Optimizer], clip: float | None, runtime: Runtime
) -> dict[str, torch.Tensor]:
    with runtime.autocast():
        metrics = task(batch)
    metrics["loss"].backward()
    if clip is not None:
        torch.nn.utils.clip_grad_norm_(task.parameters(), clip, foreach=True)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return metrics


def _finish_epoch(task: Task, state: RunState, steps: int, runtime: Runtime, name: str) -> None:
    epoch = len(state.history) + 1
    trained = _means(state, name, steps)
    state.sums = {}
    with torch.no_grad():
        held_out = task.eval().evaluate(runtime)
    task.train()
    score = next(iter(held_out.values()), None)
    if score is None:
        state.best_epoch = epoch
    elif state.best_score is None or score >= state.best_score:
        state.best_epoch, state.best_score = epoch, score
        state.best_weights = {key: value.to("cpu", copy=True) for key, value in task.state_dict().items()}
    metrics = trained | {f"held_out_{key}": value for key, value in held_out.items()}
    state.history.append({"epoch": epoch} | metrics)
    log.info("%s, epoch %d: %s", name, epoch, ", ".join(f"{key} {value:.4g}" for key, value in metrics.items()))


def _means(state: RunState, name: str, steps: int = 1) -> dict[str, float]:
    means = {key: total.item() / steps for key, total in state.sums.items()}
    if not math.isfinite(means.get("loss", 0)):
        raise KbtoolsError(
            f"{name}: the loss stopped being a number by step {state.step}. The last good checkpoint is kept. "
            "Try --precision fp32 or another --seed."
        )
    return means


def _out_of_patience(state: RunState, schedule: Schedule) -> bool:
    return schedule.patience is not None and len(state.history) - state.best_epoch >= schedule.patience


def _write_log(folder: Path, history: list[dict[str, float]]) -> None:
    (folder / METRICS_LOG).write_text("".join(json.dumps(line) + "\n" for line in history), encoding="utf-8")
