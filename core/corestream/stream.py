"""A stream that lives in this process."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Protocol, Self, runtime_checkable

from corestream.cache import Cache, Scope
from corestream.errors import InvalidInput
from corestream.io.tables import is_table, table_rows
from corestream.methods.scheme import scheme_for
from corestream.queries import Fitted
from corestream.reads.snapshot import Snapshot, checked_size
from corestream.reads.view import View
from corestream.results import Coreset, Deleted, Evaluation, Info, Receipt, Summary, Trend
from corestream.settings import Settings, parse_settings
from corestream.trees import codec
from corestream.trees.arrivals import reader_of, settings_of
from corestream.trees.deletion import deletion_for
from corestream.trees.exports import exported
from corestream.trees.forest import Forest
from corestream.trees.head import Head
from corestream.trees.ingest import prepare
from corestream.trees.memory import Memory
from corestream.trees.merging import merge_for
from corestream.trees.step import Write, step
from corestream.trees.windows import is_untidy, span_of
from corestream.validation.times import Moment

Clock = Callable[[], float]
_Pickled = tuple[bytes, bytes, dict[str, bytes], list[bytes], Clock]

# For the roll-ups of streams with many buckets or sources.
_CACHE_BYTES = 256 * 2**20


@runtime_checkable
class Exportable(Protocol):
    def export(self) -> bytes: ...


class Stream:
    """A coreset of everything that has been added, with no server and no Redis. Threads may share it.

    Takes the fields of `Settings`, as in `Stream(dim=10, size=2000)`. A window follows `clock`, which gives
    Unix seconds. On a stream with a window, reads take `since` and `until`: times, or texts such as "-1h".
    """

    def __init__(self, *, clock: Clock = time.time, **settings: Any) -> None:
        self._scheme, self._clock = scheme_for(parse_settings(settings)), clock
        self._memory = Memory(Head(secrets.token_hex(12)))
        self._lock, self._branch = threading.Lock(), secrets.token_bytes(12)
        self._cache = Scope(Cache(_CACHE_BYTES))
        self._last_coreset: tuple[object, Coreset] | None = None

    @classmethod
    def restore(cls, export: bytes, clock: Clock = time.time) -> Self:
        """A new stream with the settings and the items of an export."""
        stream = cls(clock=clock, **settings_of(export).model_dump(exclude_none=True))
        stream.merge(export)
        return stream

    def __getstate__(self) -> _Pickled:
        """Pickles and copies go through the byte format, so they are checksummed and share nothing."""
        with self._lock:
            memory = self._memory.frozen()
        return (
            codec.encode_settings(self.settings),
            codec.encode_head(memory.head),
            {key: codec.encode_part(part) for key, part in memory.stored.items()},
            list(map(codec.encode_items, memory.chunks)),
            self._clock,
        )

    def __setstate__(self, state: _Pickled) -> None:
        settings, head, parts, pending, clock = state
        Stream.__init__(self, clock=clock, **codec.decode_settings(settings).model_dump(exclude_none=True))
        # Copies of an unused stream each keep a new identity, so that merging takes them for separate ones.
        if (found := codec.decode_head(head)).version:
            stored = {key: codec.decode_part(data) for key, data in parts.items()}
            self._memory = Memory(found, stored, list(map(codec.decode_items, pending)))

    @property
    def settings(self) -> Settings:
        return self._scheme.settings

    def add(
        self, items: Any, weights: Any = None, ids: Any = None, time: Any = None, *, sets: str | None = None
    ) -> Receipt:
        """Adds a batch whole, or raises InvalidInput and adds nothing. `time` is one, or one per item.

        A pandas, Polars or Arrow table is matched by name, and the other arguments may name its columns.
        """
        if is_table(items):
            rows = table_rows(items, self.settings, weights, ids, sets, time)
            receipt = self.add(rows.values, rows.weights, rows.ids, rows.times)
            return receipt.model_copy(update={"ignored_columns": rows.ignored_columns})
        if sets is not None:
            raise InvalidInput("sets names a column, so the items must be a table")
        batch = self._scheme.batch(items, weights, ids, time)
        return self.apply(prepare(self._scheme, batch, self._memory.head, self._clock()))[0]

    def merge(self, *sources: bytes | Exportable, overwrite: bool = False) -> Receipt:
        """Folds in other streams or their exports. A newer state of a source replaces its earlier one.

        A copy that has gone another way than the state held is refused, or with `overwrite` replaces it.
        """
        exports = [reader_of(each.export() if isinstance(each, Exportable) else each) for each in sources]
        return self.apply(merge_for(self._scheme, exports, self._memory.head, self._clock(), overwrite))[0]

    def delete_items(self, ids: Any = None, indices: Any = None) -> Deleted:
        """Deletes every item with one of these ids, or indices. The stream must have `retain`."""
        return Deleted.of(self.apply(deletion_for(self.settings, ids, indices))[0])

    def tidy(self) -> None:
        """Frees expired buckets and shrinks old ones now. Each write does so too, and no read needs it."""
        while is_untidy(self.settings.window, self._memory.head, self._clock()):
            self.apply()

    def apply(self, *writes: Write) -> tuple[Receipt, ...]:
        """Makes checked writes, all at once."""
        with self._lock:
            before = self._memory.head
            branch = b"%s %d" % (self._branch, os.getpid())  # A fork copies the object too.
            change = step(self._scheme, before, self._memory, writes, self._clock(), branch)
            self._memory.apply(change)
            if change.head.deletions != before.deletions:
                self._cache, self._last_coreset = Scope(Cache(_CACHE_BYTES)), None
        return change.receipts

    def info(self) -> Info:
        with self._lock:
            forest = Forest(self._scheme, self._memory.head, self._memory)
            head = View(forest, span_of(self.settings.window, self._clock()), self._cache).head
        return Info(
            settings=self.settings, version=head.version, count=head.count, total_weight=head.total_weight
        )

    def coreset(self, size: int | None = None, *, since: Moment = None, until: Moment = None) -> Coreset:
        """At most `size` weighted items that stand for the stream."""
        view, last = self._view(since, until), self._last_coreset
        wanted = (view.forest.head, view.span, checked_size(self._scheme, size))
        if last is None or last[0] != wanted:
            last = self._last_coreset = (wanted, view.snapshot().coreset(size))
        return deepcopy(last[1])

    def summary(self, *, since: Moment = None, until: Moment = None) -> Summary:
        """Exact statistics, and the nodes of the tree."""
        return self.snapshot(since=since, until=until).summary()

    def evaluate(self, query: object, *, since: Moment = None, until: Moment = None) -> Evaluation:
        """The cost of a query, given as a query object or as the mapping that the HTTP route takes."""
        return self.snapshot(since=since, until=until).evaluate(query)

    def trend(self, query: object, *, since: Moment = None, until: Moment = None) -> Trend:
        """The cost of a query on each bucket of the window."""
        return self._view(since, until).trend(query)

    def fit(
        self,
        request: object,
        stop: threading.Event | None = None,
        *,
        since: Moment = None,
        until: Moment = None,
    ) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Other threads may add batches meanwhile, and may set `stop` to end the fit with Stopped.
        """
        return self.snapshot(since=since, until=until).fit(request, stop)

    def export(self) -> bytes:
        """The stream's whole state, for `merge` and `restore`."""
        view = self._view()
        return exported(view.forest, view.span)

    def snapshot(self, *, since: Moment = None, until: Moment = None) -> Snapshot:
        """The stream as it is now. Later batches do not change it."""
        return self._view(since, until).snapshot()

    def _view(self, since: Moment = None, until: Moment = None) -> View:
        span = span_of(self.settings.window, self._clock(), since, until)
        with self._lock:
            memory = self._memory.frozen()
            return View(Forest(self._scheme, memory.head, memory), span, self._cache)
