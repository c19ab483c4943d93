"""A training step that is replayed from a CUDA graph."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kbtools.console.progress import log
from kbtools.training.batches import Arrays, MicroBatch
from kbtools.training.checks import first_line, require_close
from kbtools.training.optim import SparseTable
from kbtools.training.runtime import Runtime
from kbtools.training.step import Metrics, TrainStep
from kbtools.training.task import Batch, Optimizer, Task

BUCKET = 4
STEPS_BEFORE_CAPTURE = 3
MAX_GRAPHS = 32


class _CapturedGraph(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: Batch
    metrics: Metrics
    gathered: list[list[tuple[Tensor, Tensor]]]  # each sparse table's rows, whose gradients the graph writes


class CudaGraphStep(TrainStep):
    """A training step that captures each common batch shape as a CUDA graph, and replays it.

    Launching a small model's kernels takes longer than running them. The optimizers stay outside the graph, since
    their learning rates change.

    A graph is used only once it has given a plain pass's metrics and gradients. After any failure, all the graphs
    are dropped with a warning, and training goes on without them.
    """

    def __init__(self, task: Task, optimizers: list[Optimizer], clip: float | None, runtime: Runtime) -> None:
        super().__init__(task, optimizers, clip, runtime)
        self.tables = [module for module in task.modules() if isinstance(module, SparseTable)]
        # Such as BatchNorm's statistics. A sparse table is a buffer too, but only its optimizer changes it.
        others = [module for module in task.modules() if module not in self.tables]
        self.buffers = [buffer for module in others for buffer in module.buffers(recurse=False)]
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.generator = torch.cuda.default_generators[torch.cuda.current_device()]
        self.counts: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, _CapturedGraph] = {}
        self.has_failed = False

    def __call__(self, micro_batches: Sequence[MicroBatch]) -> Metrics:
        """Train on a step's only micro-batch, and return its metrics."""
        [micro_batch] = micro_batches
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):  # autograd ties a parameter to the stream that first used it
            arrays = pad_to_buckets(micro_batch.arrays, self.task.padded_axes())
            metrics = self._compute_gradients(_graph_key(arrays), self.runtime.to_device(arrays))
            for optimizer in self.optimizers:
                optimizer.step()
            self._zero_gradients()
        torch.cuda.current_stream().wait_stream(self.stream)
        return metrics

    def _compute_gradients(self, key: Hashable, batch: Batch) -> Metrics:
        if key in self.graphs:
            self.replayed_steps += 1
            return self._replay(self.graphs[key], batch)
        if self.has_failed:
            return self._run(batch)
        random_state = self.generator.clone_state()
        try:
            return self._run_or_capture(key, batch)
        except Exception as error:  # a fault of the model itself is raised again by the plain pass below
            log.warning("Training without CUDA graphs: %s", first_line(error))
        self.has_failed = True
        self.graphs.clear()  # frees their memory, so running out of it again is a real error
        # In some releases of torch, a failed capture leaves the generator's own state unusable.
        self.generator.graphsafe_set_state(random_state)
        self._zero_gradients()
        return self._run(batch)

    def _run_or_capture(self, key: Hashable, batch: Batch) -> Metrics:
        self.counts[key] += 1
        if self.counts[key] < STEPS_BEFORE_CAPTURE or len(self.graphs) >= MAX_GRAPHS:
            return self._run(batch)
        if self.counts[key] == STEPS_BEFORE_CAPTURE:
            # A user's own model may read a value off the device. That is safer to find out here than in a capture.
            with _syncs_forbidden():
                return self._run(batch)
        return self._capture_and_check(key, batch)

    def _run(self, batch: Batch) -> Metrics:
        metrics = self._forward_backward(batch)
        self._clip_gradients()
        return metrics

    def _capture(self, batch: Batch) -> _CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        inputs = {name: tensor.clone() for name, tensor in batch.items()}
        with torch.cuda.graph(graph, self.pool, self.stream):
            metrics = self._run(inputs)
        captured = _CapturedGraph(graph, inputs, metrics, [list(table.gathered) for table in self.tables])
        self._zero_gradients()
        return captured

    def _replay(self, captured: _CapturedGraph, batch: Batch) -> Metrics:
        for name, tensor in batch.items():
            captured.inputs[name].copy_(tensor, non_blocking=True)
        captured.graph.replay()
        for table, gathered in zip(self.tables, captured.gathered, strict=True):
            table.gathered.extend(gathered)
        return captured.metrics

    def _capture_and_check(self, key: Hashable, batch: Batch) -> Metrics:
        """Capture a graph, and keep it if a replay agrees with a plain pass. The step is the plain pass's."""
        random_state = self.generator.get_state()
        with _restored(self.buffers):
            captured = self._capture(batch)
            replayed_metrics = self._replay(captured, batch)
        replayed_gradients = [gradient.clone() for gradient in self._gradients()]
        self.generator.set_state(random_state)  # for the same dropout
        self._zero_gradients()
        metrics = self._run(batch)
        require_close("metrics", list(replayed_metrics.values()), list(metrics.values()))
        require_close("gradients", replayed_gradients, self._gradients())
        self.graphs[key] = captured
        return metrics

    def _gradients(self) -> list[Tensor]:
        tensors = [*self.parameters, *(rows for table in self.tables for _, rows in table.gathered)]
        return [tensor.grad for tensor in tensors if tensor.grad is not None]

    def _zero_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=False)  # every graph adds to the same addresses


def pad_to_buckets(arrays: Arrays, axes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Pad the named axes with zeros to a multiple of BUCKET, so that few shapes occur."""
    return {name: _pad_axes(array, axes.get(name, ())) for name, array in arrays.items()}


def _pad_axes(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    padding = [(0, -size % BUCKET if axis in axes else 0) for axis, size in enumerate(array.shape)]
    return np.pad(array, padding) if any(after for _, after in padding) else array


def _graph_key(arrays: Arrays) -> Hashable:
    """Return what a graph fixes: the shapes, and the values of the arrays that stay on the CPU."""
    return tuple((name, array.shape, name.startswith("host_") and array.tobytes()) for name, array in arrays.items())


@contextmanager
def _restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Undo what the block does to these tensors."""
    copies = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.copy_(copy)


@contextmanager
def _syncs_forbidden() -> Iterator[None]:
    """Make an operation that waits for the device raise `RuntimeError`."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)
