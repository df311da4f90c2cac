"""A stream on a service, with the methods and result types of `corestream.Stream`."""

import asyncio
import math
import os
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import IO, Any
from urllib.parse import quote

import httpx
import msgspec

from corestream import (
    Coreset,
    CorestreamError,
    Deleted,
    EmptyStream,
    Evaluation,
    Fitted,
    Incompatible,
    InvalidInput,
    Receipt,
    Settings,
    Stopped,
    Summary,
    TooLarge,
    Trend,
)
from corestream.io.tables import Rows, is_table
from corestream.kinds import kind_for
from corestream.queries import parse_fit, parse_query
from corestream.results import Bookmark, StreamInfo, Update
from corestream.stream import Exportable
from corestream.trees.deletion import deletion_for
from corestream.validation.checks import shown
from corestream.validation.times import Moment, time_text
from corestream_client.bodies import body_of, checked_rows, items_per_part, part_of, read_coreset
from corestream_client.errors import Unavailable
from corestream_client.events import updates
from corestream_client.exports import mapped, whole_or_not_at_all
from corestream_client.runtimes import Asyncio, Facade, blocking, finish
from corestream_client.session import JSON, Buffer, Call, Model, Session, json_body, new_key
from corestream_client.writers import AsyncWriter, Writer

# A fit may take any time, and would only start again if it were repeated.
_FIT_TIMEOUT = httpx.Timeout(30, read=None)
_STOP_POLL_SECONDS = 0.02
_EXPORT = "application/octet-stream"


def path_of(name: str) -> str:
    return f"/v1/streams/{path_step(name)}"


def path_step(name: str) -> str:
    """The service checks names. This only keeps one from leading to another route."""
    if not isinstance(name, str) or not name or "/" in name:
        raise InvalidInput(f"{shown(name)} is not a name: use letters, digits, '.', '_' and '-'")
    return quote(name, safe="", errors="replace").replace(".", "%2E")


