"""Choose the arithmetic and the batch size of a vision-language model."""

import platform
from typing import Literal

from kbtools.training.runtime import Runtime

Precision = Literal["bf16", "fp32", "int8"]

# Questions in a batch are one sequence, so attention costs the square of their number.
BATCH_SIZES = {"cpu": 4, "cuda": 32, "mps": 4}


def precision_of(runtime: Runtime) -> Precision:
    """Return "int8" for fp32 with an int8 image encoder, which is the default on an x86 CPU that has no bf16."""
    if runtime.uses_bf16:
        return "bf16"
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return "int8" if runtime.precision == "auto" and is_x86 and runtime.torch_device.type == "cpu" else "fp32"


def batch_size_of(runtime: Runtime) -> int:
    """Return how many questions to decode together."""
    return BATCH_SIZES[runtime.torch_device.type]
