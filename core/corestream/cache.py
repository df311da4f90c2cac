"""A cache with a budget in bytes."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# Charged for each entry, so that many tiny ones are bounded too.
_ENTRY_BYTES = 2048


class Cache(Generic[Key, Value]):
    """A thread-safe LRU cache."""

    def __init__(self, budget: int) -> None:
        self._entries: LRUCache[Key, tuple[Value, int]] = LRUCache(budget, lambda entry: entry[1])
        self._lock = threading.Lock()
        self.budget = budget
        self._limit = budget

    def get(self, key: Key) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Key, value: Value, size: int) -> None:
        """Replaces the key's value. One that exceeds the whole limit is not kept."""
        with self._lock:
            self._entries.pop(key, None)
            if size + _ENTRY_BYTES <= self._limit:
                self._entries[key] = (value, size + _ENTRY_BYTES)
                self._evict()

    def limit_to(self, size: int) -> None:
        """Holds at most this many bytes from now on, and never more than the budget."""
        with self._lock:
            self._limit = min(size, self.budget)
            self._evict()

    def pop(self, key: Key) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def drop(self, unwanted: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in list(filter(unwanted, self._entries)):
                del self._entries[key]

    def _evict(self) -> None:
        while self._entries.currsize > self._limit:
            self._entries.popitem()


@dataclass(frozen=True)
class Scope:
    """One stream's share of a cache."""

    cache: Cache[tuple[str, Hashable], Any]
    name: str = ""

    def get(self, key: Hashable) -> Any:
        return self.cache.get((self.name, key))

    def put(self, key: Hashable, value: object, size: int) -> None:
        self.cache.put((self.name, key), value, size)

    def pop(self, key: Hashable) -> None:
        self.cache.pop((self.name, key))

    def clear(self) -> None:
        self.cache.drop(lambda key: key[0] == self.name)
