"""Learning-rate schedules, optimizers, and sparse updates for tables with millions of rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from kbtools.runtime.distributed import current_ranks
from kbtools.training.compiling import CheckedCompile

# Epochs done, as a fraction -> the factor on every learning rate.
LrSchedule = Callable[[float], float]


def constant(epoch: float) -> float:
    """Keep the learning rate as it is."""
    return 1.0


def stepwise(steps: Sequence[tuple[float, float]]) -> LrSchedule:
    """Return a schedule in which each (epoch, factor) holds from that epoch until the next."""
    return lambda epoch: next((factor for start, factor in reversed(steps) if epoch >= start), 1.0)


def linear_decay(epochs: int) -> LrSchedule:
    """Return a schedule that falls from 1 to 0 over `epochs`."""
    return lambda epoch: 1 - epoch / epochs


def cosine_with_warmup(epochs: int, warm_share: float = 0.05) -> LrSchedule:
    """Return a cosine decay over `epochs`, with a linear warm-up over the first `warm_share` of them."""

    def rate(epoch: float) -> float:
        done = epoch / epochs
        return min(1.0, 0.02 + done / warm_share) * (1 + math.cos(math.pi * done)) / 2

    return rate


class SparseTable(nn.Module):
    """An embedding table with gradients only for the rows looked up in this step. `RowAdagrad` trains it."""

    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.gathered: list[tuple[Tensor, Tensor]] = []

    def forward(self, ids: Tensor) -> Tensor:
        """Look up ids [N] -> [N, D]."""
        rows = self.weight.index_select(0, ids)
        if torch.is_grad_enabled():
            self.gathered.append((ids, rows.requires_grad_()))
        return rows


class RowAdagrad:
    """Adagrad with one accumulator for each row: 6 MB of state where SparseAdam would need 12 GB.

    Args:
        table: The table to update.
        lr: The learning rate.
        start: The accumulators' initial value.
        compiled: Run the update through `torch.compile`, if that works.
    """

    def __init__(self, table: SparseTable, lr: float, start: float = 1e-20, compiled: bool = False) -> None:
        self.table = table
        self.param_groups: list[dict[str, Any]] = [{"lr": lr}]
        self.squares = table.weight.new_full((len(table.weight),), start)
        self.update = CheckedCompile(_update_rows, _try_update, "Adagrad") if compiled else _update_rows

    @torch.no_grad()
    def step(self) -> None:
        """Update the rows that any rank has looked up since `zero_grad`."""
        gradients = [(ids, rows.grad) for ids, rows in self.table.gathered if rows.grad is not None]
        ranks = current_ranks().count
        if ranks > 1:
            gradients = [(_all_gather(ids, ranks), _all_gather(grad, ranks) / ranks) for ids, grad in gradients]
        # As a tensor, a changing rate causes no recompiling.
        rate = self.squares.new_full((), self.param_groups[0]["lr"])
        self.update(self.table.weight, self.squares, gradients, rate)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the looked-up rows and their gradients."""
        self.table.gathered.clear()

    def state_dict(self) -> dict[str, Any]:
        """Return the accumulators."""
        return {"squares": self.squares}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the accumulators."""
        self.squares.copy_(state_dict["squares"])


def _all_gather(part: Tensor, ranks: int) -> Tensor:
    """Concatenate every rank's rows. NCCL cannot sum sparse tensors, so each rank makes the whole update."""
    whole = part.new_empty(ranks, *part.shape)
    distributed.all_gather(list(whole), part.contiguous())
    return whole.flatten(0, 1)


def _update_rows(weight: Tensor, squares: Tensor, gradients: list[tuple[Tensor, Tensor]], lr: Tensor) -> None:
    # Repeated ids are not merged first: finding them would wait on the device.
    for ids, gradient in gradients:
        squares.index_add_(0, ids, torch.linalg.vector_norm(gradient, dim=1).square() / gradient.shape[1])
    for ids, gradient in gradients:
        weight.index_add_(0, ids, gradient.mul_((-lr * squares[ids].rsqrt())[:, None]))


def _try_update(
    update: Callable[..., None], weight: Tensor, squares: Tensor, gradients: list[tuple[Tensor, Tensor]], lr: Tensor
) -> list[Tensor]:
    """Return the changes that a version of `_update_rows` makes, and undo them. The table is too large to copy."""
    rows = torch.cat([ids for ids, _ in gradients])
    old_weight, old_squares = weight[rows], squares[rows]
    try:
        update(weight, squares, [(ids, gradient.clone()) for ids, gradient in gradients], lr)
        return [weight[rows] - old_weight, squares[rows] - old_squares]
    finally:
        weight[rows] = old_weight
        squares[rows] = old_squares


class EmbeddingTable(nn.Module):
    """The base class of dense embedding tables, which `adamw` and `adamax` exempt from weight decay."""


# Parameters that get another learning rate than the rest, each with that rate.
OwnRates = Iterable[tuple[Iterable[Tensor], float]]


def adamw(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    betas: tuple[float, float] = (0.9, 0.999),
    own_rates: OwnRates = (),
) -> torch.optim.AdamW:
    """Create an AdamW that decays only matrices, and gives the parameters in `own_rates` their own learning rates."""
    return torch.optim.AdamW(_parameter_groups(model, lr, weight_decay, own_rates), lr, betas, fused=True)


def adamax(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    betas: tuple[float, float] = (0.9, 0.999),
    own_rates: OwnRates = (),
) -> torch.optim.Adamax:
    """Create an Adamax with the arguments of `adamw`, and its decoupled weight decay."""
    groups = _parameter_groups(model, lr, weight_decay, own_rates)
    for group in groups:
        # torch's Adamax would add an L2 term to the gradient, which at AdamW's usual 0.05 drowns the loss.
        group["decoupled_decay"] = group.pop("weight_decay")
    optimizer = torch.optim.Adamax(groups, lr, betas, foreach=True)
    optimizer.register_step_pre_hook(_decay_weights)
    return optimizer


@torch.no_grad()
def _decay_weights(optimizer: torch.optim.Optimizer, *step_arguments: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if group.get("decoupled_decay") and parameter.grad is not None:
                parameter.mul_(1 - group["lr"] * group["decoupled_decay"])


def _parameter_groups(model: nn.Module, lr: float, weight_decay: float, own_rates: OwnRates) -> list[dict[str, Any]]:
    """Group the trainable parameters by learning rate and weight decay."""
    # Embeddings do not decay, so that a word that never occurs in training keeps its vector.
    tables = [module for module in model.modules() if isinstance(module, EmbeddingTable)]
    embeddings = {parameter for table in tables for parameter in table.parameters()}
    rates = {parameter: rate for parameters, rate in own_rates for parameter in parameters}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            decay = weight_decay if parameter.ndim > 1 and parameter not in embeddings else 0.0
            groups.setdefault((rates.get(parameter, lr), decay), []).append(parameter)
    return [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