class AsyncRemoteStream:
    """From `AsyncClient.create` or `AsyncClient.stream`."""

    def __init__(self, session: Session, name: str, settings: Settings) -> None:
        self._session, self._path = session, path_of(name)
        self.url, self.name, self.settings, self._kind = session.url, name, settings, kind_for(settings)
        self._last_coreset: tuple[str, bytes] | None = None

    def __repr__(self) -> str:
        return f"<stream {self.name} at {self.url}>"

    async def add(
        self,
        items: Any,
        weights: Any = None,
        ids: Any = None,
        time: Any = None,
        *,
        sets: str | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Adds the items once, through any restart. Takes what `Stream.add` takes.

        Large input is checked whole, and then goes as several batches. For 24 hours, a call with the same
        `key` and the same items adds only what an earlier one did not.
        """
        rows = await self._session.runtime.compute(
            lambda: checked_rows(self.settings, items, weights, ids, time, sets)
        )
        receipt = await self._add(rows, key or new_key())
        return (
            receipt.model_copy(update={"ignored_columns": rows.ignored_columns})
            if is_table(items)
            else receipt
        )

    async def _add(self, rows: Rows, key: str) -> Receipt:
        start, most = 0, items_per_part(self._kind)
        while True:
            left = len(rows) - start
            size = left and math.ceil(left / math.ceil(left / most))
            try:
                receipt = await self.post(part_of(rows, start, start + size), f"{quote(key)}@{start}")
            except CorestreamError as error:
                if isinstance(error, TooLarge) and size > 1:  # The service has a low limit on bodies.
                    most = size // 2
                    continue
                raise _part_failed(error, start, len(rows), key) from error.__cause__
            if (start := start + size) == len(rows):
                return receipt.model_copy(update={"accepted": start})

    async def post(self, rows: Rows, key: str, bookmark: str | None = None) -> Receipt:
        """Sends one batch as it is, with these values of the Idempotency-Key and Bookmark headers."""
        media_type, body = await self._session.runtime.compute(lambda: body_of(rows, self._kind))
        headers = {"Idempotency-Key": key, "Bookmark": bookmark}
        call = Call("POST", f"{self._path}/batches", headers=headers, body=body, media_type=media_type)
        return await self._session.ask(call, Receipt)

    async def bookmark(self, name: str) -> str:
        """The position to which `post` last moved a bookmark, or `-`."""
        path = f"{self._path}/bookmarks/{path_step(name)}"
        return (await self._session.ask(Call("GET", path), Bookmark)).position

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> AsyncWriter:
        """Takes one item at a time, and sends them when there are `rows` or the first is `seconds` old."""
        return AsyncWriter(self._session.runtime, self.settings, self._add, rows, seconds)

    async def info(self) -> StreamInfo:
        return await self._session.ask(Call("GET", self._path), StreamInfo)

    async def coreset(
        self, size: int | None = None, *, since: Moment = None, until: Moment = None
    ) -> Coreset:
        """At most `size` weighted items that stand for the stream. An unchanged one is not sent again."""
        tag, body = self._last_coreset or (None, b"")
        parameters = {"size": size, "format": "npz", **_range(since, until)}
        response = await self._session.send(
            Call("GET", f"{self._path}/coreset", parameters, {"If-None-Match": tag})
        )
        if response.status_code != 304:
            self._last_coreset = (response.headers["etag"], body := response.content)
        return read_coreset(body, self._kind)

    async def summary(self, *, since: Moment = None, until: Moment = None) -> Summary:
        """Exact statistics, and the nodes of the tree."""
        return await self._session.ask(Call("GET", f"{self._path}/summary", _range(since, until)), Summary)

    async def evaluate(self, query: object, *, since: Moment = None, until: Moment = None) -> Evaluation:
        """The cost of a query, given as a query object or as the mapping that the HTTP route takes."""
        call = Call(
            "POST", f"{self._path}/evaluate", _range(since, until), body=json_body(parse_query(query))
        )
        return await self._session.ask(call, Evaluation)

    async def trend(self, query: object, *, since: Moment = None, until: Moment = None) -> Trend:
        """The cost of a query on each bucket of the window."""
        call = Call("POST", f"{self._path}/trend", _range(since, until), body=json_body(parse_query(query)))
        return await self._session.ask(call, Trend)

    async def fit(
        self,
        request: object,
        stop: threading.Event | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
    ) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Cancelling the task ends the fit on the service. So does setting `stop`, which raises Stopped.
        """
        body, path = json_body(parse_fit(request)), f"{self._path}/fit"
        call = Call("POST", path, _range(since, until), body=body, timeout=_FIT_TIMEOUT, conflict=EmptyStream)
        if stop is None:
            return await self._session.ask(call, Fitted)
        fitting = asyncio.ensure_future(self._session.ask(call, Fitted))
        try:
            while not stop.is_set():
                if (await asyncio.wait([fitting], timeout=_STOP_POLL_SECONDS))[0]:
                    return fitting.result()
            raise Stopped("the fit was stopped")
        finally:
            fitting.cancel()

    def watch(self) -> AsyncGenerator[Update, None]:
        """Where the stream stands now, and then each new version, until the stream is deleted."""
        return updates(self._session, f"{self._path}/events")

    async def export(self) -> bytes:
        """The stream's whole state, for `merge` and `Stream.restore`."""
        return (await self._session.send(Call("GET", f"{self._path}/export"))).content

    async def export_to(self, target: str | os.PathLike[str] | IO[bytes]) -> int:
        """Writes the export to a path or a file without holding it in memory, and returns its length."""
        with whole_or_not_at_all(target) as file:
            await self._session.send(Call("GET", f"{self._path}/export", into=file))
            return file.tell()

    async def merge(
        self, *sources: "Buffer | os.PathLike[str] | Exportable | AsyncRemoteStream", overwrite: bool = False
    ) -> Receipt:
        """As `Stream.merge`. A source may also be the Path of an export.

        The streams of this service go in together, without being fetched. Other sources go one at a time.
        """
        near, receipts = [], []
        for source in sources:
            if isinstance(source, AsyncRemoteStream | RemoteStream) and source.url == self.url:
                near.append(source.name)
            else:
                body = await self._export_of(source)
                receipts.append(await self._write("merge", Receipt, body, _EXPORT, overwrite=overwrite))
        if near or not sources:
            body = msgspec.json.encode({"streams": near})
            receipts.append(await self._write("merge", Receipt, body, JSON, overwrite=overwrite))
        return receipts[-1].model_copy(update={"accepted": sum(each.accepted for each in receipts)})

    async def delete_items(self, ids: Any = None, indices: Any = None) -> Deleted:
        """Deletes every item with one of these ids, or indices. The stream must have `retain`."""
        unwanted = deletion_for(self.settings, ids, indices)
        body = {"indices": unwanted.indices.tolist()} if ids is None else {"ids": list(unwanted.ids)}
        self._last_coreset = None
        return await self._write("deletions", Deleted, msgspec.json.encode(body))

    async def delete(self) -> None:
        """Removes the stream and all its items."""
        await self._session.send(Call("DELETE", self._path, done_if_repeated=404))

    async def _export_of(self, source: object) -> Buffer:
        if isinstance(source, AsyncRemoteStream):
            return await source.export()
        if isinstance(source, Exportable):
            return await self._session.runtime.compute(source.export)
        if isinstance(source, bytes | bytearray | memoryview):
            return memoryview(source)
        if isinstance(source, os.PathLike):
            return mapped(source)
        raise InvalidInput(f"{shown(source)} is neither a stream nor the bytes or the Path of an export")

    async def _write(
        self, route: str, reply: type[Model], body: Buffer, media_type: str = JSON, **query: bool
    ) -> Model:
        headers = {"Idempotency-Key": new_key()}
        call = Call(
            "POST", f"{self._path}/{route}", query, headers, [body], media_type, conflict=Incompatible
        )
        return await self._session.ask(call, reply)


def _range(since: Moment, until: Moment) -> dict[str, str]:
    return {name: time_text(end) for name, end in (("since", since), ("until", until)) if end is not None}


def _part_failed(error: CorestreamError, start: int, count: int, key: str) -> CorestreamError:
    if isinstance(error, InvalidInput):
        error = error.shifted(start)
    if start or isinstance(error, Unavailable):
        error.add_note(
            f"{start} of the {count} items are confirmed. To add the rest and double none, "
            f"call add with the same items and key={key!r}."
        )
    return error


class RemoteStream(Facade[AsyncRemoteStream]):
    """From `Client.create` or `Client.stream`. Threads may share it."""

    add = blocking(AsyncRemoteStream.add)
    post = blocking(AsyncRemoteStream.post)
    info = blocking(AsyncRemoteStream.info)
    coreset = blocking(AsyncRemoteStream.coreset)
    bookmark = blocking(AsyncRemoteStream.bookmark)
    summary = blocking(AsyncRemoteStream.summary)
    evaluate = blocking(AsyncRemoteStream.evaluate)
    trend = blocking(AsyncRemoteStream.trend)
    export = blocking(AsyncRemoteStream.export)
    export_to = blocking(AsyncRemoteStream.export_to)
    merge = blocking(AsyncRemoteStream.merge)
    delete_items = blocking(AsyncRemoteStream.delete_items)
    delete = blocking(AsyncRemoteStream.delete)

    def __init__(self, inner: AsyncRemoteStream) -> None:
        super().__init__(inner)
        self.url, self.name, self.settings = inner.url, inner.name, inner.settings

    def __repr__(self) -> str:
        return repr(self._inner)

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> Writer:
        """Takes one item at a time, and sends them when there are `rows` or the first is `seconds` old."""
        return Writer(self._inner.writer(rows, seconds))

    def fit(
        self,
        request: object,
        stop: threading.Event | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
    ) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Another thread may set `stop` to end the fit with Stopped.
        """
        if stop is None:
            return finish(self._inner.fit(request, since=since, until=until))

        async def stoppable() -> Fitted:
            async with aclosing(Session(self._inner._session.options, Asyncio)) as session:
                twin = AsyncRemoteStream(session, self.name, self.settings)
                return await twin.fit(request, stop, since=since, until=until)

        # A blocking read cannot be cancelled. The loop gets a thread, as this one may be running a loop.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, stoppable()).result()

    def watch(self) -> Generator[Update, None, None]:
        """Where the stream stands now, and then each new version, until the stream is deleted."""
        events = self._inner.watch()
        try:
            while update := finish(anext(events, None)):
                yield update
        finally:
            finish(events.aclose())
