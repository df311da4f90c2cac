"""The immutable parts that a head refers to, and where a step gets them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from corestream.data.items import Items
from corestream.data.node import Node
from corestream.errors import DamagedData
from corestream.trees.codec import Part, checksum_of, encode_part
from corestream.trees.head import Entry

P = TypeVar("P", bound=Part)

# What a Python object costs beyond its stored bytes.
_BYTES_PER_ID = 56
_BYTES_PER_PART = 4096


class Source(Protocol):
    """The stored parts of one state of a stream."""

    def parts(self, keys: Sequence[str], keep: bool = True) -> Sequence[Part]:
        """`keep` is false for parts that are read in passing, and should not push others out of a cache."""

    def pending(self) -> Sequence[Items]: ...


def fetched(source: Source, sort: type[P], keys: Sequence[str], keep: bool = True) -> list[P]:
    found: list[P] = [part for part in source.parts(keys, keep) if isinstance(part, sort)]
    if len(found) < len(keys):
        raise DamagedData(f"a key that should hold a {sort.__name__} holds something else")
    return found


def bytes_in_memory(items: Items) -> int:
    ids = 0 if items.ids is None else _BYTES_PER_ID * len(items)
    return items.values.nbytes + items.weights.nbytes + items.indices.nbytes + ids


def node_bytes(node: Node) -> int:
    """What a node takes in memory."""
    arrays = (node.inclusion, node.groups, node.cover.radii, node.statistics.spread)
    return bytes_in_memory(node.items) + bytes_in_memory(node.cover.items) + sum(a.nbytes for a in arrays)


@dataclass(frozen=True, eq=False)
class Made:
    part: Part
    data: bytes


class Workshop:
    """A source, and the parts that have been made on top of it."""

    def __init__(self, source: Source | None = None) -> None:
        self._source = source
        self.made: dict[str, Made] = {}

    def parts(self, keys: Sequence[str], keep: bool = True) -> Sequence[Part]:
        lacking = [key for key in keys if key not in self.made]
        stored = iter(self._source.parts(lacking, keep) if lacking and self._source else ())
        return [self.made[key].part if key in self.made else next(stored) for key in keys]

    def pending(self) -> Sequence[Items]:
        return self._source.pending() if self._source else ()

    def put(self, origin: str, part: Part) -> str:
        """The part's key: its origin and checksum. So a key has one content, and one tree that uses it."""
        data = encode_part(part)
        key = origin + checksum_of(data)
        self.made[key] = Made(part, data)
        return key

    def entry(self, origin: str, node: Node | None, epoch: int, level: int) -> Entry:
        if node is None:
            return Entry("", epoch, level)
        key, last = self.put(origin, node), int(max(node.items.indices.max(), node.cover.items.indices.max()))
        return Entry(
            key, epoch, level, len(self.made[key].data), len(node.items), node.statistics.weight, last
        )

    def node(self, entry: Entry) -> Node | None:
        return fetched(self, Node, [entry.key])[0] if entry.key else None


class Stage(Source, Protocol):
    """Where a store keeps parts that no head refers to yet."""

    prefix: str
    """Begins their keys, and no other. So no write can drop one, and unused ones can be cleared."""
    held_bytes: int
    """About this much of a write may wait in memory."""

    def put(self, parts: Mapping[str, bytes]) -> None:
        """Called often, also with no parts, to show that the write goes on."""


class Dock(Workshop):
    """For a write of any size. Its first parts stay in memory, and the rest go to a stage if there is one."""

    def __init__(self, stage: Stage | None) -> None:
        super().__init__(stage)
        self._stage, self._prefix, self._bytes = stage, "", 0
        self._leaving: set[str] = set()

    def put(self, origin: str, part: Part) -> str:
        key = super().put(self._prefix + origin, part)
        self._bytes += 2 * len(self.made[key].data) + _BYTES_PER_PART
        self._leaving.update([key] if self._prefix else [])
        return key

    def unload(self, last: bool = False) -> None:
        """After the `last`, `made` has no key of the stage.

        Two sources can bring one part. Were it staged and also made, no commit would adopt it, and it would
        be cleared with the stage.
        """
        if self._stage is None:
            return
        leaving = {}
        if last or self._bytes > self._stage.held_bytes // 2:
            leaving = {key: self.made.pop(key).data for key in self._leaving}
            self._prefix, self._bytes, self._leaving = self._stage.prefix, 0, set()
        self._stage.put(leaving)
