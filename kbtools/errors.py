"""Failures that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Callable


class KbtoolsError(Exception):
    """The base of every error that the command line shows without a traceback."""


class BadInput(KbtoolsError):
    """A file or a setting cannot be used as it is."""


class MissingArtifact(KbtoolsError):
    """A stage was run before its inputs exist."""


class NetworkError(KbtoolsError):
    """A download or a request failed, retries included."""


class NotFound(NetworkError):
    """The server has no such file."""


class UnknownConcept(KbtoolsError):
    """A term is not in the graph.

    Args:
        term: The text that was looked up.
        suggestions: Its nearest spellings, or a function that finds them. That searches every term, so it is called
            only when the suggestions or the message are read.
    """

    def __init__(self, term: str, suggestions: list[str] | Callable[[], list[str]]) -> None:
        super().__init__(term)
        self.term = term
        self._suggestions = suggestions

    @property
    def suggestions(self) -> list[str]:
        """The nearest spellings that are in the graph."""
        if callable(self._suggestions):
            self._suggestions = self._suggestions()
        return self._suggestions

    def __str__(self) -> str:
        try:
            suggestions = self.suggestions
        except KbtoolsError:  # the database has gone since the look-up
            return f"{self.term!r} is not in the graph."
        advice = f"Did you mean: {', '.join(suggestions)}?" if suggestions else "No spelling is close to it."
        return f"{self.term!r} is not in the graph. {advice}"

    def __reduce__(self) -> tuple[type, tuple[str, list[str]]]:
        # A worker process pickles its errors, and a connection to the database cannot be pickled.
        return type(self), (self.term, self.suggestions)
