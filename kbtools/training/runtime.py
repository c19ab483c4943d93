"""The device and precision that a model runs with. torch is imported only once they are used."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kbtools.console.messages import argument
from kbtools.errors import BadInput
from kbtools.runtime.config import choose
from kbtools.runtime.distributed import Ranks
from kbtools.runtime.resources import require_memory, require_space

if TYPE_CHECKING:
    import torch

PRESETS = ("small", "paper")
DEVICES = ("cpu", "cuda", "mps")
ROW_BATCH_SIZE = 65_536


@dataclass(frozen=True)
class Runtime:
    """A choice of device and precision.

    Attributes:
        device: "cpu", "cuda", "mps" for Apple's GPU, or "auto" for a CUDA device if there is one that works.
        precision: "fp32", "bf16", or "auto" for bf16 where the hardware computes it natively.
        cuda_graphs: Whether training may use CUDA graphs. It may unless KBTOOLS_CUDA_GRAPHS is 0.
    """

    device: str = "auto"
    precision: str = "auto"
    cuda_graphs: bool = field(default_factory=lambda: os.environ.get("KBTOOLS_CUDA_GRAPHS") != "0")

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", choose("device", self.device, ("auto", *DEVICES)))
        object.__setattr__(self, "precision", choose("precision", self.precision, ("auto", "bf16", "fp32")))

    @cached_property
    def torch_device(self) -> torch.device:
        """The device itself. Under torchrun, each rank takes its own GPU."""
        import torch

        from kbtools.training.devices import gpu_problem, has_gpu, has_working_gpu

        kind = "mps" if self.device == "mps" else "cuda"
        if self.device == "cpu" or (self.device == "auto" and not has_gpu(kind)):
            return torch.device("cpu")
        if not has_gpu(kind):
            name = kind.upper()
            raise BadInput(f"torch sees no {name} device. Use {_on_cpu()}, or install a build of torch with {name}.")
        if Ranks.launched().count > 1:
            _take_own_gpu(kind)  # no falling back here: a rank on the CPU would leave the others waiting for it
        elif self.device == "auto" and not has_working_gpu(kind):
            return torch.device("cpu")
        if problem := gpu_problem(kind):
            raise BadInput(f"torch cannot use this GPU: {problem}. Use {_on_cpu()}, or another build of torch.")
        return torch.device("cuda", torch.cuda.current_device()) if kind == "cuda" else torch.device("mps")

    def for_inference(self) -> Runtime:
        """Return the runtime for a pretrained model that is not being trained: "auto" then takes Apple's GPU too.

        Training needs many more of torch's operations, which a quick check cannot vouch for.
        """
        from kbtools.training.devices import has_working_gpu

        if self.device == "auto" and Ranks.launched().count == 1 and has_working_gpu("mps"):
            return replace(self, device="mps")
        return self

    @property
    def uses_cuda_graphs(self) -> bool:
        """Whether a training step is replayed from a CUDA graph, where the task allows it."""
        return self.cuda_graphs and self.torch_device.type == "cuda"

    @cached_property
    def uses_bf16(self) -> bool:
        """Whether `autocast` computes in bf16."""
        import torch

        from kbtools.training.devices import cpu_has_bf16

        if self.precision != "auto":
            return self.precision == "bf16"
        if self.torch_device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return self.torch_device.type == "cpu" and cpu_has_bf16()

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run a forward pass in this precision."""
        import torch

        with self.supported_kernels(), torch.autocast(self.torch_device.type, torch.bfloat16, enabled=self.uses_bf16):
            yield

    @contextmanager
    def supported_kernels(self) -> Iterator[None]:
        """Use torch's own bf16 kernels on a CPU that has no bf16 instructions, where oneDNN's LSTM fails."""
        import torch

        from kbtools.training.devices import cpu_has_bf16

        if not self.uses_bf16 or self.torch_device.type != "cpu" or cpu_has_bf16():
            yield
            return
        onednn: Any = torch.backends.mkldnn
        was_enabled = onednn.enabled
        onednn.enabled = False
        try:
            yield
        finally:
            onednn.enabled = was_enabled

    def require_memory(self, on_host: float, in_training: float, job: str, remedy: str) -> None:
        """Raise `KbtoolsError` if a model will not fit in memory.

        Args:
            on_host: Bytes that it takes when it is built on the CPU.
            in_training: Bytes that training it takes on the device.
            job: What the message calls it.
            remedy: What the message advises.
        """
        is_cuda = self.torch_device.type == "cuda"  # Apple's GPU shares the host's memory
        require_memory(on_host if is_cuda else in_training, job, remedy)
        if is_cuda:
            require_space(in_training, _free_gpu_memory(), "GPU memory", job, f"{remedy}, or use {_on_cpu()}")

    def to_gpu_if_fits(self, array: Any) -> torch.Tensor | None:
        """Copy a large array to a CUDA device if it takes less than half of what is free there, or return None."""
        import torch

        if array is None or self.torch_device.type != "cuda" or 2 * array.nbytes > _free_gpu_memory():
            return None
        tensor = torch.empty(array.shape, dtype=torch.as_tensor(array[:0].copy()).dtype, device=self.torch_device)
        for start in range(0, len(array), ROW_BATCH_SIZE):
            tensor[start : start + ROW_BATCH_SIZE] = torch.from_numpy(array[start : start + ROW_BATCH_SIZE].copy())
        return tensor

    def to_device(self, arrays: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Move arrays to the device as tensors. Those named "host_..." stay on the CPU."""
        import torch

        tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
        if self.torch_device.type == "cpu":
            return tensors
        return {name: value if name.startswith("host_") else self._to_gpu(value) for name, value in tensors.items()}

    def _to_gpu(self, tensor: torch.Tensor) -> torch.Tensor:
        import torch

        if self.torch_device.type == "cuda":
            return tensor.pin_memory().to(self.torch_device, non_blocking=True)
        # Apple's GPU has no float64, and a copy that does not block could read memory that has been freed.
        return tensor.to(self.torch_device, torch.float32 if tensor.dtype == torch.float64 else tensor.dtype)

    def share_gpu(self) -> bool:
        """Return whether another process, such as faiss's, may use a GPU, and free for it what torch has cached."""
        if self.device not in ("auto", "cuda"):
            return False
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            gc.collect()  # a finished task refers to itself
            torch.cuda.empty_cache()
        return True


def _free_gpu_memory() -> int:
    """Return the bytes that torch can still allocate on the CUDA device, counting those that it has cached."""
    import torch

    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def _on_cpu() -> str:
    return argument("device", "cpu")


def _take_own_gpu(kind: str) -> None:
    import torch

    gpu = int(os.environ["LOCAL_RANK"])
    if kind != "cuda" or gpu >= torch.cuda.device_count():
        raise BadInput(f"This machine has no CUDA device {gpu}. Start one process for each, or use {_on_cpu()}.")
    torch.cuda.set_device(gpu)
