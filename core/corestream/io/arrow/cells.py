"""The cells of Arrow tables, and of the data frames that convert to them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput
from corestream.io.tables.layout import Layout, Roles, layout_for
from corestream.io.tables.rows import Block, Keys
from corestream.limits import MAX_ID_LENGTH
from corestream.settings import Settings
from corestream.validation.checks import shown

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_STRIP_NUMBERS = 2**15  # Columns become rows in strips that stay in the processor's cache.
_SHORT_FRAME = 20_000  # Below this, pandas takes longer to hand over a column than a copy of it takes.
_LONGEST_KEY_BYTES = 4 * MAX_ID_LENGTH


def is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def column_names(schema: pa.Schema) -> list[str]:
    """The row labels that pandas stores in a file have no name."""
    return ["" if name.startswith("__index_level_") else name for name in schema.names]


def stacked(columns: Sequence[Floats]) -> Floats:
    rows, step = np.empty((len(columns[0]), len(columns))), max(256, _STRIP_NUMBERS // len(columns))
    for start in range(0, len(rows), step):
        rows[start : start + step] = np.array([column[start : start + step] for column in columns]).T
    return rows


def block_of(
    columns: Mapping[int, Any], numbers: Ints, layout: Layout, texts: Mapping[int, Any] | None = None
) -> Block:
    """From Arrow arrays by position. Ids, sets and times come from `texts`, if it is given."""

    def cells(convert: Callable[[Any], Any], position: int | None, needs: str) -> Any:
        if position is None:
            return None
        column = (texts if texts and convert is not floats else columns)[position]
        try:
            return convert(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
        except TypeError:
            name = shown(layout.names[position])
            raise InvalidInput(f"column {name} has the type {column.type}; it must hold {needs}") from None
        except _BadCell as error:
            row, fault = error.args
            raise InvalidInput(f"{layout.place(numbers[row], position)} {fault}") from None

    return Block(
        numbers,
        stacked([cells(floats, position, "numbers") for position in layout.coordinates]),
        cells(floats, layout.weight, "numbers"),
        cells(_keys, layout.id, "strings or integers"),
        cells(_keys, layout.set, "strings or integers"),
        cells(_seconds, layout.time, "times"),
    )


def frame_block(frame: Any, settings: Settings, roles: Roles) -> tuple[Block, Layout]:
    """Converts only the columns that are used, since the others may hold anything."""
    arrow, pandas = isinstance(frame, pa.Table | pa.RecordBatch), hasattr(frame, "iloc")
    names = column_names(frame.schema) if arrow else [str(name) for name in frame.columns]

    ready = _float_columns(frame) if pandas and len(frame) < _SHORT_FRAME else {}

    def column(position: int) -> Any:
        if position in ready:
            return pa.array(ready[position], from_pandas=True)
        if not pandas:
            return frame.column(position) if arrow else frame.to_series(position).to_arrow()
        try:
            return pa.array(frame.iloc[:, position])
        except (pa.ArrowException, OverflowError) as error:
            raise InvalidInput(f"column {shown(names[position])} mixes types: {error}") from None

    def holds_numbers(position: int) -> bool:
        try:
            return is_numeric(column(position).type)
        except InvalidInput:
            return False

    layout = layout_for(settings, names, lambda: list(map(holds_numbers, range(len(names)))), roles)
    columns = {position: column(position) for position in layout.used}
    return block_of(columns, np.arange(len(frame)), layout), layout


def _float_columns(frame: Any) -> dict[int, Floats]:
    """A pandas frame's plain columns of floats, taken out at once."""
    plain = [at for at, kind in enumerate(frame.dtypes) if isinstance(kind, np.dtype) and kind.kind == "f"]
    return dict(zip(plain, frame.take(plain, axis=1).to_numpy(np.float64).T, strict=True))


class _BadCell(Exception):
    """A row's position, and what is wrong with its cell."""


def floats(column: pa.Array) -> Floats:
    """NaN stands for null."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if column.type == pa.float64():
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if not is_numeric(column.type):
        raise TypeError
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type):  # Arrow's direct cast can miss the nearest double.
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _keys(column: pa.Array) -> Keys:
    if pa.types.is_dictionary(column.type):
        indices = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        used, rows, places = np.unique(indices, return_index=True, return_inverse=True)
        try:
            return np.asarray(_keys(column.dictionary.take(pa.array(used, mask=used < 0)))[places])
        except _BadCell as error:
            raise _BadCell(rows[error.args[0]], error.args[1]) from None
    if pa.types.is_floating(column.type):  # As pandas and NumPy hold integers beside other numbers.
        values = floats(column)
        if (strays := (values != np.trunc(values)) & ~np.isnan(values) | (np.abs(values) > 2**53)).any():
            raise _BadCell(
                strays.argmax(), f"is {values[strays.argmax()]}; it must be a string or an integer"
            )
        column = pa.array(values, from_pandas=True).cast(pa.int64())
    if pa.types.is_integer(column.type) and not column.null_count:
        return np.asarray(column.to_numpy())
    if _is_text(column.type):
        # Views can share their text, so lengths are checked before any of it is copied.
        if (long := _byte_lengths(column) > _LONGEST_KEY_BYTES).any():
            raise _BadCell(long.argmax(), f"is longer than the limit of {MAX_ID_LENGTH} characters")
        return np.asarray(column.cast(pa.large_string()).to_numpy(zero_copy_only=False))
    if not pa.types.is_integer(column.type) and column.null_count < len(column):
        raise TypeError
    return np.fromiter(column.to_pylist(), object, len(column))


def text_bytes(column: pa.Array) -> int:
    """The room that a column's texts take once each has its own. A dictionary's stay shared."""
    return int(_byte_lengths(column).sum()) if _is_text(column.type) else 0


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _byte_lengths(column: pa.Array) -> Any:
    if column.type != pa.string_view() or not len(column):
        return pc.binary_length(column.cast(pa.large_string())).fill_null(0).to_numpy()
    views = np.frombuffer(column.buffers()[1], "<i4", 4 * (column.offset + len(column)))
    return views[4 * column.offset :: 4] * column.is_valid().to_numpy(zero_copy_only=False)


def _seconds(column: pa.Array) -> Keys:
    """Unix seconds; or the texts, if Arrow cannot read them all. A time without a zone is in UTC."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if _is_text(kind):
        texts = _keys(column)
        for target in (pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                column.slice(0, 1).cast(pa.large_string()).cast(target)  # A cast that fails is slow.
                return _seconds(column.cast(pa.large_string()).cast(target))
        return texts
    if pa.types.is_date(kind):
        return _seconds(column.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind):
        return floats(column.cast(kind).cast(pa.int64())) / _TICKS_PER_SECOND[kind.unit]
    return floats(column)
