"""Run an image encoder's linear layers in int8, which doubles their speed on an x86 CPU that has no bf16.

Plain dynamic quantization ruins a ViT, whose activations have a few huge channels and large per-channel means. Here
both are taken out and multiplied in fp32, as LLM.int8() does with outliers (Dettmers et al. 2022), and the rest is
scaled token by token. The language model is left alone: with centring, a token's result depends on the others.
"""

import torch
from torch import Tensor, nn

OUTLIER_CHANNELS = 30
MIN_SCALE = 1e-10
MAX_RMS_CODE = 45  # AVX2 adds pairs of products in 16 bits, which saturate if many weights have large codes


class Int8Linear(nn.Module):
    """An inference-only `nn.Linear` for one image's tokens, with int8 weights and fp32 inputs and outputs."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        # Plain attributes, so that `model.float()` leaves the checkpoint's compact precision alone.
        self._columns = linear.weight.detach().T.contiguous()
        self.bias = torch.zeros(self.out_features) if linear.bias is None else linear.bias.detach().float()
        weight = linear.weight.detach().float()
        root_mean_squares = weight.square().mean(1).sqrt()
        self._scales = torch.maximum(weight.abs().amax(1) / 127, root_mean_squares / MAX_RMS_CODE).clamp(min=MIN_SCALE)
        rounded = (weight / self._scales[:, None]).round()
        self._row_sums = rounded.sum(1) * self._scales
        self._zero_points = torch.zeros(self.out_features, dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)

    @property
    def weight(self) -> Tensor:
        """The exact weights, for the few architectures that read them directly."""
        return self._columns.T.float()

    def forward(self, inputs: Tensor) -> Tensor:
        """inputs [..., in_features] -> [..., out_features]."""
        tokens = inputs.reshape(-1, self.in_features)
        mean = tokens.mean(0)
        centred = tokens - mean
        magnitudes = torch.maximum(centred.amax(0), -centred.amin(0))
        channels = magnitudes.topk(min(OUTLIER_CHANNELS, self.in_features)).indices
        outliers = centred[:, channels]
        centred[:, channels] = 0
        lowest = centred.amin(1, keepdim=True)
        # Zero must not get a code above 128, which would also saturate.
        highest = torch.maximum(centred.amax(1, keepdim=True), -lowest)
        scales = ((highest - lowest) / 255).clamp(min=MIN_SCALE)
        codes = torch.addcmul(0.5 - lowest / scales, centred, 1 / scales, out=centred).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, self._packed, self._scales, self._zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        # One thin product adds back the outliers, each token's offset and the mean.
        left = torch.cat([outliers, lowest, torch.ones_like(lowest)], dim=1)
        right = torch.vstack([self._columns[channels].float(), self._row_sums, self.bias + self.weight @ mean])
        return outputs.mul_(scales).addmm_(left, right).view(*inputs.shape[:-1], self.out_features)


def can_quantize() -> bool:
    """Return whether torch has oneDNN's int8 kernels."""
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qlinear_pointwise")
