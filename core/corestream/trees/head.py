"""The small records that say what a stream holds. They are stored as they stand here; see docs/format.md.

A stream is a forest with one tree for each origin and time bucket. Most streams have just one tree.

    Head ── Manifest ── Tree ─┬─ Entry ─────── a reduced Node
                              ├─ Segment ───── raw Items, too few to reduce
                              └─ LeafIndex ─── with `retain`, every raw leaf and inner node
"""

from bisect import bisect_right

import msgspec
import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Ints

OWN = ""
"""The origin of the items that were added to the stream itself."""

AT_ONCE = -(2**62)
NEVER = 2**62
"""Bucket numbers before and after any real one."""

Place = tuple[int, str, bool]
"""What tells a stream's trees apart: (bucket, origin, from_buffer)."""


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """A reference to a node, with its position in the tree."""

    key: str
    """Empty once every item below the node has been deleted."""
    epoch: int
    """0 for a node that was made from a whole tree. No carry merges such a node."""
    level: int
    bytes: int = 0
    items: int = 0
    """The size of the node's sample."""
    weight: float = 0.0
    last: int = 0
    """The largest index in the node."""
    count: int = 0
    """The number of items that the sample stands for. Format version 1 lacks it, and reads as 0."""


class Segment(msgspec.Struct, frozen=True, array_like=True):
    """A reference to items that are stored as they were sent, because a node of them would be no smaller."""

    key: str
    bytes: int
    items: int
    weight: float
    first: int
    last: int
    """The smallest and the largest of their indices."""
    pages: tuple[str, ...] = ()
    """With `retain`, the keys of their IdPages."""


class Tree(msgspec.Struct, frozen=True, array_like=True):
    bucket: int = 0
    origin: str = OWN
    from_buffer: bool = False
    """Exports of format version 1 carry their origin's buffer as a tree of its own, which has this set."""
    count: int = 0
    weight: float = 0.0
    buffered: int = 0
    """How many items of the stream's buffer belong to this tree. `count` and `weight` include them."""
    leaves: int = 0
    entries: tuple[Entry, ...] = ()
    """Oldest first: the root of each finished epoch, then the open nodes by falling level."""
    leaf_index: str = ""
    """With `retain`, the key of the tree's LeafIndex."""
    segments: tuple[Segment, ...] = ()
    """Oldest first."""

    @property
    def place(self) -> Place:
        return self.bucket, self.origin, self.from_buffer

    @property
    def roots(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.key]

    @property
    def readable(self) -> list[Entry | Segment]:
        """The stored parts that a read of this tree needs: its roots, and its segments that have weight."""
        return [*self.roots, *(segment for segment in self.segments if segment.weight)]

    @property
    def count_in_nodes(self) -> int:
        """The number of items that are neither in the buffer nor in a segment."""
        return self.count - self.buffered - sum(segment.items for segment in self.segments)


class StoredLeaf(msgspec.Struct, frozen=True, array_like=True):
    """A leaf of a stream with `retain`."""

    key: str = ""
    """The key of its items, as they were sent. Empty once they have all been deleted."""
    first: int = 0
    last: int = -1
    """The smallest and the largest of their indices."""
    pages: tuple[str, ...] = ()
    """The keys of their IdPages."""
    nodes: tuple[Entry, ...] = ()
    """By level, the nodes whose newest leaf is this one."""


class LeafIndex(msgspec.Struct, frozen=True, tag="ledger"):
    """Every leaf and node of a tree, so that the path from any leaf to its root can be built again."""

    bucket: int
    from_buffer: bool = msgspec.field(name="loose")
    """These two fields give the indexes of two emptied trees different checksums, and so different keys."""
    leaves: tuple[StoredLeaf, ...] = ()


