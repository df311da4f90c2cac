"""Reading a stream's parts and its buffer from Redis. Only what this process has not cached is fetched."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from corestream import DamagedData
from corestream.engine.reads import SavedModels, View
from corestream.engine.runtime import Cache, Scope
from corestream.engine.storage import (
    Change,
    Forest,
    Head,
    IdPage,
    Items,
    Node,
    Part,
    Saved,
    Span,
    bytes_in_memory,
    checksum_of,
    decode_items,
    decode_part,
    joined,
)
from corestream_service.errors import Busy
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.state import State, decoded_state, locating_damage

T = TypeVar("T")

# Cached chunks of a buffer are joined past this number, as a chunk of one row is mostly overhead.
_MOST_CHUNKS = 64
# Decoded, a manifest or a leaf index takes about this many times its stored bytes.
_RECORD_GROWTH = 6
_PATIENCE_SECONDS = 120
_BUFFER = "buffer"


class Outdated(Exception):
    """Another process has committed since the state was read."""


@dataclass(frozen=True, eq=False)
class _CachedBuffer:
    """The items of the first `chunks` chunks of a stream's buffer, which is a list in Redis."""

    parts: tuple[Items, ...] = ()
    chunks: int = 0
    last_added_by: bytes = b""
    """The revision that added the last of those chunks. While Redis agrees, all of them are still there."""
    revision: bytes = b""
    """A revision at which these were the whole buffer."""
    items: int = 0
    size: int = 0

    def extended(self, parts: Sequence[Items], last_added_by: bytes, revision: bytes) -> "_CachedBuffer":
        every = (*self.parts, *parts)
        return _CachedBuffer(
            (joined(every),) if len(every) > _MOST_CHUNKS else every,
            self.chunks + len(parts),
            last_added_by,
            revision,
            self.items + sum(map(len, parts)),
            self.size + sum(map(bytes_in_memory, parts)),
        )


