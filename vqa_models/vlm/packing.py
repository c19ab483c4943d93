"""Speed up inference on an x86 CPU by storing linear layers' weights in the layout that their kernel reads.

A decoding step is bound by reading the weights, so it takes about half the time. docs/vlm.md says why this is not int8.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

TYPICAL_ROWS = 16  # oneDNN picks a layout for this many tokens at a time


class Fp16Linear(nn.Module):
    """An inference-only `nn.Linear` with fp16 weights, packed for FBGEMM, and fp32 inputs, arithmetic and outputs.

    fp16 holds a bf16 checkpoint's weights all but exactly.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        self.bias = None if linear.bias is None else linear.bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), self.bias)

    @property
    def weight(self) -> Tensor:
        """The unpacked weights, for the few architectures that read them directly."""
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0]

    def forward(self, inputs: Tensor) -> Tensor:
        """inputs [..., in_features] -> [..., out_features]."""
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


class Bf16Linear(nn.Module):
    """An inference-only bf16 `nn.Linear`, whose weights are packed for oneDNN once and not at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        self.bias = None if linear.bias is None else linear.bias.detach().clone()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), TYPICAL_ROWS)

    @property
    def weight(self) -> Tensor:
        """The unpacked weights, for the few architectures that read them directly."""
        return self._packed.to_dense()

    def forward(self, inputs: Tensor) -> Tensor:
        """inputs [..., in_features] -> [..., out_features]."""
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def can_pack_fp16() -> bool:
    """Return whether torch has FBGEMM's kernels."""
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def can_pack_bf16() -> bool:
    """Return whether `Bf16Linear` works here. Its operators are torch.compile's, and torch may change them."""
    try:
        linear = nn.utils.skip_init(nn.Linear, 1, 1, dtype=torch.bfloat16)
        nn.init.constant_(linear.weight, 2)
        nn.init.constant_(linear.bias, 1)
        return Bf16Linear(linear)(torch.tensor([[3]], dtype=torch.bfloat16)).item() == 7
    except (AttributeError, RuntimeError):
        return False


def replace_modules(module: nn.Module, kind: type[nn.Module], replacement: Callable[..., nn.Module]) -> None:
    """Replace each module of exactly one class, at any depth, with what `replacement` makes of it."""
    for name, child in module.named_children():
        if type(child) is kind:
            setattr(module, name, replacement(child))
        else:
            replace_modules(child, kind, replacement)
