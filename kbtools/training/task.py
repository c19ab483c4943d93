"""The interface between a model and the training loop."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor, nn

from kbtools.training.runtime import Runtime

Batch = Mapping[str, Tensor]


class Optimizer(Protocol):
    """The part of `torch.optim.Optimizer` that the loop uses."""

    param_groups: list[dict[str, Any]]

    def step(self) -> Any:
        """Update the weights from their gradients."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or else fill the dense ones with zeros."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint must keep."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class Task(nn.Module):
    """A model with its loss, its optimizers and its held-out evaluation: what `fit` trains.

    Checkpoints leave out parameters with `requires_grad=False`, so a resumed run must build those again itself.

    Attributes:
        SKIPS_PARAMETERS: Whether a step may leave parameters without a gradient: DDP's `find_unused_parameters`.
        LOSS_MASK: For a loss averaged by token, the name of the batch's array that is True for each token in the
            loss. `forward` then returns sums over those tokens, and the loop divides them by the number of tokens in
            the whole step, over all micro-batches and ranks.
        base_model: The pinned name (see `kbtools.runtime.pretrained.pin`) of the pretrained model that the frozen
            parameters come from. A checkpoint records it, and does not resume with another.
    """

    SKIPS_PARAMETERS = False
    LOSS_MASK: str | None = None
    base_model: str | None = None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar `loss` and any other scalars to log: means over examples, unless `LOSS_MASK` is set."""
        raise NotImplementedError

    def optimizers(self) -> list[Optimizer]:
        """Create the optimizers. The task is already on its device."""
        raise NotImplementedError

    def padded_axes(self) -> Mapping[str, tuple[int, ...]]:
        """Return each array's axes that may be padded with zeros. A task that names any can run as a CUDA graph."""
        return {}

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        """Return held-out metrics. The epoch with the highest first metric is kept or, with none, the last."""
        return {}
