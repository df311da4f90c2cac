"""Checked items, which every reader produces."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Reals
from corestream.data.items import Batch, Items
from corestream.data.tag_input import checked_tags
from corestream.data.tags import Tags
from corestream.errors import InvalidInput
from corestream.io.options import TableOptions
from corestream.kinds import Kind, as_stored, kind_for
from corestream.limits import LARGEST_BUFFER, WIDE_BATCH_NUMBERS
from corestream.settings import Settings
from corestream.validation.checks import checked_weights, compact_ids
from corestream.validation.times import checked_times

Keys = NDArray[Any]
"""Integers, or objects that are strings, integers or None."""

_CHUNK_NUMBERS = 2**21
_CHUNK_ITEMS = 2**18


@dataclass(frozen=True, eq=False)
class Rows:
    values: Reals
    weights: Floats | None = None
    ids: Keys | None = None
    times: Floats | None = None
    """Unix seconds."""
    tags: Tags = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def at_time(self, time: Any) -> "Rows":
        """The same items with a time that was given beside them, if one was."""
        if time is None:
            return self
        if self.times is not None:
            raise InvalidInput("time is given both in the body and as a parameter", remedy="leave one out")
        return replace(self, times=checked_times(time, len(self)))

    def batch(self, settings: Settings) -> Batch:
        count = len(self)
        weights = np.ones(count) if self.weights is None else self.weights
        ids = None if self.ids is None else self.ids.astype(object, copy=False)
        items = Items(as_stored(self.values, settings), weights, np.arange(count), ids, tags=self.tags)
        return Batch(items if settings.retain else items.with_positive_weight(), count, self.times)


class Dataset(Protocol):
    """An open table or file of arrays. Its items can be read once."""

    @property
    def ignored_columns(self) -> Sequence[str]: ...

    @property
    def skipped_rows(self) -> int: ...

    def shape_settings(self, kind: str = "points", tags: Sequence[str] = ()) -> dict[str, Any]:
        """`columns` or `dim` of a new stream for these items, which is to have these tags."""

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        """The items, `chunk_items` at a time, so that every format gives the same batches."""


def check_rows(
    kind: Kind,
    items: Any,
    weights: Any = None,
    ids: Any = None,
    time: Any = None,
    optional_ids: bool = False,
    tags: Any = None,
) -> Rows:
    """With `optional_ids`, None stands for an item without an id, as in a coreset."""
    values = kind.values(items)
    count = len(values)
    return Rows(
        values,
        None if weights is None else checked_weights(weights, count),
        compact_ids(ids, count, optional_ids),
        checked_times(time, count),
        checked_tags(tags, count),
    )


def concatenated(parts: Sequence[Any]) -> Any:
    """One field of several blocks or chunks. Ids of several types become objects, and never floats."""
    if parts[0] is None:
        return None
    return np.concatenate(parts, dtype=object if len({part.dtype.kind for part in parts}) > 1 else None)


def remarks_on(dataset: Dataset, options: TableOptions) -> dict[str, Any]:
    """The fields of a receipt that say what was left out of a dataset, once it has been read."""
    remarks: dict[str, Any] = {"ignored_columns": list(dataset.ignored_columns)}
    if options.skip_bad_rows or options.total_rows == "skip":
        remarks["skipped_rows"] = dataset.skipped_rows
    return remarks


def chunk_items(settings: Settings) -> int:
    numbers = math.prod(kind_for(settings).item_shape)
    leaf = min(LARGEST_BUFFER, WIDE_BATCH_NUMBERS // numbers)
    return max(1, leaf, min(_CHUNK_ITEMS, _CHUNK_NUMBERS // numbers))


def no_rows(settings: Settings) -> Rows:
    return Rows(np.empty((0, *kind_for(settings).item_shape)))
