"""cachetools' LRU cache, made safe for threads."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class LRU(Generic[T]):
    """Keeps the `size` most recently used values."""

    def __init__(self, size: int = 64) -> None:
        self._values: LRUCache[Hashable, T] = LRUCache(size)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        """Return the value for `key`, or None."""
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> T:
        """Store `value`, and return it."""
        with self._lock:
            self._values[key] = value
        return value

    def drop(self, key: Hashable) -> None:
        """Forget `key`, if it is here."""
        with self._lock:
            self._values.pop(key, None)

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value for `key`, made if need be. Threads that race all get the same one."""
        if (known := self.get(key)) is not None:
            return known
        made = make()
        with self._lock:
            return self._values.setdefault(key, made)
