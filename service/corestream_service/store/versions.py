"""What listeners need from Redis: which streams have changed, and the versions that they went through."""

from collections.abc import Sequence

from corestream.results import Update
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.state import State


def revisions(redis: Connection, names: Sequence[str]) -> list[bytes | None]:
    """The revision of each stream, or None where there is no stream."""
    with redis.client() as client:
        pipeline = client.pipeline(transaction=False)
        for name in names:
            pipeline.hget(keys_of(name).state, "revision")
        return list(pipeline.execute())


def versions_after(redis: Connection, state: State, after: int) -> list[Update]:
    """The versions between `after` and the state's that Redis still remembers, and then the state's."""
    head = state.head
    between = []
    if head.version > after + 1:
        with redis.client() as client:
            logged = (map(int, entry.split()) for entry in client.lrange(keys_of(state.name).log, 0, -1))
        between = [(version, count) for version, count in logged if after < version < head.version]
    return [Update(version=version, count=count) for version, count in [*between, (head.version, head.count)]]
