"""Where and how a model runs. Choosing this needs no torch; using it does."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kbtools.config import choose
from kbtools.errors import BadInput

if TYPE_CHECKING:
    import torch

PRESETS = ("small", "paper")


@dataclass(frozen=True)
class Runtime:
    """`auto` means a GPU if there is one, and bf16 where the hardware computes it natively."""

    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", choose("device", self.device, ("auto", "cpu", "cuda")))
        object.__setattr__(self, "precision", choose("precision", self.precision, ("auto", "bf16", "fp32")))

    @cached_property
    def torch_device(self) -> torch.device:
        import torch

        if self.device == "cuda" and not torch.cuda.is_available():
            raise BadInput("torch sees no CUDA device. Use --device cpu, or install a CUDA build of torch.")
        return torch.device("cuda" if self.device != "cpu" and torch.cuda.is_available() else "cpu")

    @cached_property
    def uses_bf16(self) -> bool:
        import torch

        if self.precision != "auto":
            return self.precision == "bf16"
        if self.torch_device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()

    def autocast(self) -> AbstractContextManager[Any]:
        import torch

        return torch.autocast(self.torch_device.type, torch.bfloat16, enabled=self.uses_bf16)

    def tensors(self, arrays: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Arrays as tensors on the device, without waiting for the copy. Names in "host_" stay on the CPU."""
        import torch

        tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
        if self.torch_device.type == "cpu":
            return tensors
        return {
            name: each if name.startswith("host_") else each.pin_memory().to(self.torch_device, non_blocking=True)
            for name, each in tensors.items()
        }
