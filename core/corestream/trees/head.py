"""The records that say what a stream holds. They are small, and are stored as they stand here.

A stream is a forest: it has a tree for each origin and time bucket. Most streams have just one.
"""

from bisect import bisect_right

import msgspec
import numpy as np

from corestream.arrays import Ints

OWN = ""
"""The origin of the items that were added to the stream itself."""

Place = tuple[int, str, bool]


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """A node's place in its tree."""

    key: str
    """Empty once every item below has been deleted."""
    epoch: int
    """0 for a node that was made from whole trees, and that no carry reaches."""
    level: int
    bytes: int = 0
    items: int = 0
    weight: float = 0.0
    last: int = 0
    """The largest index in the node."""


class Tree(msgspec.Struct, frozen=True, array_like=True):
    bucket: int = 0
    origin: str = OWN
    loose: bool = False
    """Whether this is just the items that were pending at the origin, in one unreduced node."""
    count: int = 0
    weight: float = 0.0
    waiting: int = 0
    """How many of the stream's pending items are this tree's. `count` and `weight` include them."""
    leaves: int = 0
    entries: tuple[Entry, ...] = ()
    """Oldest first: the root of each finished epoch, then the open nodes by falling level."""
    ledger: str = ""
    """With `retain`, the key of the tree's Ledger."""

    @property
    def place(self) -> Place:
        return self.bucket, self.origin, self.loose

    @property
    def roots(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.key]


class Kept(msgspec.Struct, frozen=True, array_like=True):
    """A leaf of a stream with `retain`."""

    key: str = ""
    """Of its items, as they were sent. Empty once they have all been deleted."""
    first: int = 0
    last: int = -1
    """The range of their indices."""
    pages: tuple[str, ...] = ()
    """The keys of the Pages that tell which ids may be among them."""
    nodes: tuple[Entry, ...] = ()
    """By level, the nodes that end with this leaf."""


class Ledger(msgspec.Struct, frozen=True, tag="ledger"):
    """Every leaf and node of a tree, so that any path can be built again."""

    bucket: int
    loose: bool
    """With `bucket`, it keeps the ledgers of two emptied trees from sharing a key."""
    leaves: tuple[Kept, ...] = ()


class Page(msgspec.Struct, frozen=True, tag="page"):
    """Of a leaf with p pages, page i has the 32-bit hashes of ids that leave i when divided by p."""

    leaf: str
    hashes: bytes


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """Another stream, whose items were merged in. Its nodes keep the indices that they had there."""

    identity: str
    stamp: int
    """Of the state that is held. A state with a later stamp replaces it."""
    first: int
    """The first bucket that this state speaks for."""
    runs: tuple[tuple[int, int, int], ...]
    """(first index there, first index here, length), in order of the former."""
    erased: tuple[int, ...] = ()
    """Indices there of items that were deleted since they left it, which a later state must not restore."""
    lineage: bytes = b""

    def index_here(self, index: int) -> int:
        there, here, _ = self.runs[bisect_right(self.runs, index, key=lambda run: run[0]) - 1]
        return index - there + here

    def indices_here(self, indices: Ints) -> Ints:
        there, here, _ = np.array(self.runs).T
        return np.asarray(indices + (here - there)[np.searchsorted(there, indices, "right") - 1])

    def indices_there(self, indices: Ints) -> Ints:
        """Of those of the sorted `indices` that are this origin's."""
        parts = [
            indices[slice(*np.searchsorted(indices, [here, here + length]))] + (there - here)
            for there, here, length in self.runs
        ]
        return np.concatenate([indices[:0], *parts])


class Shelf(msgspec.Struct, frozen=True, tag="shelf"):
    """What would make the head large, and seldom changes."""

    trees: tuple[Tree, ...] = ()
    origins: tuple[Origin, ...] = ()


class Head(msgspec.Struct, frozen=True, tag="head"):
    """The one record that every write replaces."""

    identity: str = ""
    """Random. By it, other streams know this one's exports."""
    stamp: int = 0
    """When its own items last changed, in microseconds. It always rises."""
    version: int = 0
    """The number of batches, merges and deletions so far."""
    count: int = 0
    total_weight: float = 0.0
    next_index: int = 0
    pending: int = 0
    """The number of items that wait for a leaf to fill."""
    deletions: int = 0
    """Rises when items are deleted, which tells caches to let go of what they have."""
    tidied: int = 0
    """The bucket during which old ones were last shrunk and expired."""
    trees: tuple[Tree, ...] = ()
    """Those that were written to lately. Each overrides the shelf's tree of the same place."""
    shelf: str = ""
    """The key of the Shelf, if there is one."""
    lineage: bytes = b""
    """Tells its earlier states from those of a copy."""
