"""The names of the Redis keys."""

from typing import NamedTuple

from corestream import InvalidInput

INDEX = "corestream:streams"
"""A sorted set with "name identity" for each stream."""
STAGES = "corestream:stages"
"""A sorted set with "name prefix" for each large merge in progress, and the time at which it lapses."""
MONITORED = "corestream:monitored"
"""A set with the names of the streams that have monitors, from which the metrics start."""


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
    """A hash from idempotency key or producer to receipt, and from writing process to its last revision."""
    expiries: str
    """A sorted set with the time at which each receipt lapses, as Redis 7 cannot expire a hash's fields."""
    lease: str
    """The one process that may commit next, while there is one."""
    bookmarks: str
    """A hash from a bookmark's name to its position."""
    log: str
    """A list with "version count" for the latest versions, from which events are sent."""
    staged: str
    """A sorted set with the keys in `parts` that a merge has put there ahead of its commit."""
    reports: str
    """A hash with each monitor's latest run, and the lease of the process that is running it."""


_STORED_NAMES = ["turn" if part == "lease" else part for part in Keys._fields]


def keys_of(name: str) -> Keys:
    """The braces put them in one slot of a Redis Cluster."""
    return Keys(*(f"corestream:{{{name}}}:{part}" for part in _STORED_NAMES))


def check_reachable(name: str) -> None:
    """Refuses a new name that HTTP clients would remove from a URL (RFC 3986, section 5.2.4)."""
    if name in (".", ".."):
        raise InvalidInput(f"{name!r} cannot be a name, as it stands for a folder in a URL")
