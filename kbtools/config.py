"""Checks that every stage applies to its settings before any long work."""

from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

from kbtools.errors import BadInput

Config = TypeVar("Config", bound=Any)


def choose(what: str, value: str, choices: Collection[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if choice.casefold() == value.strip().casefold():
            return choice
    raise BadInput(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def require_at_least(minimum: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise BadInput(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")


def comma_separated(values: str | Iterable[str]) -> list[str]:
    """The distinct items of "a,b" or of ["a", "b,c"], in order."""
    joined = values if isinstance(values, str) else ",".join(values)
    return list(dict.fromkeys(item.strip() for item in joined.split(",") if item.strip()))


def override(config: Config, **changes: Any) -> Config:
    """A copy of a frozen dataclass with the changes that are not None."""
    known = [field.name for field in fields(config)]
    return replace(config, **{choose("setting", k, known): v for k, v in changes.items() if v is not None})
