"""Swap a vision-language model's layers for ones that infer faster on an x86 CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.activations import GELUTanh

from vqa_models.vlm.packing import Bf16Linear, Fp16Linear, replace_modules
from vqa_models.vlm.quantization import Int8Linear, can_quantize

HEAD_BY_HEAD = "kbtools_head_by_head"


def speed_up_bf16(model: Any) -> Any:
    """Pack a bf16 model's weights, and run its image encoder's attention in bf16 too."""
    image_encoder = model.get_encoder(modality="image")
    if image_encoder is not model and isinstance(image_encoder, PreTrainedModel):
        AttentionInterface.register(HEAD_BY_HEAD, attend_head_by_head)
        AttentionMaskInterface.register(HEAD_BY_HEAD, AttentionMaskInterface()["sdpa"])
        if image_encoder.config._attn_implementation == "sdpa":
            image_encoder.set_attn_implementation(HEAD_BY_HEAD)
        _use_exact_gelu(image_encoder)
    replace_modules(model, nn.Linear, Bf16Linear)
    for parameter in model.parameters():  # these would keep the whole checkpoint mapped
        parameter.data = parameter.data.clone()
    return _with_contiguous_patches(model)


def speed_up_fp32(model: Any, quantize_encoder: bool) -> Any:
    """Return a model of any precision as one that computes in fp32, optionally with an int8 image encoder."""
    image_encoder = model.get_encoder(modality="image")
    if quantize_encoder and can_quantize() and image_encoder is not model:
        replace_modules(image_encoder, nn.Linear, Int8Linear)
        _use_exact_gelu(image_encoder)
    replace_modules(model, nn.Linear, Fp16Linear)
    return _with_contiguous_patches(model).float()


def attend_head_by_head(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Compute unmasked attention over [B, H, T, D] with plain products, and return [B, T, H, D].

    Without AMX, torch's fused kernel runs bf16 at fp32's speed. One head's scores stay in the cache.
    """
    is_causal = options.get("is_causal", getattr(module, "is_causal", True))
    if attention_mask is not None or is_causal is not False or key.shape != query.shape:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    scaled = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    heads = zip(scaled.unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in heads], dim=2), None


def _use_exact_gelu(module: nn.Module) -> None:
    """Replace GELU's tanh approximation, which on a CPU takes twice as long as the function itself."""
    replace_modules(module, GELUTanh, lambda _: nn.GELU())


def _with_contiguous_patches(model: Any) -> Any:
    """Store convolutions channels last, so that a ViT's patch tokens come out contiguous."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    return model
