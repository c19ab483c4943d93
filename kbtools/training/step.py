"""One optimizer step: in one process, or across ranks."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from kbtools.runtime.distributed import current_ranks
from kbtools.training.batches import MicroBatch
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task

Metrics = dict[str, Tensor]


class TrainStep:
    """A training step in one process: accumulate the micro-batches' gradients, clip them, and update."""

    def __init__(self, task: Task, optimizers: list[Optimizer], clip: float | None, runtime: Runtime) -> None:
        self.task = task
        self.optimizers = optimizers
        self.clip = clip
        self.runtime = runtime
        self.model: nn.Module = task
        self.parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        self.replayed_steps = 0

    def __call__(self, micro_batches: Sequence[MicroBatch]) -> Metrics:
        """Train on this rank's part of a step, and return its metrics. Their mean over ranks is the whole batch's."""
        totals: Metrics = {}
        for micro_batch, scale in zip(micro_batches, self._loss_scales(micro_batches), strict=True):
            is_last = micro_batch is micro_batches[-1]
            with nullcontext() if is_last else self._no_sync():
                metrics = self._forward_backward(self.runtime.to_device(micro_batch.arrays), scale)
            add_metrics(totals, metrics)
        self._clip_gradients()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return totals

    def _loss_scales(self, micro_batches: Sequence[MicroBatch]) -> list[float]:
        """Return the factor on each micro-batch's loss that makes the summed gradient that of one large batch."""
        if self.task.LOSS_MASK is None:
            return [micro_batch.fraction for micro_batch in micro_batches]
        ranks = current_ranks()
        own_tokens = sum(int(micro_batch.arrays[self.task.LOSS_MASK].sum()) for micro_batch in micro_batches)
        tokens = sum(ranks.all_gather(own_tokens))
        scale = ranks.count / max(tokens, 1)  # DDP will divide by the number of ranks
        return [scale for _ in micro_batches]

    def _no_sync(self) -> AbstractContextManager[None]:
        return self.model.no_sync() if isinstance(self.model, DistributedDataParallel) else nullcontext()

    def _forward_backward(self, batch: Batch, scale: float = 1.0) -> Metrics:
        with self.runtime.autocast():
            metrics = self.model(batch)
        if scale != 1:
            metrics = {name: value.float() * scale for name, value in metrics.items()}
        with self.runtime.supported_kernels():
            metrics["loss"].backward()
        return {name: value.detach() for name, value in metrics.items()}

    def _clip_gradients(self) -> None:
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)


class DdpStep(TrainStep):
    """A training step across ranks.

    DDP averages the dense gradients. A sparse table is a buffer, and its optimizer gathers the rows itself.
    """

    def __init__(self, task: Task, optimizers: list[Optimizer], clip: float | None, runtime: Runtime) -> None:
        super().__init__(task, optimizers, clip, runtime)
        for tensor in task.state_dict().values():
            # A channels-last weight is contiguous once permuted.
            distributed.broadcast(tensor if tensor.is_contiguous() else tensor.permute(0, 2, 3, 1), 0)
        warnings.filterwarnings("ignore", "Grad strides do not match")  # said of 1 x 1 kernels, wrongly
        if self.parameters:
            # The newer name of `broadcast_buffers` is unknown to the older releases of torch that we support.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.model = DistributedDataParallel(
                    task, broadcast_buffers=False, init_sync=False, find_unused_parameters=task.SKIPS_PARAMETERS
                )


def add_metrics(totals: Metrics, metrics: Metrics) -> None:
    """Add `metrics` to `totals`, in fp32 and without waiting for the device."""
    for name, value in metrics.items():
        # Always a new tensor: a CUDA graph overwrites its outputs.
        totals[name] = totals.get(name, 0) + value.float()
