"""A stream on a service, with the methods and result types of `corestream.Stream`."""

import asyncio
import math
import secrets
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx

from corestream import (
    Coreset,
    CorestreamError,
    EmptyStream,
    Evaluation,
    Fitted,
    Info,
    InvalidInput,
    Receipt,
    Settings,
    Stopped,
    Summary,
    TooLarge,
)
from corestream.fits import parse_fit
from corestream.kinds import kind_for
from corestream.queries import parse_query
from corestream.validation import shown
from corestream_client.bodies import Rows, checked_rows, read_coreset, renumbered
from corestream_client.errors import Conflict, Unavailable
from corestream_client.events import Update, updates
from corestream_client.runtimes import Asyncio, Facade, blocking, finish
from corestream_client.session import Call, Session
from corestream_client.writers import AsyncWriter, Writer

# A fit may take any time, and would only start again if it were repeated.
_FIT_TIMEOUT = httpx.Timeout(30, read=None)
_STOP_POLL_SECONDS = 0.02


class StreamInfo(Info):
    name: str


def path_of(name: str) -> str:
    """The service checks names. This only keeps one from leading to another route."""
    if not isinstance(name, str) or not name or "/" in name:
        raise InvalidInput(f"{shown(name)} is not a stream's name: use letters, digits, '.', '_' and '-'")
    return "/v1/streams/" + quote(name, safe="", errors="replace").replace(".", "%2E")


class AsyncRemoteStream:
    """From `AsyncClient.create` or `AsyncClient.stream`."""

    def __init__(self, session: Session, name: str, settings: Settings) -> None:
        self._session, self._path = session, path_of(name)
        self.name, self.settings, self._kind = name, settings, kind_for(settings)
        self._last_coreset: tuple[str, bytes] | None = None

    def __repr__(self) -> str:
        return f"<stream {self.name} at {self._session.url}>"

    async def add(
        self, items: Any, weights: Any = None, ids: Any = None, *, key: str | None = None
    ) -> Receipt:
        """Adds the items once, through any restart, or raises InvalidInput and adds nothing.

        Large input goes as several batches. For 24 hours, a call with the same `key` and the same items
        adds only what an earlier one did not.
        """
        rows = await self._session.runtime.compute(lambda: checked_rows(self._kind, items, weights, ids))
        return await self._add(rows, key or secrets.token_hex(16))

    async def _add(self, rows: Rows, key: str) -> Receipt:
        start, most = 0, rows.per_part
        while True:
            left = len(rows) - start
            size = left and math.ceil(left / math.ceil(left / most))
            try:
                receipt = await self.post(rows.part(start, start + size), f"{quote(key)}@{start}")
            except CorestreamError as error:
                if isinstance(error, TooLarge) and size > 1:  # The service has a low limit on bodies.
                    most = size // 2
                    continue
                raise _part_failed(error, start, len(rows), key) from error.__cause__
            if (start := start + size) == len(rows):
                return receipt.model_copy(update={"accepted": start})

    async def post(self, rows: Rows, key: str, bookmark: str | None = None) -> Receipt:
        """Sends one batch as it is, with these values of the Idempotency-Key and Bookmark headers."""
        media_type, body = await self._session.runtime.compute(rows.body)
        headers = {"Idempotency-Key": key, "Bookmark": bookmark}
        call = Call("POST", f"{self._path}/batches", headers=headers, body=body, media_type=media_type)
        return Receipt.model_validate_json((await self._session.send(call)).content)

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> AsyncWriter:
        """Takes one item at a time, and sends them when there are `rows` or the first is `seconds` old."""
        return AsyncWriter(self._session.runtime, self.settings, self._add, rows, seconds)

    async def info(self) -> Info:
        return StreamInfo.model_validate_json(await self._get(""))

    async def coreset(self, size: int | None = None) -> Coreset:
        """At most `size` weighted items that stand for the stream. An unchanged one is not sent again."""
        tag, body = self._last_coreset or (None, b"")
        call = Call("GET", f"{self._path}/coreset", {"size": size, "format": "npz"}, {"If-None-Match": tag})
        response = await self._session.send(call)
        if response.status_code != 304:
            self._last_coreset = (response.headers["etag"], body := response.content)
        return read_coreset(body, self._kind)

    async def download(self, format: str, size: int | None = None) -> bytes:
        """The coreset as a file: `json`, `csv`, `npz`, `arrow` or `parquet`."""
        return await self._get("/coreset", size=size, format=format)

    async def summary(self) -> Summary:
        """Exact statistics, and the nodes of the tree."""
        return Summary.model_validate_json(await self._get("/summary"))

    async def evaluate(self, query: object) -> Evaluation:
        """The cost of a query, given as a query object or as the mapping that the HTTP route takes."""
        body = parse_query(query).model_dump_json(exclude_none=True).encode()
        response = await self._session.send(Call("POST", f"{self._path}/evaluate", body=[body]))
        return Evaluation.model_validate_json(response.content)

    async def fit(self, request: object, stop: threading.Event | None = None) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Cancelling the task ends the fit on the service. So does setting `stop`, which raises Stopped.
        """
        if stop is None:
            return await self._fit(request)
        fitting = asyncio.ensure_future(self._fit(request))
        try:
            while not stop.is_set():
                if (await asyncio.wait([fitting], timeout=_STOP_POLL_SECONDS))[0]:
                    return fitting.result()
            raise Stopped("the fit was stopped")
        finally:
            fitting.cancel()

    async def _fit(self, request: object) -> Fitted:
        body = parse_fit(request).model_dump_json(exclude_none=True).encode()
        try:
            response = await self._session.send(
                Call("POST", f"{self._path}/fit", body=[body], timeout=_FIT_TIMEOUT)
            )
        except Conflict as error:
            raise EmptyStream(str(error)) from None
        return Fitted.model_validate_json(response.content)

    def watch(self) -> AsyncGenerator[Update, None]:
        """Where the stream stands now, and then each new version, until the stream is deleted."""
        return updates(self._session, f"{self._path}/events")

    async def delete(self) -> None:
        """Removes the stream and all its items."""
        await self._session.send(Call("DELETE", self._path, done_if_repeated=404))

    async def _get(self, route: str, **parameters: Any) -> bytes:
        return (await self._session.send(Call("GET", self._path + route, parameters))).content


def _part_failed(error: CorestreamError, start: int, count: int, key: str) -> CorestreamError:
    if isinstance(error, InvalidInput):
        error = renumbered(error, start)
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
    download = blocking(AsyncRemoteStream.download)
    summary = blocking(AsyncRemoteStream.summary)
    evaluate = blocking(AsyncRemoteStream.evaluate)
    delete = blocking(AsyncRemoteStream.delete)

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def settings(self) -> Settings:
        return self._inner.settings

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> Writer:
        """Takes one item at a time, and sends them when there are `rows` or the first is `seconds` old."""
        return Writer(self._inner.writer(rows, seconds))

    def fit(self, request: object, stop: threading.Event | None = None) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Another thread may set `stop` to end the fit with Stopped.
        """
        if stop is None:
            return finish(self._inner.fit(request))

        async def stoppable() -> Fitted:
            async with aclosing(Session(self._inner._session.options, Asyncio)) as session:
                return await AsyncRemoteStream(session, self.name, self.settings).fit(request, stop)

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
