"""Load a model by its Hugging Face id or from a folder."""

from pathlib import Path
from typing import Any

from kbtools.errors import BadInput


def model_name(name: str) -> str:
    """A name that still means the same model from another working directory."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader` is one of transformers' Auto classes. No code that comes with the model is run."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BadInput(
            f"Could not load the model {name!r}: {cause} Name a Hugging Face id or a local folder."
        ) from None


def from_description(loader: Any, description: Any) -> Any:
    """A model with fresh weights. Whatever a stored description asks for, no code or kernel of its own is loaded."""
    return loader.from_config(description, trust_remote_code=False, attn_implementation="eager")
