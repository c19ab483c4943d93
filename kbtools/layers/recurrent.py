"""Recurrent layers that are safe under autocast on a GPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

# cuDNN's autocast rule is fp16 whatever dtype was asked for, and with no loss scaling small gradients underflow.
FP32_DEVICES = ("cuda", "mps")


class _Fp32OnGpu(nn.RNNBase):
    def forward(self, inputs: Tensor | PackedSequence, state: Any = None) -> Any:
        """Run as torch's layer does, but on a GPU always in fp32."""
        device = (inputs.data if isinstance(inputs, PackedSequence) else inputs).device.type
        if device not in FP32_DEVICES:
            return super().forward(inputs, state)
        with torch.autocast(device, enabled=False):
            return super().forward(inputs.float(), state)


class Gru(_Fp32OnGpu, nn.GRU):
    """`nn.GRU`, which on a GPU stays in fp32 under autocast."""


class Lstm(_Fp32OnGpu, nn.LSTM):
    """`nn.LSTM`, which on a GPU stays in fp32 under autocast."""