class Trees:
    """The trees of all streams, behind one cache of `budget` bytes."""

    def __init__(self, redis: Connection, budget: int) -> None:
        self._redis = redis
        self.cache: Cache[tuple[str, Hashable], object] = Cache(budget)

    def read(self, name: str, span: Span, use: Callable[[State, View], T], with_bookmarks: bool = False) -> T:
        """Calls `use` on the stream's newest state, and returns its result.

        Parts never change, so a reader that finds all those of its head has seen exactly one commit. If a
        writer has dropped one meanwhile, it starts again, with the parts that it has fetched still cached.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                state, buffer = self._state_and_buffer(name, with_bookmarks)
                return use(state, self.view(state, span, buffer))
            except Outdated:
                continue
        raise Busy(f"the stream {name} has changed faster than it could be read for {_PATIENCE_SECONDS} s")

    def current_totals(self, state: State) -> Head:
        """The head, without what has expired. This seldom needs the buffer, which may be large."""
        try:
            return self.view(state, state.span()).head
        except Outdated:
            return self.read(state.name, state.span(), lambda _, view: view.head)

    def saved_models(self, state: State) -> SavedModels:
        return self.view(state, Span()).saved

    def with_saved_models(self, state: State, use: Callable[[SavedModels], T]) -> T:
        """Calls `use` on the models of this state, or if one has gone, of the newest."""
        try:
            return use(self.saved_models(state))
        except Outdated:
            return self.read(state.name, Span(), lambda _, view: use(view.saved))

    def view(self, state: State, span: Span, buffer: Sequence[Items] | None = None) -> View:
        """Its reads raise Outdated if they need a part that is gone."""
        forest = Forest(state.scheme, state.head, StoredSource(self, state, buffer))
        return View(forest, span, self._scope(state.name))

    def parts(self, state: State, keys: Sequence[str], cache: bool) -> Sequence[Part]:
        scope = self._scope(state.name)
        found = {key: scope.get(key) for key in keys}
        if missing := [key for key, part in found.items() if part is None]:
            names = keys_of(state.name)
            with self._redis.client() as client:
                values = client.hmget(names.parts, missing)
                is_outdated = None in values and client.hget(names.state, "revision") != state.revision
            for key, data in zip(missing, values, strict=True):
                if data is not None or not is_outdated:
                    found[key] = _decode(state.name, key, data)
                    if cache:
                        _cache_part(scope, key, found[key], len(data))
            if is_outdated:
                raise Outdated
        return [found[key] for key in keys]

    def buffer(self, state: State) -> Sequence[Items]:
        cached: _CachedBuffer | None = self._scope(state.name).get(_BUFFER)
        if cached is not None and cached.revision == state.revision:
            return cached.parts
        current, buffer = self._state_and_buffer(state.name)
        if current.revision != state.revision:
            raise Outdated
        return buffer

    def committed(self, before: State, change: Change, revision: bytes) -> None:
        """Caches what this process has just written, so that it need not be read back."""
        scope = self._scope(before.name)
        for key in change.dropped:
            scope.pop(key)
        settings = before.scheme.settings
        for key, new in change.made.items():
            _cache_part(scope, key, new.part, new.encoded.size)
            if isinstance(new.part, Items) and not (settings.retain or settings.window):
                scope.put(key, new.part, bytes_in_memory(new.part))  # A later write will reduce it.
        starts_empty = change.flushed or not before.head.buffered
        buffer = _CachedBuffer() if starts_empty else scope.get(_BUFFER) or _CachedBuffer()
        if starts_empty or buffer.revision == before.revision:
            if change.appended is None:
                buffer = buffer.extended([], buffer.last_added_by, revision)
            else:
                buffer = buffer.extended([change.appended], revision, revision)
            scope.put(_BUFFER, buffer, buffer.size)

    def forget(self, name: str) -> None:
        self._scope(name).clear()

    def _scope(self, name: str) -> Scope:
        return Scope(self.cache, name)

    def _state_and_buffer(self, name: str, with_bookmarks: bool = False) -> tuple[State, Sequence[Items]]:
        scope = self._scope(name)
        cached = scope.get(_BUFFER) or _CachedBuffer()
        fields, valid, count, last_added_by, bookmarks = self._redis.run(
            "read", name, cached.chunks, cached.last_added_by, int(with_bookmarks)
        )
        state = replace(decoded_state(name, fields), stored_bookmarks=bookmarks)
        chunks = self._fetch_chunks(name, valid, count, last_added_by) if valid < count else []
        with locating_damage(name, "its buffer"):
            parts = list(map(decode_items, chunks))
            buffer = (cached if valid else _CachedBuffer()).extended(
                parts, last_added_by or b"", state.revision
            )
            if buffer.items != state.head.buffered:
                raise DamagedData(
                    f"there are {buffer.items} items where there should be {state.head.buffered}"
                )
        scope.put(_BUFFER, buffer, buffer.size)
        return state, buffer.parts

    def _fetch_chunks(self, name: str, start: int, stop: int, last_added_by: bytes) -> list[bytes]:
        """Outside the script, since Lua hashes every string. So it must check that the list is the same."""
        keys = keys_of(name)
        with self._redis.client() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.lrange(keys.pending, start, stop - 1).lindex(keys.marks, stop - 1)
            chunks, found = pipeline.execute()
        if found != last_added_by:
            raise Outdated
        return list(chunks)


@dataclass(frozen=True)
class StoredSource:
    """The parts and the buffer of one state. Raises Outdated if they are gone."""

    trees: Trees
    state: State
    known_buffer: Sequence[Items] | None = None

    def parts(self, keys: Sequence[str], cache: bool = True) -> Sequence[Part]:
        return self.trees.parts(self.state, keys, cache)

    def buffer(self) -> Sequence[Items]:
        return self.trees.buffer(self.state) if self.known_buffer is None else self.known_buffer


def _decode(name: str, key: str, data: bytes | None) -> Part:
    with locating_damage(name, f"the part {key}"):
        if data is None:
            raise DamagedData("it is missing from Redis")
        part = decode_part(data)
        if not key.endswith(checksum_of(data)):
            raise DamagedData("its key holds another part")
        return part


def _cache_part(scope: Scope, key: str, part: Part, stored_bytes: int) -> None:
    """Reads cache what they make of segments and of saved models, and need no raw leaf or id page."""
    if not isinstance(part, Items | IdPage | Saved):
        scope.put(
            key, part, bytes_in_memory(part) if isinstance(part, Node) else _RECORD_GROWTH * stored_bytes
        )
