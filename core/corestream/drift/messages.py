"""The request for a drift report, and the report."""

from collections.abc import Mapping, Set
from datetime import datetime
from typing import Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, field_validator

from corestream.data.tags import TagValue
from corestream.results import Reply
from corestream.validation.schema import Finite, Model, parsed
from corestream.validation.times import time_text

Change = Literal["level", "spread", "correlation", "missing", "outliers", "shape", "share"]


class DriftSide(Model):
    """A part of a stream. Left empty, it is all of it."""

    since: str | Finite | None = None
    """A time, or a way back from now such as `-7d`."""
    until: str | Finite | None = None
    """The end of the range. It covers every bucket that it overlaps."""
    where: dict[str, TagValue | list[TagValue]] | None = None
    """For each tag, the value or the values that an item must have."""

    @field_validator("since", "until", mode="before")
    @classmethod
    def _time_as_text(cls, value: Any) -> Any:
        return value if value is None or type(value) in (int, float) else time_text(value)

    @field_validator("where", mode="before")
    @classmethod
    def _values_as_lists(cls, where: Any) -> Any:
        if not isinstance(where, Mapping):
            return where
        return {
            name: list(given) if isinstance(given, Set) else np.asarray(given, object).tolist()
            for name, given in where.items()
        }


class DriftRequest(Model):
    """Two parts of a stream to compare: two ranges of time, two groups, or both."""

    reference: DriftSide = Field(default_factory=DriftSide)
    """What counts as normal. If both sides have one `where`, the current side's buckets are left out."""
    current: DriftSide
    """What is judged."""
    by: str | None = None
    """A tag whose values are each judged too."""


class ColumnDrift(Reply):
    name: str
    score: float
    """Above 1, the column has changed, in the whole or in a group."""
    change: Change
    """How it changed most: its `level`, its `spread`, its `correlation` with `other`, how often it is
    `missing`, or its part in `outliers`."""
    other: str | None = None
    """For a correlation: the second column."""
    shift: float
    """How far its mean moved, in the reference's standard deviations and apart from any cycle."""
    spread: float | None = None
    """Its standard deviation over the reference's. Null if it was constant there."""


class GroupDrift(Reply):
    value: TagValue
    score: float
    """Above 1, the group has changed in a way that the median group has not."""
    drifted: bool
    change: Change
    """How it changed most: a column's `level` or `spread`, or its `share` of the weight, as when it falls
    silent or is new."""
    columns: list[str]
    """Its columns that changed, most changed first."""


class Compared(Reply):
    """One side of a report, as it was read."""

    since: datetime | None = None
    until: datetime | None = None
    total_weight: float
    """With `where`, an estimate."""


class Drift(Reply):
    """`shift` and `spread` are those of the stretch that changed, or else of the whole current side."""

    version: int
    drifted: bool
    """Whether the current side, or a group of it, differs by more than the reference varies within itself."""
    score: float
    """The largest change, over the largest that the reference's own variation explains."""
    change: Change
    """The sort of that change. `shape` is a move of weight between regions, or along many columns at once."""
    onset: float | None
    """The start of the bucket in which the change began, in Unix seconds."""
    ended: float | None = None
    """When it had passed, if it did before the current side's end."""
    columns: list[ColumnDrift]
    """Most changed first."""
    groups: list[GroupDrift] | None = None
    """With `by`: most changed first."""
    reference: Compared
    current: Compared
    notes: list[str]
    """What the reference was too short to allow for."""


_REQUEST = TypeAdapter(DriftRequest)


def parse_drift(data: object) -> DriftRequest:
    """A checked request from a mapping."""
    return parsed(_REQUEST, data)
