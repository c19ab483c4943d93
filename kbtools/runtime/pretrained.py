"""Load pretrained models, and identify them by their content.

A model's name is a Hugging Face id or a folder. A *pinned* name adds the revision after an "@": the hub's commit,
or a digest of the folder's files. Recipes hold pinned names, so new weights under an old name are a new input.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from kbtools.errors import BadInput

_PINNED = re.compile(r"(.+)@([0-9a-f]{40})")
# On a GPU, transformers would otherwise fetch and run kernels from the hub, whatever `trust_remote_code` says: for
# common layers at each `.train()`, and for any attention or experts that the model's config.json names.
NO_HUB_KERNELS: dict[str, Any] = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}


def split_revision(name: str) -> tuple[str, str | None]:
    """Split a name into the id or folder, and the revision if it is pinned."""
    pinned = _PINNED.fullmatch(name)
    return (pinned[1], pinned[2]) if pinned else (name, None)


def revision_of(name: str) -> str | None:
    """Return the commit or digest that a name is pinned to, if any."""
    return split_revision(name)[1]


def model_name(name: str) -> str:
    """Make a folder's name absolute, so that it means the same model from another working directory."""
    source, revision = split_revision(name)
    if Path(source).is_dir():
        source = str(Path(source).resolve())
    return f"{source}@{revision}" if revision else source


def pin(name: str) -> str:
    """Add a model's current revision to its name. With no network, that is the commit in the hub's cache."""
    source, revision = split_revision(model_name(name))
    if revision is None:
        with explain_load_errors(source):
            revision = _folder_digest(Path(source)) if Path(source).is_dir() else _hub_commit(source)
    return f"{source}@{revision}"


def locate(name: str) -> tuple[str, str | None]:
    """Return the id or folder to load, and the hub commit to ask for. Refuses a pinned folder that has changed."""
    source, revision = split_revision(name)
    if not Path(source).is_dir():
        return source, revision
    if revision and revision != _folder_digest(Path(source)):
        raise BadInput(
            f"The model in {source} has changed since it was used here. "
            "Put the earlier files back, or build again from the new ones."
        )
    return source, None


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Load a model, config, tokenizer or processor. No code that comes with the model is run.

    Args:
        loader: One of transformers' Auto classes.
        name: A Hugging Face id or a folder, pinned or not.
        **options: Passed to `loader.from_pretrained`.

    Raises:
        BadInput: It cannot be loaded, or its checkpoint lacks weights that the model needs.
    """
    source, commit = locate(name)
    options |= {"trust_remote_code": False, "revision": commit or "main"}
    with explain_load_errors(source), quiet_transformers():
        if not loader.__name__.startswith("AutoModel"):
            return loader.from_pretrained(source, **options)
        model, report = loader.from_pretrained(source, output_loading_info=True, **NO_HUB_KERNELS | options)
    # Masked language models are saved without BERT's pooler, which nothing here reads.
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise BadInput(
            f"The model {source!r} has no weights for {len(missing)} parameters of a {type(model).__name__}, such as "
            f"{missing[0]}, so its output would be random. Name a model that was trained for this task."
        )
    return model


def from_config(loader: Any, description: Any) -> Any:
    """Build a model with fresh weights from its config, loading no code or kernel that the config asks for."""
    return loader.from_config(description, trust_remote_code=False, attn_implementation="eager")


@contextmanager
def explain_load_errors(source: str) -> Iterator[None]:
    """Turn a library's failure to load a model into one message."""
    from safetensors import SafetensorError

    try:
        yield
    except ModuleNotFoundError:
        raise  # the install is at fault, and not the model
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise BadInput(
            f"Could not load the model {source!r}: {cause} Name a Hugging Face id or a local folder."
        ) from None


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars, and then restore the caller's settings."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def _hub_commit(model_id: str) -> str:
    from huggingface_hub import hf_hub_download

    if Path(model_id).is_absolute() or model_id.startswith("."):
        raise FileNotFoundError("there is no such folder.")
    # The hub's cache keeps a file in a folder named after its commit.
    return Path(hf_hub_download(model_id, "config.json")).parent.name


def _folder_digest(folder: Path) -> str:
    # sentence-transformers keeps its layers in folders such as 1_Pooling. Other folders hold checkpoints and logs.
    candidates = [*folder.glob("[!.]*"), *folder.glob("[0-9]*_*/[!.]*")]
    digest = hashlib.sha256()
    for path in sorted(path for path in candidates if path.is_file() and path.suffix != ".md"):
        status = path.stat()
        content = _file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(f"{path.relative_to(folder).as_posix()}\0{content}\0".encode())
    return digest.hexdigest()[:40]


@lru_cache(256)
def _file_digest(path: Path, *size_and_times: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
