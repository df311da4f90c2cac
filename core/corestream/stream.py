"""A stream that lives in this process."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from itertools import chain, islice
from typing import Any, Never, Self

from msgspec.structs import replace

from corestream.cache import Cache, Scope
from corestream.data.items import Batch
from corestream.data.where import Filter, checked_where
from corestream.drift.messages import Drift, DriftSide
from corestream.errors import items_from
from corestream.io.inputs import Input, is_input, refuse_options
from corestream.io.rows import Rows
from corestream.limits import DEFAULT_TOP
from corestream.methods.scheme import scheme_for
from corestream.queries import Fit, Fitted, Query
from corestream.reads.drift import read_drift
from corestream.reads.monitors import Monitor, current_monitor, monitor_record
from corestream.reads.outliers import find_outliers
from corestream.reads.saved_models import info_of, model_record
from corestream.reads.snapshot import Snapshot, checked_size
from corestream.reads.view import View
from corestream.reprs import short_repr
from corestream.results import (
    Coreset,
    Deleted,
    Evaluation,
    Exportable,
    Info,
    ModelInfo,
    Predictions,
    Receipt,
    Summary,
    Trend,
)
from corestream.settings import Settings, Window, parse_settings
from corestream.trees import codec
from corestream.trees.aging import is_maintenance_due
from corestream.trees.clock import Reading, WatchedClock
from corestream.trees.deletion import deletion_for
from corestream.trees.export_reader import reader_of, settings_of
from corestream.trees.exports import export_bytes
from corestream.trees.forest import Forest
from corestream.trees.head import Head
from corestream.trees.ingest import prepare
from corestream.trees.memory_store import MemoryStore
from corestream.trees.merging import merge_for
from corestream.trees.saved import Unsave, save_for, saved_entry, saved_index
from corestream.trees.step import Write, step
from corestream.trees.transaction import Change
from corestream.trees.windows import kept_span, span_of
from corestream.validation.names import checked_name
from corestream.validation.times import Moment
from corestream.work import Watcher, watched_by

Clock = Callable[[], float]
_Pickled = tuple[bytes, bytes, dict[str, bytes], list[bytes], Clock]

# For the roll-ups of streams with many buckets or sources.
_CACHE_BYTES = 256 * 2**20


class Stream:
    """A coreset of everything that has been added, with no server and no Redis. Threads may share it.

    Give `dim` or `columns`, as in `Stream(dim=10, size=2000)`. The settings cannot be changed later.

    Args:
        dim: The number of coordinates.
        columns: Their names, by which the columns of a table are matched.
        tags: The names of up to 16 further columns that travel with each item, such as a device or a region.
        size: The number of items in the coreset, and the most that a read can ask for. The default is 2000.
        k: The number of centres or components that the coreset is tuned for. Queries may have more.
        kind: What one item is: "points", "line_sets", "point_sets" or "incomplete_points".
        method: How items are reduced: "cells", "sensitivity", "uniform", "projective" for points, or "dense"
            for the other kinds.
        seed: The same settings, and the same batches in the same order, give the same coreset.
        window: Keeps only recent items, and lets reads choose a range of time. Such as
            `{"bucket_seconds": 60, "keep_buckets": 1440}`.
        retain: Keeps the raw items too, so that items can be deleted.
        epsilon: In place of `size`: the relative error that sizes are chosen for.
        delta: With `epsilon`: the probability of a larger error. The default is 0.05.
        set_size: For line-sets and point-sets: the most lines or points in one item.
        colored: For point-sets: a point's position in its set is its colour, and only centres of that colour
            serve it.
        levels: For incomplete points: the allowed values of each discrete column, by name or position.
        metric: With "cosine", points are scaled to length 1 on arrival, and in `predict`.
        covariance: Whether the summary has the exact covariance. By default it has up to 128 columns.
        linf_routine: Follows from `method`, `dim` and `k`. Leave it out.
        clock: Gives the time in Unix seconds, for the window to follow.

    Raises:
        InvalidInput: A setting is unknown or out of range, or the settings do not go together.
    """

    def __init__(
        self,
        *,
        dim: int | None = None,
        columns: Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
        size: int | None = None,
        k: int = 10,
        kind: str = "points",
        method: str = "cells",
        seed: int = 0,
        window: Window | Mapping[str, int] | None = None,
        retain: bool = False,
        epsilon: float | None = None,
        delta: float | None = None,
        set_size: int | None = None,
        colored: bool = False,
        levels: Mapping[Any, Sequence[float]] | None = None,
        metric: str = "euclidean",
        covariance: bool | None = None,
        linf_routine: str | None = None,
        clock: Clock = time.time,
        **unknown: Never,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name in Settings.model_fields}
        self._scheme = scheme_for(parse_settings(settings | unknown))
        self._clock = clock
        self._system_clock = WatchedClock()
        self._memory = MemoryStore(Head(secrets.token_hex(12)))
        self._lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._branch = secrets.token_bytes(12)
        self._cache = Scope(Cache(_CACHE_BYTES))
        self._last_coreset: tuple[object, Coreset] | None = None

    def __repr__(self) -> str:
        info = self.info()
        fields = self.settings.non_default() | {"version": info.version, "count": info.count}
        return short_repr(type(self).__name__, fields.items())

    @classmethod
    def restore(cls, export: bytes, clock: Clock = time.time) -> Self:
        """A new stream with the settings and the items of an export.

        Args:
            export: What `export` returned, in process or from a service.
            clock: Gives the time in Unix seconds, for the window to follow.
        """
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
        settings, head, parts, buffer, clock = state
        Stream.__init__(self, clock=clock, **codec.decode_settings(settings).model_dump(exclude_none=True))
        # Copies of an unused stream each keep a new identity, so that merging takes them for separate ones.
        if not (found := codec.decode_head(head)).version:
            found = replace(self._memory.head, saved=found.saved, monitors=found.monitors)
        stored = {key: codec.decode_part(data) for key, data in parts.items()}
        self._memory = MemoryStore(found, stored, list(map(codec.decode_items, buffer)))

    @property
    def settings(self) -> Settings:
        """The settings that the stream was made with, and the defaults of the others."""
        return self._scheme.settings

    def add(
        self,
        items: Any,
        weights: Any = None,
        ids: Any = None,
        time: Any = None,
        *,
        tags: Mapping[str, Any] | None = None,
        sets: str | None = None,
        **options: Any,
    ) -> Receipt:
        """Adds all the items, or raises InvalidInput and adds none.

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
            options: How to read a table, such as `columns=["x", "y"]`, `skip_bad_rows=True` or
                `decimal="comma"`. They are the fields of `corestream.io.options.TableOptions`.
        """
        if isinstance(items, Rows):  # A chunk from a reader, which is already checked.
            return self._add_batch(items.batch(self.settings))
        if not is_input(items, self.settings):
            refuse_options(sets, options)
            return self._add_batch(self._scheme.batch(items, weights, ids, time, tags))
        source = Input(items, self.settings, weights, ids, time, sets, options, tags)
        with closing(iter(source)) as chunks:
            batches = (rows.batch(self.settings) for rows in chunks)
            first = list(islice(batches, 2))
            receipt = self._add_batch(*first) if len(first) == 1 else self._add_all(chain(first, batches))
        return receipt.model_copy(update=source.remarks)

    def _add_batch(self, batch: Batch) -> Receipt:
        return self.apply(prepare(self._scheme, batch, self._memory.head, self._clock()))[0]

    def _add_all(self, batches: Iterable[Batch]) -> Receipt:
        """Adds the batches to a copy of the state, which replaces it at the end. Only writers wait."""
        with self._write_lock:
            with self._lock:
                memory = self._memory.frozen()
            accepted = 0
            for batch in batches:
                with items_from(accepted):
                    write = prepare(self._scheme, batch, memory.head, self._clock())
                memory.apply(change := self._step(memory, [write]))
                accepted += batch.count
            with self._lock:
                self._memory = memory
        return change.receipts[0].model_copy(update={"accepted": accepted})

    def merge(self, *sources: bytes | Exportable, overwrite: bool = False) -> Receipt:
        """Folds in other streams or their exports. A newer state of a source replaces its earlier one.

        Args:
            sources: Streams, remote streams, or the bytes of their exports.
            overwrite: If a source was copied and both copies were written to, the one that is merged second
                is refused. With this, it replaces the first.
        """
        exports = [reader_of(each.export() if isinstance(each, Exportable) else each) for each in sources]
        merge = merge_for(self._scheme, exports, self._memory.head, self._read_clock(), overwrite)
        return self.apply(merge)[0]

    def delete_items(self, ids: Any = None, indices: Any = None) -> Deleted:
        """Deletes every item with one of these ids, or indices. The stream must have `retain`.

        Args:
            ids: As they were given to `add`.
            indices: In place of `ids`: positions in order of arrival, as a coreset gives them.
        """
        return Deleted.of(self.apply(deletion_for(self.settings, ids, indices))[0])

    def tidy(self) -> None:
        """Frees expired buckets and compacts old ones now. Each write does so too, and no read needs it.

        After a jump of the system's clock, this does nothing until that has run on for five minutes.
        """
        self.apply()
        while is_maintenance_due(self.settings.window, self._memory.head, self._read_clock()):
            self.apply()

    def apply(self, *writes: Write) -> tuple[Receipt, ...]:
        """Commits writes that are already checked, all or none. `add`, `merge` and `delete_items` use it."""
        with self._write_lock, self._lock:
            before = self._memory.head
            change = self._step(self._memory, writes)
            self._memory.apply(change)
            if change.head.deletions != before.deletions:
                self._cache = Scope(Cache(_CACHE_BYTES))
                self._last_coreset = None
        return change.receipts

    def _read_clock(self) -> Reading:
        """A clock of the caller's, such as a replay's, is believed however it moves."""
        return self._system_clock.read() if self._clock is time.time else Reading(float(self._clock()))

    def _step(self, memory: MemoryStore, writes: Sequence[Write]) -> Change:
        branch = b"%s %d" % (self._branch, os.getpid())  # A fork copies the object too.
        return step(self._scheme, memory.head, memory, writes, self._read_clock(), branch)

    def info(self) -> Info:
        """The settings, and the current version, count and total weight."""
        with self._lock:
            forest = Forest(self._scheme, self._memory.head, self._memory)
            head = View(forest, span_of(self.settings.window, self._clock()), self._cache).head
        return Info(
            settings=self.settings, version=head.version, count=head.count, total_weight=head.total_weight
        )

    def coreset(
        self, size: int | None = None, *, since: Moment = None, until: Moment = None, where: Filter = None
    ) -> Coreset:
        """At most `size` weighted items that stand for the stream.

        Args:
            size: At most the stream's `size`, which is the default.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        view = self._view(since, until, where)
        last = self._last_coreset
        wanted = (view.forest.head, view.span, view.where, checked_size(self._scheme, size))
        if last is None or last[0] != wanted:
            last = self._last_coreset = (wanted, view.snapshot().coreset(size))
        return deepcopy(last[1])

    def summary(self, *, since: Moment = None, until: Moment = None, where: Filter = None) -> Summary:
        """The exact mean, variance, covariance and range of the columns, and the nodes of the tree.

        Args:
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        return self.snapshot(since=since, until=until, where=where).summary()

    def evaluate(
        self,
        query: Query | Mapping[str, Any] | str,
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
        return self.snapshot(since=since, until=until, where=where).evaluate(query, by)

    def trend(
        self,
        query: Query | Mapping[str, Any] | str,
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
        return self._view(since, until, where).trend(query, by)

    def fit(
        self,
        request: Fit | Mapping[str, Any],
        stop: threading.Event | None = None,
        *,
        save: str | None = None,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
        by: str | None = None,
        progress: Watcher | None = None,
    ) -> Fitted:
        """Fits a model to the stream, and returns it with its cost. Other threads may add batches meanwhile.

        Args:
            request: A mapping such as `{"type": "gmm", "k": 5}`, or a request object such as `MixtureFit`.
                The class of each type documents its fields.
            stop: Another thread may set it to end the fit with Stopped.
            save: A name under which to save the model, as `save_model` does with the same range.
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
            by: A tag. The reply then has `groups`, one for each of its values.
            progress: Called with a `Progress` as the fit goes on.
        """
        if save is not None:
            checked_name("model", save)
        snapshot = self.snapshot(since=since, until=until, where=where)
        with watched_by(progress):
            fitted = snapshot.fit(request, stop, by)
        if save is not None:
            self.apply(save_for(model_record(save, fitted.model, snapshot, self._clock())))
        return fitted

    def save_model(
        self,
        name: str,
        model: Query | Mapping[str, Any] | str,
        *,
        since: Moment = None,
        until: Moment = None,
        where: Filter = None,
    ) -> ModelInfo:
        """Keeps a model with the stream, in place of any of that name. Exports and pickles have it.

        Args:
            name: 1 to 128 letters, digits, ".", "_" and "-".
            model: As for `evaluate`.
            since: The start of the range whose scores `predict` takes its percentiles from.
            until: The end of that range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        snapshot = self.snapshot(since=since, until=until, where=where)
        save = save_for(model_record(name, snapshot.saved.query(model), snapshot, self._clock()))
        self.apply(save)
        return info_of(save.entry)

    def model(self, name: str) -> Query:
        """A saved model, or NotSaved.

        Args:
            name: As it was given to `save_model`.
        """
        return self._view().saved.query({"model": name}).model_copy(deep=True)

    def models(self) -> list[ModelInfo]:
        """The saved models in order of name, each with the range that its percentiles are from."""
        return self._view().saved.infos()

    def delete_model(self, name: str) -> None:
        """Removes a saved model, or raises NotSaved.

        Args:
            name: As it was given to `save_model`.
        """
        self.apply(Unsave("model", name))

    def predict(self, model: str, items: Any, *, sets: str | None = None, **options: Any) -> Predictions:
        """Each item's label, score and percentile under a saved model. Nothing is added.

        Args:
            model: The name of a saved model.
            items: As for `add`. A table needs only the model's columns. An array has either the stream's
                columns or the model's.
            sets: For a table of points or lines: the column that tells which rows make one set.
            options: How to read a table, as for `add`.
        """
        return self._view().saved.predictor(model).predict_input(items, sets, options)

    def outliers(
        self,
        model: Query | Mapping[str, Any] | str,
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
        return find_outliers(self._view(since, until, where), model, top)

    def drift(
        self,
        reference: DriftSide | Mapping[str, Any] | None = None,
        current: DriftSide | Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> Drift:
        """Whether one part of the stream differs from another by more than that one varies within itself.

        Args:
            reference: What counts as normal, such as `{"since": "-7d", "until": "-3d"}`. A side may have
                `since`, `until` and `where`. The default is the rest of the window.
            current: What is judged, such as `{"since": "-1d"}` or `{"where": {"device": "pump-7"}}`.
            by: A tag whose values are each judged too.
        """
        request = {"reference": reference or {}, "current": current or {}, "by": by}
        return read_drift(self._view(), request, self._clock())

    def save_monitor(
        self,
        name: str,
        reference: DriftSide | Mapping[str, Any] | None = None,
        current: DriftSide | Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> Monitor:
        """Keeps a drift request with the stream, in place of any of that name, and runs it.

        A stream in process has no thread of its own. So `monitor` runs it again, if a bucket has closed.

        Args:
            name: 1 to 128 letters, digits, ".", "_" and "-".
            reference: As for `drift`. A way back, such as "-7d", counts from each run.
            current: As for `drift`.
            by: As for `drift`.
        """
        request = {"reference": reference or {}, "current": current or {}, "by": by}
        self.apply(save_for(monitor_record(name, request, self.settings, self._clock())))
        return self.monitor(name)

    def monitor(self, name: str) -> Monitor:
        """A monitor with its latest report or error, or NotSaved.

        Args:
            name: As it was given to `save_monitor`.
        """
        view = self._view()
        return current_monitor(view, saved_entry(view.forest, "monitor", name), self._clock())

    def monitors(self) -> list[Monitor]:
        """The monitors in order of name, each with its latest score or error, and without its report."""
        view = self._view()
        found = (
            current_monitor(view, entry, self._clock()) for entry in saved_index(view.forest).of("monitor")
        )
        return [monitor.model_copy(update={"report": None}) for monitor in found]

    def delete_monitor(self, name: str) -> None:
        """Removes a monitor, or raises NotSaved.

        Args:
            name: As it was given to `save_monitor`.
        """
        self.apply(Unsave("monitor", name))

    def export(self) -> bytes:
        """The stream's whole state, for `merge` and `restore`."""
        forest = self._view().forest
        return export_bytes(forest, kept_span(self.settings.window, forest.head, self._read_clock()))

    def snapshot(self, *, since: Moment = None, until: Moment = None, where: Filter = None) -> Snapshot:
        """The stream as it is now. Later batches do not change its reads.

        Args:
            since: On a stream with a window, the start of the range to read: a time, or text such as "-1h".
            until: The end of that range. A read covers every bucket that overlaps the range.
            where: Only the items whose tags match, such as `{"carrier": ["UA", "DL"], "origin": "JFK"}`.
        """
        return self._view(since, until, where).snapshot()

    def _view(self, since: Moment = None, until: Moment = None, where: Filter = None) -> View:
        span = span_of(self.settings.window, self._clock(), since, until)
        checked = checked_where(where, self.settings)
        with self._lock:
            memory = self._memory.frozen()
            return View(Forest(self._scheme, memory.head, memory), span, self._cache, checked)
