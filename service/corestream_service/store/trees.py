"""Reading a stream's parts and pending items. Only what this process has not seen is fetched."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from corestream import DamagedData
from corestream.cache import Cache, Scope
from corestream.data.items import Items, joined
from corestream.data.node import Node
from corestream.reads.view import View
from corestream.trees.codec import Part, checksum_of, decode_items, decode_part
from corestream.trees.forest import Change, Forest
from corestream.trees.head import Page
from corestream.trees.parts import bytes_in_memory, node_bytes
from corestream.trees.windows import Span
from corestream_service.errors import Busy
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.state import State, blaming, decoded_state

T = TypeVar("T")

# Pending chunks are joined past this number, as a chunk of one row is mostly overhead.
_MOST_PARTS = 64
# Decoded, a shelf or a ledger takes about this many times its stored bytes.
_RECORD_GROWTH = 6
_PATIENCE_SECONDS = 120
_PENDING = "pending"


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

    def extended(self, parts: Sequence[Items], mark: bytes, revision: bytes) -> "_Pending":
        every = (*self.parts, *parts)
        return _Pending(
            (joined(every),) if len(every) > _MOST_PARTS else every,
            self.chunks + len(parts),
            mark,
            revision,
            self.items + sum(map(len, parts)),
            self.size + sum(map(bytes_in_memory, parts)),
        )


class Trees:
    def __init__(self, redis: Connection, budget: int) -> None:
        self._redis = redis
        self._cache: Cache[tuple[str, Hashable], object] = Cache(budget)

    def read(self, name: str, span: Span, use: Callable[[State, View], T]) -> T:
        """What `use` makes of the stream's newest state.

        Parts never change, so a reader that finds all those of its head has seen exactly one commit. If a
        writer has dropped one meanwhile, it starts again, with the parts that it has fetched still cached.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                state, pending = self._state_and_pending(name)
                return use(state, self.view(state, span, pending))
            except Outdated:
                continue
        raise Busy(f"the stream {name} has changed faster than it could be read for {_PATIENCE_SECONDS} s")

    def view(self, state: State, span: Span, pending: Sequence[Items] | None = None) -> View:
        """Its reads raise Outdated if they need a part that is gone."""
        forest = Forest(state.scheme, state.head, StoredSource(self, state, pending))
        return View(forest, span, self._scope(state.name))

    def parts(self, state: State, keys: Sequence[str], keep: bool) -> Sequence[Part]:
        cache, names = self._scope(state.name), keys_of(state.name)
        found = {key: cache.get(key) for key in keys}
        if lacking := [key for key, part in found.items() if part is None]:
            with self._redis.client() as client:
                values = client.hmget(names.parts, lacking)
                moved_on = None in values and client.hget(names.state, "revision") != state.revision
            for key, data in zip(lacking, values, strict=True):
                if data is not None or not moved_on:
                    found[key] = _decoded(state.name, key, data)
                    if keep:
                        _keep(cache, key, found[key], data)
            if moved_on:
                raise Outdated
        return [found[key] for key in keys]

    def pending(self, state: State) -> Sequence[Items]:
        known: _Pending | None = self._scope(state.name).get(_PENDING)
        if known is not None and known.revision == state.revision:
            return known.parts
        current, pending = self._state_and_pending(state.name)
        if current.revision != state.revision:
            raise Outdated
        return pending

    def committed(self, before: State, change: Change, revision: bytes) -> None:
        """Keeps what this process has just written, so that it is never read back."""
        cache = self._scope(before.name)
        for key in change.dropped:
            cache.pop(key)
        for key, made in change.made.items():
            _keep(cache, key, made.part, made.data)
        starts_anew = change.flushed or not before.head.pending
        pending = _Pending() if starts_anew else cache.get(_PENDING) or _Pending()
        if starts_anew or pending.revision == before.revision:
            parts, mark = ([], pending.mark) if change.appended is None else ([change.appended], revision)
            pending = pending.extended(parts, mark, revision)
            cache.put(_PENDING, pending, pending.size)

    def forget(self, name: str) -> None:
        self._scope(name).clear()

    def _scope(self, name: str) -> Scope:
        return Scope(self._cache, name)

    def _state_and_pending(self, name: str) -> tuple[State, Sequence[Items]]:
        cache = self._scope(name)
        known = cache.get(_PENDING) or _Pending()
        fields, valid_chunks, count, mark = self._redis.run("read", name, known.chunks, known.mark)
        state = decoded_state(name, fields)
        chunks = self._chunks(name, valid_chunks, count, mark) if valid_chunks < count else []
        with blaming(name, "its pending items"):
            parts = list(map(decode_items, chunks))
            pending = (known if valid_chunks else _Pending()).extended(parts, mark or b"", state.revision)
            if pending.items != state.head.pending:
                raise DamagedData(f"there are {pending.items} where there should be {state.head.pending}")
        cache.put(_PENDING, pending, pending.size)
        return state, pending.parts

    def _chunks(self, name: str, start: int, stop: int, mark: bytes) -> list[bytes]:
        """Fetched outside Lua, which would hash them. They are right if the last still has `mark`."""
        keys = keys_of(name)
        with self._redis.client() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.lrange(keys.pending, start, stop - 1).lindex(keys.marks, stop - 1)
            chunks, found = pipeline.execute()
        if found != mark:
            raise Outdated
        return list(chunks)


@dataclass(frozen=True)
class StoredSource:
    """The parts of one state. Raises Outdated if they are gone."""

    trees: Trees
    state: State
    known_pending: Sequence[Items] | None = None

    def parts(self, keys: Sequence[str], keep: bool = True) -> Sequence[Part]:
        return self.trees.parts(self.state, keys, keep)

    def pending(self) -> Sequence[Items]:
        return self.trees.pending(self.state) if self.known_pending is None else self.known_pending


def _decoded(name: str, key: str, data: bytes | None) -> Part:
    with blaming(name, f"the part {key}"):
        if data is None:
            raise DamagedData("it is missing from Redis")
        part = decode_part(data)
        if not key.endswith(checksum_of(data)):
            raise DamagedData("its key holds another part")
        return part


def _keep(cache: Scope, key: str, part: Part, data: bytes) -> None:
    """Raw leaves and their pages are large, and only deletions and exports read them."""
    if not isinstance(part, Items | Page):
        cache.put(key, part, node_bytes(part) if isinstance(part, Node) else _RECORD_GROWTH * len(data))
