"""Keep what is slow to load, such as a model, in memory between requests."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class LoadedCache(Generic[Value]):
    """The latest version of the `size` values last used. Simultaneous requests for one wait for a single load."""

    def __init__(self, size: int = 1) -> None:
        self._entries: LRUCache[str, tuple[object, Value]] = LRUCache(size)
        self._lock = threading.Lock()

    def get(self, name: str, version: object, load: Callable[[], Value]) -> Value:
        """Return the value with this name, calling `load` unless that version of it is in memory."""
        with self._lock:
            if name in self._entries and self._entries[name][0] != version:
                del self._entries[name]  # first, so that two versions of a model are not held at once
            if name not in self._entries:
                self._entries[name] = version, load()
            return self._entries[name][1]
