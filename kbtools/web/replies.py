"""What every route shares: its request, its limits, and the two ways to report an error."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from kbtools.web.live_graph import LiveGraph

Json = dict[str, Any]


class Request(NamedTuple):
    """A request's decoded path, without any trailing slash, its query, and the graph that answers it."""

    path: str
    query: Mapping[str, str]
    live: LiveGraph

    def integer(self, name: str, default: int, maximum: int) -> int:
        """Read a parameter as ConceptNet's server does: clamped to its range, and `default` if it is no number."""
        try:
            return max(0, min(int(self.query.get(name, default)), maximum))
        except ValueError:
            return default


class Refusal(Exception):
    """An error that is sent with its own HTTP status."""

    def __init__(self, status: int, details: str) -> None:
        super().__init__(details)
        self.status = status


def error(status: int, details: str) -> Json:
    """Return a reply's `error` field. A route that returns it, as for an unknown node, still gives HTTP 200."""
    return {"error": {"status": status, "details": details}}


def finite_number(what: str, text: str) -> float:
    """Parse a number in a request, or raise a `Refusal` that names `what`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Refusal(400, f"{what} must be a number, not {text!r}.")
    return number
