"""Buffers for producers that have one item at a time."""

import math
import struct
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Self

import numpy as np

from corestream import CorestreamError, InvalidInput, Receipt
from corestream.arrays import Reals
from corestream.data.tag_input import check_tag_names, checked_value
from corestream.data.tags import Tag, TagValue
from corestream.errors import shown
from corestream.io.rows import Rows
from corestream.limits import MAX_MAGNITUDE, MAX_WEIGHT
from corestream.reprs import short_repr
from corestream.validation.checks import checked_id, checked_weights
from corestream.validation.times import Moment, checked_times
from corestream_client.bodies import select_rows
from corestream_client.deliveries import Delivery
from corestream_client.errors import Item, ItemsRefused
from corestream_client.links import StreamLink
from corestream_client.runtimes import Facade, Timer, blocking

# The bytes of an item's values, its weight, its id, its time and its tags.
_Buffered = tuple[bytes, float, str | int | None, float | None, tuple[TagValue, ...]]

_PLAIN_NUMBERS = frozenset((float, int))
# NumPy checks an array of more numbers sooner than Python does.
_SHORT_ROW = 128


class AsyncWriter:
    """From a stream's `writer`. An item is safe once `flush` or `close` has returned.

    A batch that cannot be sent is kept, and goes first in the next flush. If the service refuses some items,
    the others are stored, and the next call raises ItemsRefused.
    """

    def __init__(self, link: StreamLink, rows: int, seconds: float) -> None:
        if not (rows >= 1 and seconds > 0):
            raise InvalidInput(f"rows is {rows} and seconds is {seconds}; both must be positive")
        settings = link.settings
        self._link = link
        self._runtime = link.session.runtime
        self._kind = link.kind
        self._labels = settings.labels
        self._tag_names = settings.tags or []
        self._point_length = settings.dim if settings.kind == "points" else None
        self._pack = struct.Struct(f"{settings.dim}d").pack
        self._windowed = settings.window is not None
        self._capacity = rows
        self._seconds = seconds
        self._taken = 0
        self._buffer: deque[_Buffered] = deque()
        self._unconfirmed: deque[Delivery] = deque()
        self._refusals: deque[tuple[InvalidInput, Rows]] = deque()
        """Those that no caller has been told of yet."""
        self._sending = self._runtime.semaphore(1)
        self._timer: Timer | None = None
        self._stalled = False
        self._closed = False
        self.receipt: Receipt | None = None
        """That of the last batch."""

    def __repr__(self) -> str:
        return self._describe(type(self).__name__)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def add(
        self,
        item: Any,
        weight: float | None = None,
        id: str | int | None = None,
        time: Moment = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes one item. It waits while the buffer is full, so a producer cannot outrun the service.

        Args:
            item: One item in the form that `Stream.add` takes. A point may be a mapping from column names.
            weight: 0 or more. The default is 1.
            id: A string or an integer, which a coreset gives back.
            time: For a stream with a window. The default is the time at which the service gets the item.
            tags: The value of each of the stream's tags. If the item is a mapping, it may have them instead.

        Raises:
            ItemsRefused: The service refused earlier items. This one was taken; after any other error it
                was not.
        """
        if self._closed:
            raise InvalidInput("the writer is closed")
        checked = self._check(item, weight, id, time, tags)
        if self._stalled or len(self._buffer) >= self._capacity:
            await self._send_all()
        self._buffer.append(checked)
        self._taken += 1
        if self._timer is None:
            self._timer = self._runtime.later(self._seconds, self._send_in_background)
        if self._refusals:
            self._raise_refusals()

    async def flush(self) -> Receipt | None:
        """Returns the last receipt, once every item so far is on the service's disk.

        Raises:
            ItemsRefused: The service refused these items. All the others are on its disk.
        """
        await self._send_all()
        self._raise_refusals()
        return self.receipt

    async def close(self) -> None:
        """Flushes, and takes no more items. If it raises, it can be called again."""
        self._closed = True
        await self.flush()

    @property
    def unsent(self) -> list[Item]:
        """The items that the writer holds and the service has not confirmed, oldest first."""
        batches = [select_rows(each.rows, slice(each.confirmed, None)) for each in list(self._unconfirmed)]
        return [item for rows in batches + self._batches(list(self._buffer)) for item in _items_of(rows)]

    def _describe(self, class_name: str) -> str:
        unsent = len(self._buffer) + sum(len(each.rows) - each.confirmed for each in list(self._unconfirmed))
        fields = {"stream": self._link.name, "rows": self._capacity, "seconds": self._seconds}
        return short_repr(class_name, (fields | {"unsent": unsent, "closed": self._closed}).items())

    async def _send_all(self) -> None:
        async with self._sending():
            timer = self._timer
            self._timer = None
            if timer is not None:
                timer.cancel()
            items = [self._buffer.popleft() for _ in range(len(self._buffer))]
            self._unconfirmed += [Delivery(self._link, rows) for rows in self._batches(items)]
            try:
                while self._unconfirmed:
                    await self._deliver(self._unconfirmed[0])
                    self._unconfirmed.popleft()
            except CorestreamError as error:
                error.add_note("The writer has kept the items that are not confirmed, in `writer.unsent`.")
                raise
            finally:
                self._stalled = bool(self._unconfirmed)

    async def _deliver(self, delivery: Delivery) -> None:
        while delivery.confirmed < len(delivery.rows):
            try:
                self.receipt = await delivery.send()
            except InvalidInput as error:
                self._refusals.append((error, delivery.remove_refused(error)))
        delivery.release()

    async def _send_in_background(self) -> None:
        with suppress(CorestreamError):  # The next `add` or `flush` tries again, and has a caller to tell.
            await self._send_all()

    def _raise_refusals(self) -> None:
        refusals = []
        with suppress(IndexError):  # Another thread may be taking them too.
            while True:
                refusals.append(self._refusals.popleft())
        if refusals:
            raise ItemsRefused(refusals[0][0], [item for _, rows in refusals for item in _items_of(rows)])

    def _check(
        self, item: Any, weight: float | None, id: str | int | None, time: Moment, tags: Any
    ) -> _Buffered:
        sent = item
        if type(item) not in (list, tuple, np.ndarray) and isinstance(item, Mapping):
            if absent := [label for label in self._labels if label not in item]:
                raise InvalidInput(f"the item has no {shown(absent[0])}; its keys are {shown(list(item))}")
            item = [item[label] for label in self._labels]
        if time is not None and not self._windowed:
            raise InvalidInput("time is for a stream with a window, and this one has none")
        try:
            values = self._plain_point(item) or self._kind.values(self._as_batch(item)).tobytes()
            if weight is not None and not (type(weight) in _PLAIN_NUMBERS and 0 <= weight <= MAX_WEIGHT):
                weight = checked_weights([weight], 1)[0]
            times = None if time is None else checked_times(time, 1)
            return (
                values,
                1.0 if weight is None else weight,
                None if id is None else checked_id(0, id),
                None if times is None else times[0],
                self._check_tags(sent, tags) if self._tag_names or tags is not None else (),
            )
        except InvalidInput as error:
            raise error.shifted(self._taken) from None

    def _check_tags(self, item: Any, tags: Any) -> tuple[TagValue, ...]:
        if not (tags is None or isinstance(tags, Mapping)):
            raise InvalidInput(f"tags is {shown(tags)}; it must map each of the stream's tags to one value")
        given = (
            {name: item[name] for name in self._tag_names if name in item}
            if isinstance(item, Mapping)
            else {}
        )
        given.update(tags or {})
        check_tag_names(given, self._tag_names)
        values = []
        for name in self._tag_names:
            try:
                values.append(checked_value(given[name]))
            except InvalidInput as error:
                raise error.replace(path=("tags", name, 0)) from None
        return tuple(values)

    def _as_batch(self, item: Any) -> Any:
        """An array stays one, which is checked several times faster than a list."""
        whole = type(item) is np.ndarray and item.dtype.kind in "fiu" and item.shape == self._kind.item_shape
        return item[None] if whole else [item]

    def _plain_point(self, item: Any) -> bytes | None:
        """The bytes of a point that is plainly good. For a short row it takes a tenth of NumPy's time."""
        is_short_array = type(item) is np.ndarray and item.dtype.kind in "fiu" and item.size <= _SHORT_ROW
        row = item.tolist() if is_short_array else item
        if type(row) not in (list, tuple) or len(row) != self._point_length:
            return None
        try:
            good = _PLAIN_NUMBERS.issuperset(map(type, row)) and 0 < math.hypot(*row) < MAX_MAGNITUDE
        except OverflowError:
            return None
        return self._pack(*row) if good else None

    def _batches(self, items: list[_Buffered]) -> list[Rows]:
        """A batch has ids, or times, for all its items or for none. So one ends wherever that changes."""
        batches = []
        for (named, timed), run in groupby(items, lambda item: (item[2] is not None, item[3] is not None)):
            values, weights, ids, times, tags = zip(*run, strict=True)
            rows = Rows(
                self._unpacked(values),
                None if set(weights) == {1} else np.array(weights, float),
                np.array(ids, object) if named else None,
                np.array(times) if timed else None,
                dict(zip(self._tag_names, map(Tag.of, zip(*tags, strict=True)), strict=True)),
            )
            batches.append(rows)
        return batches

    def _unpacked(self, values: Sequence[bytes]) -> Reals:
        """Each item is float32 or float64, as its length tells. Together they take the wider type."""
        shape = self._kind.item_shape
        runs = [
            np.frombuffer(b"".join(run), f"f{size // math.prod(shape)}") for size, run in groupby(values, len)
        ]
        return np.concatenate(runs).reshape(-1, *shape)


def _items_of(rows: Rows) -> list[Item]:
    weights = [1.0] * len(rows) if rows.weights is None else rows.weights.tolist()
    ids = [None] * len(rows) if rows.ids is None else rows.ids.tolist()
    times = [None] * len(rows) if rows.times is None else rows.times.tolist()
    columns = {name: tag.tolist() for name, tag in rows.tags.items()}
    tags = [{name: values[row] for name, values in columns.items()} or None for row in range(len(rows))]
    return list(map(Item, rows.values, weights, ids, times, tags))


class Writer(Facade[AsyncWriter]):
    """From a stream's `writer`. Threads may share it. An item is safe once `flush` or `close` has returned.

    A batch that cannot be sent is kept, and goes first in the next flush. If the service refuses some items,
    the others are stored, and the next call raises ItemsRefused.
    """

    add = blocking(AsyncWriter.add)
    flush = blocking(AsyncWriter.flush)
    close = blocking(AsyncWriter.close)

    def __repr__(self) -> str:
        return self._inner._describe(type(self).__name__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def receipt(self) -> Receipt | None:
        """That of the last batch."""
        return self._inner.receipt

    @property
    def unsent(self) -> list[Item]:
        """The items that the writer holds and the service has not confirmed, oldest first."""
        return self._inner.unsent
