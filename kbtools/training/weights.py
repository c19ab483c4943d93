"""Trained weights, as safetensors: loading them runs no code."""

from pathlib import Path

from safetensors.torch import load_file, save
from torch import nn

WEIGHTS_FILE = "weights.safetensors"


def save_weights(model: nn.Module, folder: Path, name: str = WEIGHTS_FILE) -> None:
    # Copied, since cuDNN keeps a recurrent layer's weights in one shared buffer.
    (folder / name).write_bytes(save({key: each.to("cpu", copy=True) for key, each in model.state_dict().items()}))


def load_weights(model: nn.Module, folder: Path, name: str = WEIGHTS_FILE) -> None:
    model.load_state_dict(load_file(folder / name))
