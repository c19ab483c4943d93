"""Image regions as vectors."""

import torch
from torch import Tensor

from kbtools.layers.words import WordTable
from kbtools.training.task import Batch

GEOMETRY = 8


def region_width(word_width: int, pixel_width: int) -> int:
    return word_width + GEOMETRY + pixel_width


def region_vectors(batch: Batch, words: WordTable) -> Tensor:
    """[B, R, D]: each region's label embedding, its geometry and score, and its pixel vector if any."""
    boxes, scores = batch["boxes"], batch["region_scores"][..., None]
    sides = boxes[..., 2:] - boxes[..., :2]
    is_tag = (scores == 0).to(boxes.dtype)
    parts = [words.phrases(batch["region_words"]), boxes, sides, 4 * scores, is_tag]
    if "pixels" in batch:
        parts.append(batch["pixels"].to(boxes.dtype))
    return torch.cat(parts, -1)
