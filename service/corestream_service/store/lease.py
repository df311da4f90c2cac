"""The writer lease, by which a process that keeps losing the race to commit gets to commit next.

Without it, a process with slow merges would starve beside one with tiny batches. The lease only gives
fairness: the stream's revision alone decides which commits are correct.
"""

import time

from corestream.engine.runtime import Cache
from corestream_service.config import MEGABYTE
from corestream_service.store.connection import Connection
from corestream_service.store.state import State

# A lease lasts this many times the expected work. That is the longest that a dead holder delays others.
_LEASE_PER_WORK = 3
_SHORTEST_SECONDS = 0.05
_SHORTEST_LEAF_SECONDS = 0.25
# For this long after it has lost a race, a process assumes that others are writing too.
_CONTENTION_SECONDS = 5.0


class WriterLease:
    def __init__(self, redis: Connection, holder: bytes) -> None:
        self._redis = redis
        self._holder = holder
        self._last_loss = -_CONTENTION_SECONDS
        self._leaf_seconds: Cache[str, float] = Cache(MEGABYTE)

    def acquire(self, name: str, work_seconds: float, shortest: float = _SHORTEST_SECONDS) -> bytes | None:
        """Takes or extends the lease and returns the stream's revision, unless another process holds it."""
        seconds = max(shortest, _LEASE_PER_WORK * work_seconds)
        revision: bytes | None = self._redis.run("lease", name, self._holder, round(seconds * 1000))
        return revision

    def acquire_for_leaf(self, state: State) -> bool:
        """Whether this process may reduce the leaf that is now full.

        Under contention that takes the lease, or every process would reduce the same items.
        """
        if time.monotonic() - self._last_loss > _CONTENTION_SECONDS:
            return True
        expected = self._leaf_seconds.get(state.name) or 0
        return self.acquire(state.name, expected, _SHORTEST_LEAF_SECONDS) == state.revision

    def note_loss(self) -> None:
        self._last_loss = time.monotonic()

    def note_leaf(self, name: str, seconds: float) -> None:
        """Records how long a step that made new nodes took."""
        self._leaf_seconds.put(name, seconds, 0)
