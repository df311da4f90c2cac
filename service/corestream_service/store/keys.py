"""The names of the Redis keys."""

from typing import NamedTuple

INDEX = "corestream:streams"
"""A sorted set with "name identity" for each stream."""
STAGES = "corestream:stages"
"""A sorted set with "name prefix" for each large merge in progress, and the time at which it lapses."""


class Keys(NamedTuple):
    """All the keys of a stream. Every script gets them, under these names."""

    state: str
    """A hash: `identity`, `revision`, `settings` and `head`."""
    parts: str
    """A hash from key to node, or to another of the immutable parts that the head refers to."""
    pending: str
    """A list of chunks of items."""
    marks: str
    """A list with the revision that added each chunk, by which a process knows what it already has."""
    receipts: str
    """A hash from idempotency key to receipt, and from writing process to its last revision."""
    expiries: str
    """A sorted set with the time at which each receipt lapses, as Redis 7 cannot expire a hash's fields."""
    turn: str
    """The one process that may commit next, while there is one."""
    bookmarks: str
    """A hash from a bookmark's name to its position."""
    log: str
    """A list with "version count" for the latest versions, from which events are sent."""
    staged: str
    """A sorted set with the keys in `parts` that a merge has put there ahead of its commit."""


def keys_of(name: str) -> Keys:
    """The braces put them in one slot of a Redis Cluster."""
    return Keys(*(f"corestream:{{{name}}}:{part}" for part in Keys._fields))
