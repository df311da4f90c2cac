"""The immutable parts that a head refers to: where they are read from, and where new ones are collected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from corestream.data.items import Items
from corestream.data.node import Node
from corestream.errors import DamagedData
from corestream.trees.codec import Encoded, Part
from corestream.trees.head import Entry, Segment
from corestream.work import Demand, reserve

P = TypeVar("P", bound=Part)

# What a Python object costs beyond its stored bytes.
_BYTES_PER_ID = 56
_BYTES_PER_PART = 4096
# For its intervals, a query attaches up to 93 features in float32, and a few numbers, to each item of a node.
_INTERVAL_BYTES_PER_ITEM = 400
# A write holds each part that it rewrites as fetched bytes, as arrays, as a record and as a command.
_COPIES_PER_REWRITE = 4


class Source(Protocol):
    """The stored parts and the buffer of one state of a stream."""

    def parts(self, keys: Sequence[str], cache: bool = True) -> Sequence[Part]:
        """`cache` is false for parts that are read in passing, and should not push others out of a cache."""

    def buffer(self) -> Sequence[Items]: ...


def fetch(source: Source, expected: type[P], keys: Sequence[str], cache: bool = True) -> list[P]:
    return [_checked(part, expected) for part in source.parts(keys, cache)]


def fetch_readable(source: Source, references: Sequence[Entry | Segment]) -> list[Node | Items]:
    """The node of each entry, and the items of positive weight of each segment. They are not cached."""
    parts = source.parts([reference.key for reference in references], cache=False)
    return [
        _checked(part, Node) if isinstance(reference, Entry) else _checked(part, Items).with_positive_weight()
        for reference, part in zip(references, parts, strict=True)
    ]


def _checked(part: Part, expected: type[P]) -> P:
    if not isinstance(part, expected):
        raise DamagedData(f"a key that should hold a {expected.__name__} holds something else")
    return part


def bytes_in_memory(part: Node | Items) -> int:
    if isinstance(part, Items):
        ids = 0 if part.ids is None else _BYTES_PER_ID * len(part)
        tags = sum(tag.nbytes for tag in part.tags.values())
        return part.values.nbytes + part.weights.nbytes + part.indices.nbytes + ids + tags
    arrays = (part.inclusion, part.groups, part.cover.radii, part.statistics.spread)
    items = bytes_in_memory(part.items) + bytes_in_memory(part.cover.items)
    return items + sum(array.nbytes for array in arrays) + _INTERVAL_BYTES_PER_ITEM * len(part.items)


def reserve_for_rewrite(stored_bytes: int) -> None:
    """Waits until the service, if this runs in one, has the memory to rewrite parts of this size."""
    reserve(Demand(memory=_COPIES_PER_REWRITE * stored_bytes))


@dataclass(frozen=True, eq=False)
class NewPart:
    part: Part
    encoded: Encoded


class WriteBuffer:
    """The parts that a write has made and not yet stored. As a source, it has those and the stored ones."""

    def __init__(self, source: Source | None = None) -> None:
        self._source = source
        self.made: dict[str, NewPart] = {}
        self.made_bytes = 0
        """The size of all the parts that were ever put."""

    def parts(self, keys: Sequence[str], cache: bool = True) -> Sequence[Part]:
        missing = [key for key in keys if key not in self.made]
        stored = iter(self._source.parts(missing, cache) if missing and self._source else ())
        return [self.made[key].part if key in self.made else next(stored) for key in keys]

    def buffer(self) -> Sequence[Items]:
        return self._source.buffer() if self._source else ()

    def put(self, origin: str, part: Part) -> str:
        """Returns the part's key: origin + checksum. So a key has one content, and one tree that uses it."""
        encoded = Encoded(part)
        key = origin + encoded.checksum
        self.made[key] = NewPart(part, encoded)
        self.made_bytes += encoded.size
        return key

    def put_node(self, origin: str, node: Node | None, epoch: int, level: int) -> Entry:
        """None stands for a node whose items have all been deleted."""
        if node is None:
            return Entry("", epoch, level)
        key = self.put(origin, node)
        return Entry(
            key,
            epoch,
            level,
            bytes=self.made[key].encoded.size,
            items=len(node.items),
            weight=node.statistics.weight,
            last=int(max(node.items.indices.max(), node.cover.items.indices.max())),
            count=node.statistics.count,
        )

    def node(self, entry: Entry) -> Node | None:
        return fetch(self, Node, [entry.key])[0] if entry.key else None


class Stage(Source, Protocol):
    """Where a store keeps the parts of a large write ahead of its commit."""

    prefix: str
    """Begins the staged keys and no others. So no other write can drop one, and unused ones can be found."""
    held_bytes: int
    """About this much of a write may stay in memory."""

    def put(self, parts: Mapping[str, bytes]) -> None:
        """Called often, also with no parts, to show that the write goes on."""


class SpillingBuffer(WriteBuffer):
    """For a write of any size. Its first parts stay in memory, and the rest go to a stage if there is one."""

    def __init__(self, stage: Stage | None) -> None:
        super().__init__(stage)
        self._stage = stage
        self._prefix = ""
        """Empty until the first spill. The parts that are made before it stay in memory."""
        self._bytes = 0
        self._to_spill: set[str] = set()

    def put(self, origin: str, part: Part) -> str:
        key = super().put(self._prefix + origin, part)
        self._bytes += 2 * self.made[key].encoded.size + _BYTES_PER_PART
        if self._prefix:
            self._to_spill.add(key)
        return key

    def spill(self, last: bool = False) -> None:
        """Moves parts to the stage if memory is half full. After the `last` call, `made` has no staged key.

        That matters because two exports can bring the same part. If it were both staged and in `made`, the
        commit would not adopt it, and it would be removed when the stage is cleared.
        """
        if self._stage is None:
            return
        spilled = {}
        if last or self._bytes > self._stage.held_bytes // 2:
            spilled = {key: self.made.pop(key).encoded.joined() for key in self._to_spill}
            self._prefix = self._stage.prefix
            self._bytes = 0
            self._to_spill = set()
        self._stage.put(spilled)