class IdPage(msgspec.Struct, frozen=True, tag="page"):
    """Sorted 32-bit hashes of the ids in a leaf or segment. Page i of p holds those with hash % p == i."""

    label: str = msgspec.field(name="leaf")
    """Gives equal pages of different leaves different keys."""
    hashes: bytes


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """Another stream, whose items were merged in. Its trees keep the indices that the items had there."""

    identity: str
    stamp: int
    """The stamp of the state that is held. A state with a later stamp replaces it."""
    first: int
    """The oldest bucket that this state covers. Older ones had expired at the origin."""
    runs: tuple[tuple[int, int, int], ...]
    """Maps its indices to this stream's: (first index there, first index here, length), sorted."""
    tombstones: tuple[int, ...] = ()
    """Its indices of items that were deleted after they left it. A later state must not bring them back."""
    lineage: bytes = b""

    def index_here(self, index: int) -> int:
        there, here, _ = self.runs[bisect_right(self.runs, index, key=lambda run: run[0]) - 1]
        return index - there + here

    def indices_here(self, indices: Ints) -> Ints:
        there, here, _ = np.array(self.runs).T
        return np.asarray(indices + (here - there)[np.searchsorted(there, indices, "right") - 1])

    def indices_there(self, indices: Ints) -> Ints:
        """The inverse of `indices_here`, for sorted indices. Those of other origins are left out."""
        parts = [
            indices[slice(*np.searchsorted(indices, [here, here + length]))] + (there - here)
            for there, here, length in self.runs
        ]
        return np.concatenate([indices[:0], *parts])

    def has_indices(self, indices: Ints) -> NDArray[np.bool_]:
        """For each of the origin's own indices, whether this state of it has given that index out."""
        starts, _, lengths = np.array([(-(2**63), 0, 0), *self.runs]).T
        return np.asarray(indices < (starts + lengths)[starts.searchsorted(indices, "right") - 1])


class LoggedDeletions(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """The items that were deleted from one bucket of one origin; see deletion_log.py."""

    bucket: int
    origin: str
    """Its identity, also if it is the stream itself."""
    indices: bytes
    """The origin's own indices, sorted, as int64."""
    weights: bytes = b""
    """Their weights, as float64. Empty if each is 1."""


class Manifest(msgspec.Struct, frozen=True, tag="shelf", omit_defaults=True):
    """What would make the head large, and seldom changes. A long one only lists the keys of its pages."""

    trees: tuple[Tree, ...] = ()
    origins: tuple[Origin, ...] = ()
    deletion_log: tuple[LoggedDeletions, ...] = ()
    pages: tuple[str, ...] = ()
    """The keys of further Manifests, which have no pages themselves."""


class Head(msgspec.Struct, frozen=True, tag="head"):
    """The one record that every write replaces."""

    identity: str = ""
    """Random. Other streams recognise this one's exports by it."""
    stamp: int = 0
    """When the stream's own items last changed, in Unix microseconds. It always rises."""
    version: int = 0
    """The number of batches, merges and deletions so far."""
    count: int = 0
    total_weight: float = 0.0
    """Totals over every stored tree, also those that have left the window and are not yet removed."""
    next_index: int = 0
    buffered: int = msgspec.field(default=0, name="pending")
    """The number of items in the buffer, where small batches collect until they fill a leaf."""
    deletions: int = 0
    """Rises when items are deleted, which tells caches to drop their copies."""
    trees: tuple[Tree, ...] = ()
    """Those that were written to lately. Each overrides the manifest's tree of the same place."""
    manifest: str = msgspec.field(default="", name="shelf")
    """The key of the Manifest, if there is one."""
    lineage: bytes = b""
    """Tells the stream's earlier states from those of a copy; see lineage.py."""
    chunks: int = 0
    """The number of records that the buffer is stored in."""
    due: int = AT_ONCE
    """With a window: no tree needs to be expired or compacted before this bucket begins."""
    clock: float = 0.0
    """With a window: the trusted time of the last commit, in Unix seconds; see clock.py."""
    jump: float = 0.0
    """A later reading of the clock that was not yet trusted at that commit, or 0."""
    saved: str = ""
    """The key of the SavedIndex, if the stream has a saved model or a monitor."""
    monitors: int = 0
    """How many monitors it has, so that a sweep finds them from the head alone."""
