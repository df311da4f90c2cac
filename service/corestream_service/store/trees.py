"""Reading a stream's nodes and pending items. Only what this process has not seen is fetched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from corestream import DamagedData
from corestream.codec import checksum_of, decode_items, decode_node
from corestream.head import Head
from corestream.items import Items, joined, no_items
from corestream.node import Node
from corestream.snapshot import Snapshot
from corestream.tree import Change
from corestream_service.cache import Cache
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.state import State, blaming, decoded_state

# Pending chunks are joined past this number, as a chunk of one row is mostly overhead.
_MOST_PARTS = 64
# What a Python object costs beyond its stored bytes.
_BYTES_PER_ID = 56


class Outdated(Exception):
    """Another process has committed since the state was read."""


@dataclass(frozen=True, eq=False)
class _Pending:
    """The items of the first `chunks` chunks of the pending list."""

    parts: tuple[Items, ...] = ()
    chunks: int = 0
    mark: bytes = b""
    revision: bytes = b""
    """A revision at which these were all the pending items."""
    items: int = 0
    size: int = 0

    def extended(self, parts: Sequence[Items], size: int, mark: bytes, revision: bytes) -> "_Pending":
        every = (*self.parts, *parts)
        return _Pending(
            (joined(every),) if len(every) > _MOST_PARTS else every,
            self.chunks + len(parts),
            mark,
            revision,
            self.items + sum(map(len, parts)),
            self.size + size + sum(map(_id_bytes, parts)),
        )


@dataclass(frozen=True, eq=False)
class _Copy:
    """Some of a stream's parts, perhaps old ones. A node's key and a chunk's mark show which still hold."""

    nodes: Mapping[str, Node] = field(default_factory=dict)
    pending: _Pending = _Pending()


class Trees:
    def __init__(self, redis: Connection, budget: int) -> None:
        self._redis = redis
        self._copies: Cache[str, _Copy] = Cache(budget)

    def snapshot(self, name: str) -> tuple[bytes, Snapshot]:
        """The stream's revision, and all of the stream at that revision."""
        state, copy = self._read(name, with_nodes=True)
        nodes = tuple(
            copy.nodes.get(entry.key) or _decoded_node(name, entry.key, None) for entry in state.head.entries
        )
        pending = joined(copy.pending.parts or [no_items(state.scheme.kind.item_shape)])
        return state.revision, Snapshot(state.scheme, state.head, nodes, pending)

    def node(self, state: State, key: str) -> Node:
        if node := self._copy(state.name).nodes.get(key):
            return node
        keys = keys_of(state.name)
        with self._redis.client() as client:
            data = client.hget(keys.nodes, key)
            if data is None and client.hget(keys.state, "revision") != state.revision:
                raise Outdated
        return _decoded_node(state.name, key, data)

    def pending(self, state: State) -> Sequence[Items]:
        current, copy = self._read(state.name, with_nodes=False)
        if current.revision != state.revision:
            raise Outdated
        return copy.pending.parts

    def committed(self, before: State, change: Change, revision: bytes, chunk_bytes: int) -> None:
        """Keeps what this process has just written, so that it is never read back."""
        copy = self._copy(before.name)
        starts_anew = change.flushed or not before.head.pending
        pending = _Pending() if starts_anew else copy.pending
        if starts_anew or pending.revision == before.revision:
            parts, mark = ([], pending.mark) if change.appended is None else ([change.appended], revision)
            pending = pending.extended(parts, chunk_bytes, mark, revision)
        self._keep(before.name, change.head, {**copy.nodes, **change.made}, pending)

    def forget(self, name: str) -> None:
        self._copies.drop(lambda key: key == name)

    def _copy(self, name: str) -> _Copy:
        return self._copies.get(name) or _Copy()

    def _read(self, name: str, with_nodes: bool) -> tuple[State, _Copy]:
        copy = self._copy(name)
        fields, lacking, valid_chunks, chunks, mark = self._redis.run(
            "read", name, copy.pending.chunks, copy.pending.mark, int(with_nodes), *copy.nodes
        )
        state = decoded_state(name, fields)
        nodes = {key.decode(): _decoded_node(name, key.decode(), data) for key, data in lacking}
        pending = copy.pending if valid_chunks else _Pending()
        with blaming(name, "its pending items"):
            parts = list(map(decode_items, chunks))
            pending = pending.extended(parts, sum(map(len, chunks)), mark or b"", state.revision)
            if pending.items != state.head.pending:
                raise DamagedData(f"there are {pending.items} where there should be {state.head.pending}")
        return state, self._keep(name, state.head, {**copy.nodes, **nodes}, pending)

    def _keep(self, name: str, head: Head, nodes: Mapping[str, Node], pending: _Pending) -> _Copy:
        entries = [entry for entry in head.entries if entry.key in nodes]
        copy = _Copy({entry.key: nodes[entry.key] for entry in entries}, pending)
        size = sum(entry.bytes + _id_bytes(nodes[entry.key].items) for entry in entries)
        self._copies.put(name, copy, size + pending.size)
        return copy


@dataclass(frozen=True)
class StoredSource:
    """The parts of one state, for a step of the tree. Raises Outdated if they are gone."""

    trees: Trees
    state: State

    def node(self, key: str) -> Node:
        return self.trees.node(self.state, key)

    def pending(self) -> Sequence[Items]:
        return self.trees.pending(self.state)


def _decoded_node(name: str, key: str, data: bytes | None) -> Node:
    with blaming(name, f"the node {key}"):
        if data is None:
            raise DamagedData("it is missing from Redis")
        node = decode_node(data)
        if checksum_of(data) != key:
            raise DamagedData("its key holds another node")
        return node


def _id_bytes(items: Items) -> int:
    return 0 if items.ids is None else _BYTES_PER_ID * len(items)
