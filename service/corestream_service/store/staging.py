"""The parts of a large merge, which go to Redis ahead of the one commit that makes them the stream's.

No read sees them before that. The commit checks that each is still there, so clearing them is always safe.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from corestream import DamagedData
from corestream.engine.storage import Items, Part
from corestream_service.errors import Conflict, Unavailable
from corestream_service.store.connection import Connection
from corestream_service.store.keys import STAGES
from corestream_service.store.state import State, new_token
from corestream_service.store.trees import Outdated, Trees

# The parts of a process that died are cleared after this long.
_LEASE_SECONDS = 600
_RENEWAL_SECONDS = 10


class Staging:
    """The `Stage` of one merge. While it has parts in Redis, it renews a lease in STAGES."""

    def __init__(self, redis: Connection, trees: Trees, state: State, held_bytes: int) -> None:
        self._redis = redis
        self._trees = trees
        self._state = state
        self.held_bytes = held_bytes
        self.prefix = new_token().decode()
        self._entry = f"{state.name} {self.prefix}"
        self._renewed = 0.0
        self.abandoned = False
        """Set from another thread, it ends the merge."""

    @property
    def used(self) -> bool:
        return self._renewed > 0

    def put(self, parts: Mapping[str, bytes]) -> None:
        if self.abandoned:
            raise Unavailable("the service is stopping")
        if parts:
            self._redis.admit(sum(map(len, parts.values())))
        if parts or (self.used and time.monotonic() > self._renewed + _RENEWAL_SECONDS):
            self._renewed = time.monotonic()
            with self._redis.client() as client:
                client.zadd(STAGES, {self._entry: time.time() + _LEASE_SECONDS})
            pairs = (each for key, data in parts.items() for each in (key.encode(), data))
            if not self._redis.run("stage", self._state.name, self._state.identity, *pairs):
                raise self.replaced()

    def parts(self, keys: Sequence[str], cache: bool = True) -> Sequence[Part]:
        try:
            return self._trees.parts(self._state, keys, cache=False)
        except (Outdated, DamagedData):
            raise Unavailable("Redis no longer has the first parts of this merge; send it again") from None

    def buffer(self) -> Sequence[Items]:
        return ()

    def replaced(self) -> Conflict:
        return Conflict(f"the stream {self._state.name} was deleted during the merge")

    def clear(self) -> None:
        """Removes the parts that no commit has adopted. If Redis is away, they go when the lease ends."""
        with suppress(Unavailable):
            _discard(self._redis, self._entry)


def clear_abandoned(redis: Connection) -> None:
    """Removes the parts of the merges whose leases have ended."""
    with redis.client() as client:
        abandoned = client.zrange(STAGES, "-inf", time.time(), byscore=True)
    for entry in abandoned:
        with suppress(Unavailable):  # In a Cluster, the others may be on nodes that are up.
            _discard(redis, entry.decode())


def _discard(redis: Connection, entry: str) -> None:
    redis.admit(frees=True)
    while redis.run("discard", *entry.split()):
        redis.admit(frees=True)
    with redis.client() as client:
        client.zrem(STAGES, entry)
