"""Spell arguments and commands in a message as its reader would type them: in Python, or on the command line."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

INSTALL_MODELS = "pip install --group models"  # adds torch and the rest to the install without them

_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*")
_RUNTIME_ARGUMENTS = ("device", "precision")

# The running command's flags by argument name, or None under Python. Not a ContextVar, so that threads see it.
_flags: Mapping[str, str] | None = None
_workspace: object = None  # its --workspace, if it was given one


@contextmanager
def command_line_spelling(flags: Mapping[str, str], workspace: object = None) -> Iterator[None]:
    """Spell arguments as flags inside this block.

    Args:
        flags: The running command's flags, by argument name.
        workspace: The workspace that it was given, if any. Commands in messages then name it too.
    """
    global _flags, _workspace
    previous = _flags, _workspace
    _flags = flags
    _workspace = workspace
    try:
        yield
    finally:
        _flags, _workspace = previous


def argument(name: str, value: object = None) -> str:
    """Spell a function's argument: `max_nodes=5` in Python, and `--max-nodes 5` on the command line.

    Args:
        name: The argument's name in Python.
        value: Its value, if the message gives one. True is a flag, and a word in capitals is a placeholder.
    """
    if _flags is None:
        if name in _RUNTIME_ARGUMENTS and value is not None:
            return f"runtime=Runtime({name}={_in_python(value)})"
        return name if value is None else f"{name}={_in_python(value)}"
    return _as_flag(_flags.get(name, f"--{name.replace('_', '-')}"), value)


def setting(name: str, value: object = None) -> str:
    """Spell a config's field. On the command line, one that has no flag of its own is given with `--set`."""
    if _flags is None or name in _flags:
        return argument(name, value)
    return name if value is None else f"--set {name}={value}"


def command(name: str, /, *arguments: object, **options: object) -> str:
    """Spell a whole call: `kbtools.build_conceptnet(workspace, dump=FILE)`, or `kbtools build-conceptnet --dump FILE`.

    Args:
        name: The function's name in `kbtools`, such as "build_conceptnet".
        *arguments: Its positional arguments after the workspace.
        **options: Its keyword arguments.
    """
    if _flags is None:
        keywords = [f"{key}={_in_python(value)}" for key, value in options.items() if key != "workspace"]
        return f"kbtools.{name}({', '.join(['workspace', *map(_in_python, arguments), *keywords])})"
    if _workspace:
        options.setdefault("workspace", _workspace)
    flags = [_as_flag(f"--{key.replace('_', '-')}", value) for key, value in options.items()]
    return " ".join(["kbtools", name.replace("_", "-"), *(shlex.quote(str(each)) for each in arguments), *flags])


def _as_flag(flag: str, value: object) -> str:
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def _in_python(value: object) -> str:
    if isinstance(value, bool | int | float) or _PLACEHOLDER.fullmatch(str(value)):
        return str(value)
    return repr(str(value))
