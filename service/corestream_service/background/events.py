"""Tells listeners of each new version of a stream, whichever process committed it.

One task asks Redis for the revisions of the watched streams. Unlike a subscription, that has no connection
to lose and needs nothing special on a Cluster, and its cost does not grow with the rate of batches.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from fastapi.sse import format_sse_event

from corestream import DamagedData
from corestream.results import Update
from corestream_service import metrics
from corestream_service.context import Context
from corestream_service.errors import Busy, Unavailable, UnknownStream
from corestream_service.store.state import State
from corestream_service.store.versions import revisions, versions_after

_POLL_SECONDS = 0.1
# Below the 60 s after which common proxies close a silent connection.
_PING_SECONDS = 15
_BACKLOG = 1000
# A listener counts as a request in progress. At most one request in this many may be one.
_REQUESTS_PER_LISTENER = 4

_PING = format_sse_event(comment="ping")
_DELETED = format_sse_event(event="deleted", data_str="{}")


class Listener:
    """One client's queue of events. If the client falls far behind, the oldest are dropped."""

    def __init__(self) -> None:
        self._unsent: deque[bytes] = deque(maxlen=_BACKLOG)
        self._woken = asyncio.Event()
        self._ended = False

    def publish(self, events: Iterable[bytes], end: bool = False) -> None:
        if not self._ended:
            self._unsent.extend(events)
            self._ended = end
            self._woken.set()

    async def chunks(self, limit: int | None) -> AsyncIterator[bytes]:
        """The response's body. Events that are ready together share one write."""
        while limit != 0 and (self._unsent or not self._ended):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _PING_SECONDS)
            self._woken.clear()
            events = list(self._unsent)[:limit]
            self._unsent.clear()
            limit = None if limit is None else limit - len(events)
            yield b"".join(events) or _PING


@dataclass
class _Watch:
    """A stream that has listeners."""

    state: State
    """The latest state that has been published to all the listeners."""
    listeners: dict[Listener, int] = field(default_factory=dict)
    """The last version that each has been sent."""


class Events:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._max_listeners = max(1, context.config.max_requests // _REQUESTS_PER_LISTENER)
        self._watches: dict[bytes, _Watch] = {}
        """By the stream's identity."""
        self._listeners: set[Listener] = set()
        self._poller: asyncio.Task[None] | None = None
        self._ended = False

    @asynccontextmanager
    async def listening(self, name: str, after: int | None) -> AsyncIterator[Listener]:
        """A listener that gets the versions after `after`, the current one, and all later ones."""
        if len(self._listeners) >= self._max_listeners:
            raise Busy(f"{len(self._listeners)} clients are listening for events, which is the limit")
        listener = Listener()
        self._listeners.add(listener)
        try:
            state = await self._context.state(name)
            missed = await self._versions(state, state.head.version if after is None else after)
            listener.publish(map(_encode_event, missed), end=self._ended)
            watch = self._watches.setdefault(state.identity, _Watch(state))
            # A poll may have seen a newer state than this listener. Rewind, so that it misses no version.
            watch.state = min(watch.state, state, key=lambda each: each.head.version)
            watch.listeners[listener] = state.head.version
            if self._poller is None or self._poller.done():
                self._poller = asyncio.create_task(self._poll())
            try:
                with metrics.LISTENERS.track_inprogress():
                    yield listener
            finally:
                del watch.listeners[listener]
                if not watch.listeners:
                    del self._watches[state.identity]
        finally:
            self._listeners.remove(listener)

    def end(self) -> None:
        """Ends every response, now and from now on, as the server waits for them before it stops."""
        if not self._ended:
            self._ended = True
            for listener in self._listeners:
                listener.publish((), end=True)

    async def _poll(self) -> None:
        context = self._context
        while self._watches and not self._ended:
            watches = list(self._watches.values())
            with suppress(Unavailable):
                names = [watch.state.name for watch in watches]
                found = await context.pools.lookups.run(revisions, context.redis, names)
                for watch, revision in zip(watches, found, strict=True):
                    if revision != watch.state.revision:
                        await self._catch_up(watch)
            await asyncio.sleep(_POLL_SECONDS)

    async def _catch_up(self, watch: _Watch) -> None:
        before = watch.state
        try:
            state = await self._context.state(before.name)
            if state.identity != before.identity:
                raise UnknownStream(before.name)
        except (UnknownStream, DamagedData) as error:
            for listener in watch.listeners:
                listener.publish([_DELETED] if isinstance(error, UnknownStream) else [], end=True)
            return
        events = [
            (each.version, _encode_event(each)) for each in await self._versions(state, before.head.version)
        ]
        if watch.state is not before:  # A new listener has rewound the watch. The next poll starts there.
            return
        # After a failover or a restored backup, the stream can be behind what its listeners were sent.
        went_back = state.head.version < before.head.version
        watch.state = state
        for listener, last_sent in watch.listeners.items():
            if news := [event for version, event in events if version > last_sent or went_back]:
                listener.publish(news)
                watch.listeners[listener] = state.head.version

    async def _versions(self, state: State, after: int) -> list[Update]:
        return await self._context.pools.lookups.run(versions_after, self._context.redis, state, after)


def _encode_event(version: Update) -> bytes:
    return format_sse_event(data_str=version.model_dump_json(), id=str(version.version))
