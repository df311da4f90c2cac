"""The head of a stream: its counts and the list of its nodes. It is small, and replaced on every write."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """A node's place in the tree."""

    key: str
    """The checksum of the node's bytes, so a key always means the same content."""
    epoch: int
    level: int
    bytes: int


@dataclass(frozen=True)
class Head:
    version: int = 0
    """The number of batches so far."""
    count: int = 0
    total_weight: float = 0.0
    leaves: int = 0
    pending: int = 0
    """The number of items that wait for a leaf to fill."""
    entries: tuple[Entry, ...] = ()
    """Oldest first: the root of each finished epoch, then the open nodes by falling level."""
