"""Checks that every stage applies to its settings before any long work."""

from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any, TypeVar

from kbtools.errors import BadInput

Config = TypeVar("Config", bound=Any)


def choose(what: str, value: str, choices: Collection[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if choice.casefold() == str(value).strip().casefold():
            return choice
    raise BadInput(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def require_at_least(minimum: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise BadInput(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")


def comma_separated(values: str | Iterable[str]) -> list[str]:
    """The distinct items of "a,b" or of ["a", "b,c"], in order."""
    joined = ",".join(map(str, values)) if isinstance(values, list | tuple) else str(values)
    return list(dict.fromkeys(item.strip() for item in joined.split(",") if item.strip()))


def override(config: Config, **changes: Any) -> Config:
    """A copy of a frozen dataclass with the changes that are not None, checked against its fields and types."""
    import msgspec  # `--help` and look-ups come this way, and never need it

    known = asdict(config)
    changed = {choose("setting", key, known): value for key, value in changes.items() if value is not None}
    try:
        return msgspec.convert(known | changed, type(config), strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"A setting has the wrong type: {error}. Correct its value.") from None
