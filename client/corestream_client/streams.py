"""A stream on a service, with the methods and result types of `corestream.Stream`."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlencode

import httpx
import msgspec

from corestream import (
    Coreset,
    Deleted,
    EmptyStream,
    Evaluation,
    Incompatible,
    InvalidInput,
    ModelInfo,
    Predictions,
    Receipt,
    Stopped,
    Summary,
    TooLarge,
    Trend,
)
from corestream.data.where import Filter, checked_where
from corestream.errors import shown
from corestream.io.rows import Rows
from corestream.limits import DEFAULT_TOP
from corestream.reprs import short_repr
from corestream.results import Bookmark, Exportable, ModelList, StreamInfo, Update
from corestream.validation.times import Moment, time_text
from corestream.work import Watcher
from corestream_client.bodies import checked_rows, read_coreset
from corestream_client.deliveries import Delivery
from corestream_client.errors import Unavailable
from corestream_client.events import updates
from corestream_client.exports import mapped, whole_or_not_at_all
from corestream_client.links import StreamLink, path_step
from corestream_client.predictions import model_path, predict
from corestream_client.producers import Ticket, release_ticket, take_ticket
from corestream_client.progress import ask_with_progress
from corestream_client.runtimes import Asyncio, Facade, blocking, finish
from corestream_client.session import JSON, Buffer, Call, Model, Session, json_body
from corestream_client.writers import AsyncWriter, Writer

# Queries and deletions bring in most of the library, so the methods that need them import them.
if TYPE_CHECKING:
    from corestream import Drift, Monitor
    from corestream.drift.messages import DriftSide
    from corestream.queries import Fit, Fitted, Query

# A fit may take any time, and would only start again if it were repeated.
_FIT_TIMEOUT = httpx.Timeout(30, read=None)
_STOP_POLL_SECONDS = 0.02
# A service reads 64 KB of URL and headers.
_MAX_WHERE_BYTES = 60_000
_EXPORT = "application/octet-stream"


class AsyncRemoteStream:
    """A stream on a service, from `AsyncClient.create` or `AsyncClient.stream`.

    If the stream is deleted and made again with other settings, every call raises Conflict.
    """

    def __init__(self, link: StreamLink) -> None:
        self._link = link
        self._path = link.path
        self._runtime = link.session.runtime
        self._last_coreset: tuple[str, bytes] | None = None
        self.url = link.session.url
        self.name = link.name
        self.settings = link.settings

    def __repr__(self) -> str:
        return _describe(self)

    async def add(
        self,
        /,
        items: Any,
        weights: Any = None,
        ids: Any = None,
        time: Any = None,
        *,
        tags: Mapping[str, Any] | None = None,
        sets: str | None = None,
        key: str | None = None,
        **options: Any,
    ) -> Receipt:
        """Adds the items once, through any restart. Large input is checked whole, then sent in batches.

        Args:
            items: An array, nested list or sparse matrix, of shape (n, dim) for points. Or a table, whose
                columns are matched by name: a pandas or Polars frame, anything that offers Arrow's C stream,
                or a file's path. With a table, the other arguments may name its columns.
            weights: n numbers, each 0 or more. The default is 1.
            ids: n strings or integers, which a coreset gives back. They need not be unique.
            time: One time, or one for each item, for a stream with a window. The default is now.
            tags: For each of the stream's tags, n values: text, integers, booleans or None. A table's
                columns of those names give any that are left out.
            sets: For a table of points or lines: the column that tells which rows make one set.
            key: For 24 hours, a call with the same key and the same items adds only what an earlier one did
                not. Retries need none; it guards against a crash of your own program.
            options: How to read a table, as for `Stream.add`.
        """
        rows, remarks = await self._runtime.compute(
            lambda: checked_rows(self.settings, items, weights, ids, time, sets, options, tags)
        )
        delivery = Delivery(self._link, rows, key)
        try:
            receipt = await delivery.send()
        except BaseException as error:
            if isinstance(error, Unavailable) or delivery.confirmed:
                mend = " mend the refused ones in place, then" if isinstance(error, InvalidInput) else ""
                error.add_note(
                    f"{delivery.confirmed} of the {len(rows)} items are confirmed. To add the rest and "
                    f"double none,{mend} call add with the same items and key={delivery.claim_key()!r}."
                )
            else:
                delivery.release()
            raise
        return receipt.model_copy(update=remarks)

    async def post(self, rows: Any, key: str, bookmark: str | None = None) -> Receipt:
        """Sends items as one batch, which can move a bookmark.

        Args:
            rows: An array or a table, as for `add`, that fits in one request.
            key: The value of the Idempotency-Key header.
            bookmark: "NAME OLD NEW". Stores the batch only if that bookmark is at OLD, and moves it to NEW.
        """
        if not isinstance(rows, Rows):
            rows, _ = await self._runtime.compute(lambda: checked_rows(self.settings, rows))
        return await self._link.post(rows, key, Ticket.from_key(key), bookmark)

    async def bookmark(self, name: str) -> str:
        """The position to which `post` last moved a bookmark, or `-`.

        Args:
            name: The bookmark's name.
        """
        call = Call("GET", f"{self._path}/bookmarks/{path_step(name)}")
        return (await self._link.ask(call, Bookmark)).position

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> AsyncWriter:
        """A buffer that takes one item at a time and sends them in batches.

        Args:
            rows: It sends when it holds this many items.
            seconds: It also sends when its first item has waited this long.
        """
        return AsyncWriter(self._link, rows, seconds)

    async def info(self) -> StreamInfo:
        """The name, the settings, and the current version, count and total weight."""
        return await self._link.ask(Call("GET", self._path), StreamInfo)

    async def coreset(
        self, size: int | None = None, *, since: Moment = None, until: Moment = None, where: Filter = None
    ) -> Coreset:
        """At most `size` weighted items that stand for the stream. An unchanged one is not sent again.

        Args:
            size: At most the stream's `size`, which is the default.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        tag, body = self._last_coreset or (None, b"")
        parameters = {"size": size, "format": "npz", **self._selection(since, until, where)}
        response = await self._link.send(
            Call("GET", f"{self._path}/coreset", parameters, {"If-None-Match": tag})
        )
        if response.status_code != 304:
            body = response.content
            self._last_coreset = (response.headers["etag"], body)
        return read_coreset(body, self.settings)

    async def summary(self, *, since: Moment = None, until: Moment = None, where: Filter = None) -> Summary:
        """The exact mean, variance, covariance and range of the columns, and the nodes of the tree.

        Args:
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        return await self._link.ask(
            Call("GET", f"{self._path}/summary", self._selection(since, until, where)), Summary
        )

    async def evaluate(
        self,
        query: "Query | Mapping[str, Any] | str",
        *,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
        by: str | None = None,
    ) -> Evaluation:
        """The cost of a model on the whole stream, with a lower and an upper bound.

        Args:
            query: A mapping such as `{"type": "kmeans", "centers": [[0, 0], [5, 5]]}`, a query object such as
                `KMeansQuery`, the `model` of a fit, or the name of a saved model.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
            by: A tag. The reply then has `groups`, one for each of its values.
        """
        body = _query_body(query)
        call = Call(
            "POST",
            f"{self._path}/evaluate",
            self._selection(since, until, where, by),
            body=body,
            conflict=EmptyStream,
        )
        return await self._link.ask(call, Evaluation)

    async def trend(
        self,
        query: "Query | Mapping[str, Any] | str",
        *,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
        by: str | None = None,
    ) -> Trend:
        """The cost of a model on each bucket of the stream's window.

        Args:
            query: As for `evaluate`, but not of type "kcenter".
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
            by: A tag. The reply then has `groups`, one for each of its values.
        """
        call = Call(
            "POST", f"{self._path}/trend", self._selection(since, until, where, by), body=_query_body(query)
        )
        return await self._link.ask(call, Trend)

    async def fit(
        self,
        request: "Fit | Mapping[str, Any]",
        stop: threading.Event | None = None,
        *,
        save: str | None = None,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
        by: str | None = None,
        progress: Watcher | None = None,
    ) -> "Fitted":
        """Fits a model to the stream, and returns it with its cost. Cancelling the task ends the fit.

        Args:
            request: A mapping such as `{"type": "gmm", "k": 5}`, or a request object such as `MixtureFit`.
            stop: Setting it ends the fit with Stopped.
            save: A name under which to save the model, as `save_model` does with the same range.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
            by: A tag. The reply then has `groups`, one for each of its values.
            progress: Called with a `Progress` as the fit goes on.
        """
        from corestream.queries import Fitted, parse_fit
        from corestream.queries.references import start_name

        if isinstance(request, Mapping) and (start := start_name(request)):
            request = {**request, "init": await self.model(start)}
        body = json_body(parse_fit(request))
        parameters = {"save": save, **self._selection(since, until, where, by)}
        path = f"{self._path}/fit"
        call = Call("POST", path, parameters, body=body, timeout=_FIT_TIMEOUT, conflict=EmptyStream)
        if stop is None:
            return await ask_with_progress(self._link, call, Fitted, progress)
        fitting = asyncio.ensure_future(ask_with_progress(self._link, call, Fitted, progress))
        try:
            while not stop.is_set():
                if (await asyncio.wait([fitting], timeout=_STOP_POLL_SECONDS))[0]:
                    return fitting.result()
            raise Stopped("the fit was stopped")
        finally:
            fitting.cancel()

    async def save_model(
        self,
        name: str,
        model: "Query | Mapping[str, Any] | str",
        *,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
    ) -> ModelInfo:
        """Keeps a model with the stream, in place of any of that name. Exports have it.

        Args:
            name: 1 to 128 letters, digits, ".", "_" and "-".
            model: As for `evaluate`.
            since: The start of the range whose scores `predict` takes its percentiles from.
            until: The end of that range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        call = Call(
            "PUT", model_path(self._link, name), self._selection(since, until, where), body=_query_body(model)
        )
        return await self._link.ask(call, ModelInfo)

    async def model(self, name: str) -> "Query":
        """A saved model, or NotSaved.

        Args:
            name: As it was given to `save_model`.
        """
        from corestream.queries import parse_query

        return parse_query((await self._link.send(Call("GET", model_path(self._link, name)))).json())

    async def models(self) -> list[ModelInfo]:
        """The saved models in order of name, each with the range that its percentiles are from."""
        return (await self._link.ask(Call("GET", f"{self._path}/models"), ModelList)).models

    async def delete_model(self, name: str) -> None:
        """Removes a saved model, or raises NotSaved.

        Args:
            name: As it was given to `save_model`.
        """
        await self._link.send(Call("DELETE", model_path(self._link, name), done_if_repeated=(404,)))

    async def predict(
        self, /, model: str, items: Any, *, sets: str | None = None, **options: Any
    ) -> Predictions:
        """Each item's label, score and percentile under a saved model. Nothing is added.

        Args:
            model: The name of a saved model.
            items: As for `add`. A table needs only the model's columns. An array has either the stream's
                columns or the model's.
            sets: For a table of points or lines: the column that tells which rows make one set.
            options: How to read a table, as for `add`.
        """
        return await predict(self._link, model, items, sets, options)

    async def outliers(
        self,
        model: "Query | Mapping[str, Any] | str",
        top: int = DEFAULT_TOP,
        *,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
    ) -> Coreset:
        """The retained items that cost a model most, worst first, with their `scores`.

        Args:
            model: As for `evaluate`.
            top: How many to list, up to 10,000.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        parameters = {"top": top, "format": "npz", **self._selection(since, until, where)}
        call = Call("POST", f"{self._path}/outliers", parameters, body=_query_body(model))
        return read_coreset((await self._link.send(call)).content, self.settings)

    async def drift(
        self,
        reference: "DriftSide | Mapping[str, Any] | None" = None,
        current: "DriftSide | Mapping[str, Any] | None" = None,
        by: str | None = None,
    ) -> "Drift":
        """Whether one part of the stream differs from another by more than that one varies within itself.

        Args:
            reference: What counts as normal, such as `{"since": "-7d", "until": "-3d"}`. A side may have
                `since`, `until` and `where`. The default is the rest of the window.
            current: What is judged, such as `{"since": "-1d"}` or `{"where": {"device": "pump-7"}}`.
            by: A tag whose values are each judged too.
        """
        from corestream.drift.messages import Drift

        body = _drift_body(reference, current, by)
        call = Call("POST", f"{self._path}/drift", body=body, timeout=_FIT_TIMEOUT, conflict=EmptyStream)
        return await self._link.ask(call, Drift)

    async def save_monitor(
        self,
        name: str,
        reference: "DriftSide | Mapping[str, Any] | None" = None,
        current: "DriftSide | Mapping[str, Any] | None" = None,
        by: str | None = None,
    ) -> "Monitor":
        """Keeps a drift request with the stream, in place of any of that name, and runs it.

        The service runs it again whenever a bucket closes, and has its score in /metrics.

        Args:
            name: 1 to 128 letters, digits, ".", "_" and "-".
            reference: As for `drift`. A way back, such as "-7d", counts from each run.
            current: As for `drift`.
            by: As for `drift`.
        """
        from corestream.reads.monitors import Monitor

        body = _drift_body(reference, current, by)
        return await self._link.ask(
            Call("PUT", self._monitor_path(name), body=body, timeout=_FIT_TIMEOUT), Monitor
        )

    async def monitor(self, name: str) -> "Monitor":
        """A monitor with its latest report or error, or NotSaved.

        Args:
            name: As it was given to `save_monitor`.
        """
        from corestream.reads.monitors import Monitor

        return await self._link.ask(Call("GET", self._monitor_path(name)), Monitor)

    async def monitors(self) -> "list[Monitor]":
        """The monitors in order of name, each with its latest score or error, and without its report."""
        from corestream.reads.monitors import MonitorList

        return (await self._link.ask(Call("GET", f"{self._path}/monitors"), MonitorList)).monitors

    async def delete_monitor(self, name: str) -> None:
        """Removes a monitor, or raises NotSaved.

        Args:
            name: As it was given to `save_monitor`.
        """
        await self._link.send(Call("DELETE", self._monitor_path(name), done_if_repeated=(404,)))

    def watch(self) -> AsyncGenerator[Update, None]:
        """Where the stream stands now, and then each new version, until the stream is deleted."""
        return updates(self._link)

    async def export(self) -> bytes:
        """The stream's whole state, for `merge` and `Stream.restore`."""
        return (await self._link.send(Call("GET", f"{self._path}/export"))).content

    async def export_to(self, target: str | os.PathLike[str] | IO[bytes]) -> int:
        """Saves the export without holding it in memory, and returns its length.

        Args:
            target: A path or a binary file. It is written only once the whole export has arrived.
        """
        with whole_or_not_at_all(target) as file:
            await self._link.send(Call("GET", f"{self._path}/export", into=file))
            return file.tell()

    async def merge(
        self, *sources: "Buffer | os.PathLike[str] | Exportable | AsyncRemoteStream", overwrite: bool = False
    ) -> Receipt:
        """Folds in other streams or their exports. A newer state of a source replaces its earlier one.

        Args:
            sources: Streams, remote streams, or the bytes or the Paths of exports. The streams of this
                service go in together, without being fetched. The others go one at a time.
            overwrite: If a source was copied and both copies were written to, the one that is merged second
                is refused. With this, it replaces the first.
        """
        call = Call("POST", f"{self._path}/merge", {"overwrite": overwrite}, media_type=_EXPORT)
        names = []
        receipts = []
        for source in sources:
            if isinstance(source, AsyncRemoteStream | RemoteStream) and source.url == self.url:
                names.append(source.name)
            else:
                receipts.append(
                    await self._write(replace(call, body=[await self._export_of(source)]), Receipt)
                )
        if names or not sources:
            body = msgspec.json.encode({"streams": names})
            receipts.append(await self._write(replace(call, body=[body], media_type=JSON), Receipt))
        return receipts[-1].model_copy(update={"accepted": sum(each.accepted for each in receipts)})

    async def delete_items(self, ids: Any = None, indices: Any = None) -> Deleted:
        """Deletes every item with one of these ids, or indices. The stream must have `retain`.

        Args:
            ids: As they were given to `add`.
            indices: In place of `ids`: positions in order of arrival, as a coreset gives them. They mean
                other items in a stream that was made again, so that is a Conflict.
        """
        from corestream.trees.deletion import deletion_for

        deletion = deletion_for(self.settings, ids, indices)
        body = {"indices": deletion.indices.tolist()} if ids is None else {"ids": list(deletion.ids)}
        self._last_coreset = None
        call = Call("POST", f"{self._path}/deletions", body=[msgspec.json.encode(body)])
        return await self._write(call, Deleted, self._link.opened_identity if ids is None else None)

    async def delete(self) -> None:
        """Removes the stream and all its items. If another stream has taken its name, that is a Conflict."""
        call = Call("DELETE", self._path, done_if_repeated=(404, 409))
        await self._link.send(call, only_to=self._link.opened_identity)

    def _selection(
        self, since: Moment, until: Moment, where: Filter, by: str | None = None
    ) -> dict[str, Any]:
        """The parameters that choose the items of a read, and group them."""
        terms = checked_where(where, self.settings).terms()
        if (size := len(urlencode({"where": terms}, doseq=True))) > _MAX_WHERE_BYTES:
            raise TooLarge(
                f"where takes {size:,} bytes of a URL; the limit is {_MAX_WHERE_BYTES:,}",
                remedy="ask about fewer values at a time",
            )
        return {**_range(since, until), "where": terms or None, "by": by}

    def _monitor_path(self, name: str) -> str:
        return f"{self._path}/monitors/{path_step(name)}"

    async def _export_of(self, source: object) -> Buffer:
        if isinstance(source, AsyncRemoteStream):
            return await source.export()
        if isinstance(source, Exportable):
            return await self._runtime.compute(source.export)
        if isinstance(source, bytes | bytearray | memoryview):
            return memoryview(source)
        if isinstance(source, os.PathLike):
            return mapped(source)
        raise InvalidInput(f"{shown(source)} is neither a stream nor the bytes or the Path of an export")

    async def _write(self, call: Call, reply: type[Model], only_to: str | None = None) -> Model:
        """A merge or a deletion, which counts once however often it is sent."""
        async with self._link.write_gate.slot():
            ticket = take_ticket()
            try:
                headers = {"Idempotency-Key": ticket.key, "Producer": ticket.header}
                return await self._link.ask(
                    replace(call, headers=headers, conflict=Incompatible), reply, only_to
                )
            finally:
                release_ticket(ticket)


