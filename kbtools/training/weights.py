"""Trained weights, as safetensors: loading them runs no code."""

from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor, nn

WEIGHTS_FILE = "weights.safetensors"


def save_weights(model: nn.Module, folder: Path) -> None:
    # Copied, since cuDNN keeps a recurrent layer's weights in one shared buffer.
    (folder / WEIGHTS_FILE).write_bytes(
        save({key: each.to("cpu", copy=True).contiguous() for key, each in model.state_dict().items()})
    )


def load_weights(model: nn.Module, folder: Path) -> None:
    model.load_state_dict(read_weights(folder))


def read_weights(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / WEIGHTS_FILE)
