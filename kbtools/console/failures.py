"""Turn the failures that a user can act on into one message each, for the command line and the page."""

import re
import sys
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager

from kbtools.console.messages import INSTALL_MODELS, argument, setting
from kbtools.errors import KbtoolsError

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc")  # torch's ways to say it
# The modules that the install without torch leaves out.
TORCH_MODULES = {
    "h5py", "huggingface_hub", "peft", "safetensors", "sentence_transformers", "sklearn", "timm", "torch",
    "torchvision", "transformers",
}  # fmt: skip


def describe_failure(error: Exception) -> str | None:
    """Return the message for an error, or None for a bug of ours, which should show its traceback."""
    if isinstance(error, KbtoolsError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in TORCH_MODULES:
        return f"This needs {error.name}, which is not installed. In the clone of kbtools, run: {INSTALL_MODELS}"
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        cause = str(error).partition(".")[0] or "no more was given"
        sizes = f"{argument('max_nodes')}, {argument('dim')}, {argument('preset', 'small')}"
        return f"Out of memory ({cause}). Free some, or ask for less with {sizes} or {setting('batch_size', 'N')}."
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return f"{error}. Check the path, its permissions and the free disk space, then run the command again."
    return None


@contextmanager
def reliable_interrupts() -> Iterator[None]:
    """Send a Ctrl-C again if it arrives while a finaliser runs, where Python would drop it."""
    previous_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            threading.Timer(0.01, interrupt_main).start()
        else:
            previous_hook(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
