"""What `add` takes beside an array: a table in memory, a stream of record batches, a file's path, or a sparse
matrix. pyarrow is loaded only once a table arrives."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from corestream.data.tag_input import check_tag_name, checked_tags
from corestream.data.tags import Tags, take_tags
from corestream.errors import InvalidInput, reading
from corestream.io.options import TableOptions, keyword_options
from corestream.io.rows import Dataset, Rows, no_rows, remarks_on
from corestream.io.tables.layout import folded
from corestream.io.tables.table import Table
from corestream.settings import Settings
from corestream.validation.checks import checked_weights, compact_ids, is_sparse
from corestream.validation.times import checked_times

_CHECKS: dict[str, Callable[[Any, int], Any]] = {
    "weights": checked_weights,
    "ids": compact_ids,
    "times": checked_times,
}


def is_table(data: object) -> bool:
    """Whether this is a data frame, or anything else that offers Arrow's C stream and is not one column."""
    sort = type(data)
    offers = any(hasattr(sort, name) for name in ("__arrow_c_stream__", "iloc", "collect_schema"))
    return offers and not _is_column(data)


def is_input(data: object, settings: Settings) -> bool:
    """Whether `Input` reads this. Anything else is an array or a list."""
    if _is_column(data):
        return settings.set_size is None
    return isinstance(data, str | os.PathLike) or is_table(data) or is_sparse(data)


def table_rows(table: Any, settings: Settings, sets: str | None = None) -> Rows:
    """All items of a table, without tags. Its columns are matched to the settings as `add` matches them."""
    settings = settings.model_copy(update={"tags": None})
    return open_frame(table, keyword_options({"set_column": sets})).whole(settings, limited=False)


def open_frame(table: Any, options: TableOptions) -> Table:
    from corestream.io.arrow.frames import frame_reader

    return Table(frame_reader(table), options)


def refuse_options(sets: str | None, options: Mapping[str, Any]) -> None:
    """For items that are an array or a list."""
    if sets is not None:
        raise InvalidInput("sets names a column, so the items must be a table")
    if options and keyword_options(options) != TableOptions(interface="python"):
        raise InvalidInput(f"{next(iter(options))} is an option for tables, so the items must be a table")


class Input:
    """The arguments of one `add`, as checked chunks. Iterating gives at least one, and can be done once.

    `weights`, `ids` and `time` are names of columns, or values as for an array. `tags` has the values of
    those of the stream's tags that are not to be read from the table.
    """

    def __init__(
        self,
        items: Any,
        settings: Settings,
        weights: Any,
        ids: Any,
        time: Any,
        sets: str | None,
        options: Mapping[str, Any],
        tags: Any = None,
        reads_tags: bool = True,
    ) -> None:
        self._items = items
        lengths = map(_length, tags.values()) if isinstance(tags, Mapping) else ()
        self._tags = checked_tags(tags, next(iter(lengths), 0) or 0)
        for name in self._tags:
            check_tag_name(name, settings.tags)
        to_read = [name for name in settings.tags or () if name not in self._tags]
        self._settings = settings.model_copy(update={"tags": to_read or None}) if tags else settings
        self._values = {"weights": weights, "ids": ids, "times": time}
        named = {"set_column": sets}
        for name, option in (("weights", "weight_column"), ("ids", "id_column"), ("times", "time_column")):
            if isinstance(text := self._values[name], str) and (
                name != "times" or _names_column(text, items)
            ):
                named[option] = self._values.pop(name)
        self._options = keyword_options(
            {**options, **{name: each for name, each in named.items() if each is not None}}
        )
        self._options = replace(self._options, reads_tags=reads_tags)
        self.remarks: dict[str, Any] = {}
        """Fields for the receipt. They are set once the last chunk has been read."""

    def __iter__(self) -> Generator[Rows, None, None]:
        with ExitStack() as stack:
            dataset = self._open(stack)
            if isinstance(dataset, Table) and _is_in_memory(self._items):
                chunks = iter([dataset.whole(self._settings, limited=False)])
            else:
                chunks = _or_no_rows(dataset.chunks(self._settings), self._settings)
            yield from _with_values(
                _with_tags(chunks, self._tags),
                {name: each for name, each in self._values.items() if each is not None},
            )
            if isinstance(dataset, Table) or dataset.ignored_columns:
                self.remarks = remarks_on(dataset, self._options)

    def _open(self, stack: ExitStack) -> Dataset:
        if is_table(self._items) or _is_column(self._items):
            return open_frame(self._items, self._options)

        from corestream.io.arrays import SparseMatrix
        from corestream.io.files import open_table, refuse_table_options

        if is_sparse(self._items):
            refuse_table_options(self._options, "a sparse matrix")
            return SparseMatrix(self._items)
        stack.enter_context(reading(os.fspath(self._items)))
        return stack.enter_context(open_table(self._items, self._options)).items


def _is_column(data: object) -> bool:
    """A pandas or Polars series, or an Arrow array."""
    sort = type(data)
    return hasattr(sort, "to_frame") or (hasattr(sort, "null_count") and hasattr(sort, "type"))


def _is_in_memory(data: object) -> bool:
    return _is_column(data) or any(hasattr(type(data), name) for name in ("iloc", "to_series", "num_rows"))


def _names_column(text: str, items: Any) -> bool:
    """Text that cannot be a time counts as a name, so that a misspelt one gets the message for names."""
    names = items.schema.names if hasattr(type(items), "column_names") else getattr(items, "columns", ())
    return not text.strip()[:1].isdigit() or folded(text) in (folded(str(name)) for name in names)


def _or_no_rows(chunks: Iterator[Rows], settings: Settings) -> Iterator[Rows]:
    first = next(chunks, None)
    yield no_rows(settings) if first is None else first
    del first
    yield from chunks


def _with_tags(chunks: Iterator[Rows], given: Tags) -> Iterator[Rows]:
    """The chunks, each with its slice of the tags that were given as values."""
    count = 0
    for rows in chunks:
        start = count
        count += len(rows)
        if any(len(tag) < count for tag in given.values()):
            count += sum(map(len, chunks))
            break
        if rows.tags.keys() & given.keys():
            raise InvalidInput("a tag is given both in the file and as an argument", remedy="leave one out")
        yield replace(rows, tags={**rows.tags, **take_tags(given, slice(start, count))}) if given else rows
    checked_tags(given, count)


def _with_values(chunks: Iterator[Rows], given: dict[str, Any]) -> Iterator[Rows]:
    """The chunks, each with its slice of the weights, ids and times that were given as values."""
    one_time = given.pop("times") if "times" in given and _length(given["times"]) is None else None
    arrays = {name: _CHECKS[name](values, _length(values) or 0) for name, values in given.items()}
    count = 0
    for rows in chunks:
        start = count
        count += len(rows)
        if any(len(array) < count for array in arrays.values()):
            count += sum(map(len, chunks))
            break
        for name in arrays:
            if getattr(rows, name) is not None:
                raise InvalidInput(
                    f"{name} are given both in the file and as an argument", remedy="leave one out"
                )
        yield replace(rows, **{name: array[start:count] for name, array in arrays.items()}).at_time(one_time)
    for name, array in arrays.items():
        if len(array) != count:
            _CHECKS[name](array, count)  # Raises the error that the same values beside an array would get.


def _length(values: Any) -> int | None:
    is_one = (
        isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
    )
    return None if is_one else len(values)
