"""Find out what the hardware can really run."""

import os
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from kbtools.console.progress import log
from kbtools.training.checks import first_line, require_close

# Parts of the names of oneDNN's instruction sets that include bf16.
_ISAS_WITH_BF16 = ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")


def has_gpu(kind: str) -> bool:
    """Return whether torch sees a "cuda" or an "mps" device. It may still be unable to use it."""
    return torch.cuda.is_available() if kind == "cuda" else torch.backends.mps.is_available()


@cache
def gpu_problem(kind: str) -> str | None:
    """Run a few layers on the current "cuda" or "mps" device, and say what went wrong, if anything did.

    torch also lists cards that it has no kernels for, such as a V100 or a GTX 1080, and cards that are full.
    """
    try:
        require_close("results", _run_layers(kind), _run_layers("cpu"))
    except Exception as error:  # its type depends on the driver, the backend and the release
        return first_line(error)
    return None


@cache
def has_working_gpu(kind: str) -> bool:
    """Return whether there is a "cuda" or an "mps" device that works, and warn once of one that does not."""
    if not has_gpu(kind):
        return False
    if problem := gpu_problem(kind):
        log.warning("Using the CPU, since torch cannot use this GPU: %s", problem)
    return not problem


@torch.no_grad()
def _run_layers(device: str) -> list[Tensor]:
    """Return the outputs of the kinds of layer that convolutional networks and transformers are made of."""
    generator = torch.Generator().manual_seed(0)  # its own, so that a seeded run is not disturbed
    images, kernels, table = (
        torch.randn(shape, generator=generator).to(device) for shape in [(2, 3, 16, 16), (16, 3, 3, 3), (49, 16)]
    )
    maps = functional.conv2d(images.contiguous(memory_format=torch.channels_last), kernels)
    tokens = functional.max_pool2d(maps.relu(), 2).flatten(2).mT  # [2, 49, 16]
    positions = torch.arange(49, device=device)
    tokens = functional.layer_norm(tokens + functional.embedding(positions, table), [16])[:, None].contiguous()
    attended = functional.scaled_dot_product_attention(tokens, tokens, tokens, positions[:, None] >= positions)
    return [maps, attended, (functional.gelu(attended) @ table.T).log_softmax(-1).topk(3).values]


def cpu_has_bf16() -> bool:
    """Return whether the processor has bf16 instructions, and oneDNN may use them."""
    allowed = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    if not (torch.backends.mkldnn.is_available() and any(part in allowed.upper() for part in _ISAS_WITH_BF16)):
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # private, but only releases that can no longer change come here
