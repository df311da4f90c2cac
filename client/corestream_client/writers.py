"""Buffers for producers that have one item at a time."""

import math
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, Self

import numpy as np

from corestream import CorestreamError, InvalidInput, Receipt, Settings
from corestream.io.tables import Rows
from corestream.kinds import kind_for
from corestream.kinds.points import Points
from corestream.limits import MAX_MAGNITUDE, MAX_WEIGHT
from corestream.validation.checks import checked_id, checked_weights, shown
from corestream.validation.times import Moment, checked_times
from corestream_client.runtimes import Facade, Runtime, Timer, blocking
from corestream_client.session import new_key

# The bytes of its values, its weight, its id and its time.
_Item = tuple[bytes, float, str | int | None, float | None]

_PLAIN_NUMBERS = frozenset((float, int))


class AsyncWriter:
    """From a stream's `writer`. An item is safe once `flush` or `close` has returned.

    A batch that cannot be sent is kept, and goes first in the next flush.
    """

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        send: Callable[[Rows, str], Awaitable[Receipt]],
        rows: int,
        seconds: float,
    ) -> None:
        if not (rows >= 1 and seconds > 0):
            raise InvalidInput(f"rows is {rows} and seconds is {seconds}; both must be positive")
        self._runtime, self._send, self._seconds = runtime, send, seconds
        self._kind, self._labels = kind_for(settings), settings.labels
        self._point_length = settings.dim if isinstance(self._kind, Points) else None
        self._pack = struct.Struct(f"{settings.dim}d").pack
        self._windowed = settings.window is not None
        self._most, self._taken = rows, 0
        self._waiting: deque[_Item] = deque()
        self._unconfirmed: deque[tuple[Rows, str]] = deque()
        self._sending = runtime.lock()
        self._timer: Timer | None = None
        self._failed = self._closed = False
        self.receipt: Receipt | None = None
        """That of the last batch."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def add(
        self, item: Any, weight: float | None = None, id: str | int | None = None, time: Moment = None
    ) -> None:
        """Takes one item, unless it raises. A point may be a mapping from the columns' names.

        It waits while the buffer is full, so a producer cannot outrun the service.
        """
        if self._closed:
            raise InvalidInput("the writer is closed")
        checked = self._checked(item, weight, id, time)
        if self._failed or len(self._waiting) >= self._most:
            await self.flush()
        self._waiting.append(checked)
        self._taken += 1
        if self._timer is None:
            self._timer = self._runtime.later(self._seconds, self._flush_unattended)

    async def flush(self) -> Receipt | None:
        """Returns once every item so far is on the service's disk."""
        await self._flush(attended=True)
        return self.receipt

    async def close(self) -> None:
        """Flushes, and takes no more items. If it raises, it can be called again."""
        self._closed = True
        await self.flush()

    async def _flush(self, attended: bool) -> None:
        async with self._sending():
            timer, self._timer = self._timer, None
            if timer is not None:
                timer.cancel()
            self._seal([self._waiting.popleft() for _ in range(len(self._waiting))])
            try:
                while self._unconfirmed:
                    self.receipt = await self._send(*self._unconfirmed[0])
                    self._unconfirmed.popleft()
            except InvalidInput as error:
                if attended:  # It would be refused each time, and hold up every later batch.
                    refused = self._unconfirmed.popleft()[0]
                    error.add_note(f"The writer has given up this batch of {len(refused)} items.")
                raise
            finally:
                self._failed = bool(self._unconfirmed)

    async def _flush_unattended(self) -> None:
        with suppress(CorestreamError):  # The next `add` or `flush` tries again, and has someone to tell.
            await self._flush(attended=False)

    def _checked(self, item: Any, weight: float | None, id: str | int | None, time: Moment) -> _Item:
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
            )
        except InvalidInput as error:
            raise error.shifted(self._taken) from None

    def _as_batch(self, item: Any) -> Any:
        """An array stays one, which is checked several times faster than a list."""
        whole = type(item) is np.ndarray and item.dtype.kind in "fiu" and item.shape == self._kind.item_shape
        return item[None] if whole else [item]

    def _plain_point(self, item: Any) -> bytes | None:
        """The bytes of a point that is plainly good. NumPy takes many times longer to check a single row."""
        row = item.tolist() if type(item) is np.ndarray and item.dtype.kind in "fiu" else item
        if type(row) not in (list, tuple) or len(row) != self._point_length:
            return None
        try:
            good = _PLAIN_NUMBERS.issuperset(map(type, row)) and math.hypot(*row) < MAX_MAGNITUDE
        except OverflowError:
            return None
        return self._pack(*row) if good else None

    def _seal(self, items: list[_Item]) -> None:
        """A batch has ids, or times, for all its items or for none. So one ends wherever that changes."""
        for (named, timed), run in groupby(items, lambda item: (item[2] is not None, item[3] is not None)):
            values, weights, ids, times = zip(*run, strict=True)
            rows = Rows(
                np.frombuffer(b"".join(values)).reshape(-1, *self._kind.item_shape),
                None if set(weights) == {1} else np.array(weights, float),
                np.array(ids, object) if named else None,
                np.array(times) if timed else None,
            )
            self._unconfirmed.append((rows, new_key()))


class Writer(Facade[AsyncWriter]):
    """From a stream's `writer`. Threads may share it. An item is safe once `flush` has returned."""

    add = blocking(AsyncWriter.add)
    flush = blocking(AsyncWriter.flush)
    close = blocking(AsyncWriter.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def receipt(self) -> Receipt | None:
        """That of the last batch."""
        return self._inner.receipt