def _drift_body(reference: object, current: object, by: str | None) -> list[bytes]:
    from corestream.drift.messages import parse_drift

    return json_body(parse_drift({"reference": reference or {}, "current": current or {}, "by": by}))


def _query_body(query: object) -> list[bytes]:
    from corestream.queries import parse_query
    from corestream.queries.references import SavedModel, saved_name

    name = saved_name(query)
    return json_body(parse_query(query) if name is None else SavedModel(model=name))


def _range(since: Moment, until: Moment) -> dict[str, str]:
    return {name: time_text(end) for name, end in (("since", since), ("until", until)) if end is not None}


def _describe(stream: "AsyncRemoteStream | RemoteStream") -> str:
    fields = {"name": stream.name, "url": stream.url, **stream.settings.non_default()}
    return short_repr(type(stream).__name__, fields.items())


class RemoteStream(Facade[AsyncRemoteStream]):
    """A stream on a service, from `Client.create` or `Client.stream`. Threads may share it.

    If the stream is deleted and made again with other settings, every call raises Conflict.
    """

    add = blocking(AsyncRemoteStream.add)
    post = blocking(AsyncRemoteStream.post)
    info = blocking(AsyncRemoteStream.info)
    coreset = blocking(AsyncRemoteStream.coreset)
    bookmark = blocking(AsyncRemoteStream.bookmark)
    summary = blocking(AsyncRemoteStream.summary)
    evaluate = blocking(AsyncRemoteStream.evaluate)
    trend = blocking(AsyncRemoteStream.trend)
    save_model = blocking(AsyncRemoteStream.save_model)
    model = blocking(AsyncRemoteStream.model)
    models = blocking(AsyncRemoteStream.models)
    delete_model = blocking(AsyncRemoteStream.delete_model)
    predict = blocking(AsyncRemoteStream.predict)
    outliers = blocking(AsyncRemoteStream.outliers)
    drift = blocking(AsyncRemoteStream.drift)
    save_monitor = blocking(AsyncRemoteStream.save_monitor)
    monitor = blocking(AsyncRemoteStream.monitor)
    monitors = blocking(AsyncRemoteStream.monitors)
    delete_monitor = blocking(AsyncRemoteStream.delete_monitor)
    export = blocking(AsyncRemoteStream.export)
    export_to = blocking(AsyncRemoteStream.export_to)
    merge = blocking(AsyncRemoteStream.merge)
    delete_items = blocking(AsyncRemoteStream.delete_items)
    delete = blocking(AsyncRemoteStream.delete)

    def __init__(self, inner: AsyncRemoteStream) -> None:
        super().__init__(inner)
        self.url = inner.url
        self.name = inner.name
        self.settings = inner.settings

    def __repr__(self) -> str:
        return _describe(self)

    def writer(self, rows: int = 10_000, seconds: float = 1.0) -> Writer:
        """A buffer that takes one item at a time and sends them in batches.

        Args:
            rows: It sends when it holds this many items.
            seconds: It also sends when its first item has waited this long.
        """
        return Writer(self._inner.writer(rows, seconds))

    def fit(
        self,
        request: "Fit | Mapping[str, Any]",
        stop: threading.Event | None = None,
        *,
        save: str | None = None,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
        by: str | None = None,
        progress: Watcher | None = None,
    ) -> "Fitted":
        """Fits a model to the stream, and returns it with its cost.

        Args:
            request: A mapping such as `{"type": "gmm", "k": 5}`, or a request object such as `MixtureFit`.
            stop: Another thread may set it to end the fit with Stopped.
            save: A name under which to save the model, as `save_model` does with the same range.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
            by: A tag. The reply then has `groups`, one for each of its values.
            progress: Called with a `Progress` as the fit goes on.
        """
        options: dict[str, Any] = {"save": save, "since": since, "until": until, "where": where, "by": by}
        if stop is None:
            return finish(self._inner.fit(request, progress=progress, **options))

        async def stoppable() -> "Fitted":
            link = self._inner._link
            async with aclosing(Session(link.session.options, Asyncio)) as session:
                twin = AsyncRemoteStream(StreamLink(session, link.name, link.settings, link.identity))
                return await twin.fit(request, stop, progress=progress, **options)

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
