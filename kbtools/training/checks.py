"""Compare a fast path's results with the plain path's, and word the reason for falling back."""

from collections.abc import Sequence

import torch
from torch import Tensor

TOLERANCE = 0.05  # bf16 rounds by 0.4%, and a GPU adds in no fixed order
NOISE_FLOOR = 0.01  # of the norm of all the tensors: a gradient that should be zero holds only rounding errors


class ResultsDiffer(RuntimeError):
    """A fast path did not give the plain path's results."""


@torch.no_grad()
def relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the largest error of any tensor, as a share of that tensor's norm. It is NaN if any value is."""
    if not expected:
        return 0.0
    pairs = [(first.to(second.device).float(), second.float()) for first, second in zip(actual, expected, strict=True)]
    errors = torch.stack([(first - second).norm().cpu() for first, second in pairs])
    norms = torch.stack([second.norm().cpu() for _, second in pairs])
    return (errors / (norms + NOISE_FLOOR * norms.norm()).clamp_min(1e-30)).max().item()


def require_close(what: str, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raise `ResultsDiffer` unless the tensors agree within `TOLERANCE`. `what` names them in the plural."""
    if [tensor.shape for tensor in actual] != [tensor.shape for tensor in expected]:
        raise ResultsDiffer(f"its {what} have other shapes")
    error = relative_error(actual, expected)
    if not error <= TOLERANCE:
        raise ResultsDiffer(f"its {what} are off by {error:.0%}")


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, without a full stop. torch's run to many lines of advice."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".: ")
