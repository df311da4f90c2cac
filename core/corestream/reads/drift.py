"""A drift report on one state of a stream: reads the two sides that a request names."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from corestream.arrays import Ints
from corestream.data.items import Items
from corestream.data.tag_input import check_tag_name
from corestream.data.tags import TagValue, text_of
from corestream.data.where import checked_where
from corestream.drift.comparison import compare
from corestream.drift.messages import Drift, DriftRequest, DriftSide, parse_drift
from corestream.drift.report import write_report
from corestream.drift.rows import Rows, column_names, rows_of
from corestream.drift.steps import StoredSide
from corestream.errors import InvalidInput, TooLarge, shown
from corestream.limits import MAX_COUNTED_VALUES
from corestream.numerics.blas import serial_blas
from corestream.reads.view import View
from corestream.settings import Settings
from corestream.trees.windows import bucket_at, span_of
from corestream.work import MAX_QUERY_WORK, require_work

# Without a window, each side is cut into this many equal parts in order of arrival.
_PARTS = 32
_WORK_PER_NUMBER = 100


def check_drift(settings: Settings, request: object, now: float) -> DriftRequest:
    """The request, or an InvalidInput for a fault that no batch could mend."""
    checked = parse_drift(request)
    for name, side in (("reference", checked.reference), ("current", checked.current)):
        try:
            span_of(settings.window, now, side.since, side.until)
            checked_where(side.where, settings)
        except InvalidInput as error:
            raise error.replace(source=name) from None
    if checked.by is not None:
        check_tag_name(checked.by, settings.tags)
    if checked.reference == checked.current:
        raise InvalidInput(
            "the reference and the current side are the same",
            remedy="give them different ranges of time, which needs the setting window, or different where",
        )
    return checked


@serial_blas()
def read_drift(view: View, request: object, now: float) -> Drift:
    """The report at this time. The view's own range is ignored."""
    scheme = view.forest.scheme
    settings = scheme.settings
    asked = check_drift(settings, request, now)
    groups = _Groups(asked.by)
    reference = _read_side(view, asked.reference, groups, now)
    current = _read_side(view, asked.current, groups, now)
    if checked_where(asked.reference.where, settings) == checked_where(asked.current.where, settings):
        reference = replace(reference, buckets=np.setdiff1d(reference.buckets, current.buckets))
    found = compare(
        reference,
        current,
        settings.window.bucket_seconds if settings.window else 0,
        has_gaps=scheme.kind.geometry.incomplete,
        has_groups=asked.by is not None,
    )
    names = column_names(scheme.kind.geometry, settings.labels)
    return write_report(found, view.forest.head.version, names, None if asked.by is None else groups.values)


class _Groups:
    """Numbers the values of a tag in the order in which they are met."""

    def __init__(self, tag: str | None) -> None:
        self._tag = tag
        self._numbers: dict[str, int] = {}
        self.values: list[TagValue] = []

    def numbers(self, items: Items) -> Ints:
        if self._tag is None:
            return np.zeros(len(items), np.int64)
        tag = items.tag(self._tag)
        used = np.flatnonzero(np.bincount(tag.codes))
        numbers = np.zeros(len(tag.values), np.int64)
        numbers[used] = list(map(self._number, tag.values[used].tolist()))
        return numbers.take(tag.codes)

    def _number(self, value: TagValue) -> int:
        number = self._numbers.setdefault(text_of(value), len(self._numbers))
        if number == len(self.values):
            if number == MAX_COUNTED_VALUES:
                raise TooLarge(
                    f"by is {shown(self._tag)}, which has more than {MAX_COUNTED_VALUES} values",
                    remedy="choose some of them with where",
                )
            self.values.append(value)
        return number


def _read_side(view: View, side: DriftSide, groups: _Groups, now: float) -> StoredSide:
    scheme = view.forest.scheme
    window = scheme.settings.window
    view = replace(
        view,
        span=span_of(window, now, side.since, side.until),
        where=checked_where(side.where, scheme.settings),
    )
    work = _WORK_PER_NUMBER * view.stored_items * math.prod(scheme.kind.item_shape)
    require_work("report", work, MAX_QUERY_WORK, "use shorter ranges")

    def as_rows(items: Items) -> Rows:
        return rows_of(scheme.kind.geometry, items, groups.numbers(items))

    if window is None:
        items = view.snapshot().items()
        parts = _parts_by_arrival(as_rows(items)) if len(items) else []
        return StoredSide(np.arange(len(parts)), lambda wanted: ((i, parts[i]) for i in reversed(wanted)))

    def load(wanted: Sequence[int]) -> Iterator[tuple[int, Rows]]:
        for bucket, retained in zip(reversed(wanted), view.buckets(set(wanted)), strict=True):
            if len(items := retained.items()):
                yield bucket, as_rows(items)

    return StoredSide(np.array(view.bucket_numbers, np.int64), load, bucket_at(window, now))


def _parts_by_arrival(rows: Rows) -> list[Rows]:
    order = np.argsort(rows.indices, kind="stable")
    cumulative = np.cumsum(rows.weights[order])
    cuts = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, _PARTS) / _PARTS)
    return [rows.take(part) for part in np.split(order, cuts) if len(part)]
