"""What a model gives the training loop."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor, nn

from kbtools.training.runtime import Runtime

Batch = Mapping[str, Tensor]


class Optimizer(Protocol):
    """The part of `torch.optim.Optimizer` that the loop uses."""

    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...
    def zero_grad(self) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class Task(nn.Module):
    """A model with its loss, its optimizers and its held-out data."""

    SKIPS_PARAMETERS = False  # whether a step may leave some without a gradient, which other ranks must be told

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Scalar `loss`, and any other scalars to log."""
        raise NotImplementedError

    def optimizers(self) -> list[Optimizer]:
        raise NotImplementedError

    def padded_axes(self) -> Mapping[str, tuple[int, ...]]:
        """Each array's axes that may be lengthened with zeros. A task that names any is run as a CUDA graph."""
        return {}

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        """Held-out metrics, of which the first picks the best epoch. With none, the last epoch is kept."""
        return {}
