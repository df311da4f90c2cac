"""From Arrow arrays to a block. The readers of all formats end here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Reals
from corestream.data.tag_input import parse_tag
from corestream.errors import InvalidInput
from corestream.io.rows import Keys
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import CellCounts, ColumnType
from corestream.io.tables.layout import Coordinate, Layout
from corestream.io.tables.reader import Omitted
from corestream.limits import MAX_ID_LENGTH
from corestream.validation.checks import checked_id

Cells = Mapping[int, Any]
"""Arrow arrays, chunked or not, by the position of their column. Keys may be NumPy arrays of objects."""

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_STRIP_NUMBERS = 2**15  # Columns are transposed in strips that stay in the processor's cache.
_LONGEST_KEY_BYTES = 4 * MAX_ID_LENGTH
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_NARROW_FLOATS = (pa.float16(), pa.float32())
_LENGTHS_COUNTED = 100  # Enough lists to tell their usual length.


class _BadCell(Exception):
    def __init__(self, position: Any, reason: str) -> None:
        self.position = position
        self.reason = reason


def plain_type(type: pa.DataType) -> pa.DataType:
    """The type of the values, under a dictionary or an extension type such as a tensor or a UUID."""
    storage = getattr(type, "storage_type", type)
    if not pa.types.is_integer(storage):  # As integers, pandas' periods would pass for numbers.
        type = storage
    return type.value_type if pa.types.is_dictionary(type) else type


def is_numeric(type: pa.DataType) -> bool:
    type = plain_type(type)
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type))


def is_list(type: pa.DataType) -> bool:
    return isinstance(getattr(type, "storage_type", type), _LIST_TYPES)


def is_uuid(type: pa.DataType) -> bool:
    return bool(plain_type(type) == pa.binary(16))


def leaves(name: str, type: pa.DataType) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    """The path and the type of a column, or of each of its fields if it is a struct."""
    if not pa.types.is_struct(type):
        yield (name,), type
        return
    for field in type:
        for path, leaf in leaves(field.name, field.type):
            yield (name, *path), leaf


def leaf_of(column: Any, path: Sequence[str]) -> Any:
    """The cells of the leaf with this path. A null struct has null fields."""
    return pc.struct_field(column, list(path[1:])) if len(path) > 1 else column


def column_type(type: pa.DataType, parts: Iterable[Any]) -> ColumnType:
    """`parts` are the column's arrays. They are read only to learn the length of its lists."""
    if not is_list(type):
        if plain_type(type) == pa.bool_():
            return ColumnType("booleans")
        return ColumnType("numbers" if is_numeric(type) else "nothing" if type == pa.null() else "other")
    type = plain_type(type)
    inner = type.value_type
    while is_list(inner):
        inner = plain_type(inner).value_type
    if not is_numeric(inner):
        return ColumnType("other")
    if is_list(type.value_type):
        return ColumnType("nested lists")
    counts = CellCounts()
    if pa.types.is_fixed_size_list(type):
        counts.lengths[type.list_size] = 1
    else:
        for part in parts:
            count_lists(counts, part)
            if counts.filled >= _LENGTHS_COUNTED:
                break
    return counts.type if counts.type.length or not counts.filled else ColumnType("other")


def count_lists(counts: CellCounts, column: Any) -> None:
    for chunk in _chunks(column):
        found = pc.value_counts(pc.list_value_length(chunk).drop_null())
        counts.lengths.update(dict(zip(*(each.to_pylist() for each in found.flatten()), strict=True)))


def make_block(
    cells: Cells, numbers: Ints, layout: Layout, omitted: Omitted, keys: Cells | None = None
) -> Block:
    """`numbers` are the rows' numbers. Ids, sets, times and tags come from `keys`, if that is given."""

    def convert(function: Callable[[Any], Any], position: int | None, needs: str, source: Cells) -> Any:
        if position is None:
            return None
        column = source[position]
        if isinstance(column, np.ndarray):
            return column
        try:
            return function(column)
        except TypeError:
            name = layout.names[position]
            lists = is_list(column.type) and position not in layout.lengths
            raise InvalidInput(
                f"has the type {column.type}; it must hold {needs}",
                column=layout.label(position),
                remedy=f"for its lists, give the stream dim too, or name elements such as {name}[0]"
                if lists
                else None,
            ) from None
        except _BadCell as bad:
            raise layout.error(numbers[bad.position], position, bad.reason) from None

    arrays = {}
    refused = np.zeros(len(numbers), bool)
    for position in layout.numeric:
        if (length := layout.lengths.get(position)) is None or position == layout.weight:
            arrays[position] = convert(_reals, position, "numbers", cells)
            continue
        lengths = convert(_list_lengths, position, "lists of numbers", cells)
        if (wrong := (lengths != length) & (lengths >= 0) & ~refused).any():
            reason = f"has {lengths[wrong.argmax()]} values; each of its lists must have {length}"
            omitted.skip(layout.error(numbers[wrong.argmax()], position, reason), int(wrong.sum()))
            refused |= wrong
        arrays[position] = _matrix(cells[position], lengths == length, length)
    tags = {}
    for name, position in layout.tags.items():
        column = convert(_of_labels, position, "text, integers or booleans, as it is a tag", keys or cells)
        tags[name], faults = parse_tag(column)
        if faults and (wrong := faults.items & ~refused).any():
            error = layout.error(numbers[faults.first], position, faults.error.reason, faults.error.remedy)
            omitted.skip(error, int(wrong.sum()))
            refused |= wrong
    block = Block(
        numbers,
        _coordinates(arrays, layout.coordinates),
        None if layout.weight is None else np.require(arrays[layout.weight], np.float64, "W"),
        convert(_keys, layout.id, "strings or integers", keys or cells),
        convert(_keys, layout.set, "strings or integers", keys or cells),
        convert(_seconds, layout.time, "times", keys or cells),
        tags=tags,
    )
    return block.take(~refused) if refused.any() else block


def floats(column: Any) -> Floats:
    """The column as float64, with NaN for null and 0 and 1 for booleans. Other types raise TypeError."""
    column = _combined(column)
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if column.type != pa.float64():
        if not is_numeric(column.type) and plain_type(column.type) != pa.bool_():
            raise TypeError
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_decimal(column.type):  # Arrow's direct cast can miss the nearest double.
            column = column.cast(pa.string())
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _reals(column: Any) -> Reals:
    """As `floats`, but narrower floats become float32."""
    if column.type not in _NARROW_FLOATS:
        return floats(column)
    return np.asarray(_combined(column).to_numpy(zero_copy_only=False), np.float32)


def text_bytes(column: pa.Array) -> int:
    """The size of a column's texts once views no longer share them. A dictionary's stay shared."""
    return int(_byte_lengths(column).sum()) if _is_text(column.type) else 0


def _chunks(column: Any) -> list[pa.Array]:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return [getattr(chunk, "storage", chunk) for chunk in chunks]


def _combined(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.storage if plain_type(column.type) == getattr(column.type, "storage_type", None) else column


def _list_lengths(column: Any) -> Ints:
    """The length of each list, or -1 for null. A column of other values raises TypeError."""
    if column.null_count == len(column):
        return np.full(len(column), -1)
    inner = plain_type(column.type).value_type if is_list(column.type) else pa.string()
    if not is_numeric(inner) and inner not in (pa.null(), pa.bool_()):
        raise TypeError
    return np.concatenate([pc.list_value_length(chunk).fill_null(-1).to_numpy() for chunk in _chunks(column)])


def _matrix(column: Any, complete: NDArray[np.bool_], length: int) -> Reals:
    """(n, length) from a column of lists, in one copy. Rows that are not `complete` are NaN."""
    is_narrow = is_list(column.type) and plain_type(column.type).value_type in _NARROW_FLOATS
    matrix = np.empty((len(column), length), np.float32 if is_narrow else np.float64)
    matrix[~complete] = np.nan
    start = 0
    for chunk in _chunks(column):
        rows = slice(start, start := start + len(chunk))
        if not complete[rows].any():
            continue
        whole = complete[rows].all()
        values = (chunk if whole else chunk.filter(pa.array(complete[rows]))).flatten()
        direct = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        array = values.to_numpy(zero_copy_only=False) if direct else floats(values)
        matrix[rows][slice(None) if whole else complete[rows]] = array.reshape(-1, length)
    return matrix


def _coordinates(arrays: Mapping[int, Reals], coordinates: Sequence[Coordinate]) -> Reals:
    first = arrays[coordinates[0].column]
    if first.ndim == 2 and coordinates == [(coordinates[0].column, each) for each in range(first.shape[1])]:
        return first
    columns = [arrays[at] if element is None else arrays[at][:, element] for at, element in coordinates]
    if any(column.ndim > 1 for column in columns):
        raise InvalidInput("a column is named both as a number and as a list")
    rows = np.empty((len(first), len(columns)), np.result_type(*{column.dtype for column in columns}))
    step = max(256, _STRIP_NUMBERS // len(columns))
    for start in range(0, len(rows), step):
        rows[start : start + step] = np.array([column[start : start + step] for column in columns]).T
    return rows


def _keys(column: Any) -> Keys:
    column = _combined(column)
    if pa.types.is_dictionary(column.type):
        indices = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        used, rows, inverse = np.unique(indices, return_index=True, return_inverse=True)
        try:
            return np.asarray(_keys(column.dictionary.take(pa.array(used, mask=used < 0)))[inverse])
        except _BadCell as bad:
            raise _BadCell(rows[bad.position], bad.reason) from None
    if pa.types.is_floating(column.type):  # pandas and NumPy turn integers into floats beside other numbers.
        values = floats(column)
        if (bad_rows := (values != np.trunc(values)) & ~np.isnan(values) | (np.abs(values) > 2**53)).any():
            row = bad_rows.argmax()
            raise _BadCell(row, f"is {values[row]}; it must be a string or an integer")
        column = pa.array(values, from_pandas=True).cast(pa.int64())
    if pa.types.is_integer(column.type) and not column.null_count:
        return np.asarray(column.to_numpy())
    if _is_text(column.type):
        # Views can share their text, so lengths are checked before any of it is copied.
        if (long := _byte_lengths(column) > _LONGEST_KEY_BYTES).any():
            raise _BadCell(long.argmax(), f"is longer than the limit of {MAX_ID_LENGTH} characters")
        return np.asarray(column.cast(pa.large_string()).to_numpy(zero_copy_only=False))
    if not (is_numeric(column.type) or is_uuid(column.type) or column.null_count == len(column)):
        raise TypeError
    keys = np.fromiter(column.to_pylist(), object, len(column))
    for row in () if pa.types.is_integer(column.type) else np.flatnonzero(column.is_valid()):
        try:
            keys[row] = checked_id(0, UUID(bytes=keys[row]) if isinstance(keys[row], bytes) else keys[row])
        except InvalidInput as error:
            raise _BadCell(row, error.reason) from None
    return keys


def _of_labels(column: Any) -> Any:
    """The column, unless its cells are nested or are times, which raises TypeError."""
    type = plain_type(column.type)
    if type.num_fields or pa.types.is_temporal(type):
        raise TypeError
    return column


def _is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())


def _byte_lengths(column: pa.Array) -> Any:
    if column.type != pa.string_view() or not len(column):
        return pc.binary_length(column.cast(pa.large_string())).fill_null(0).to_numpy()
    # Each view takes 16 bytes, and begins with its length as an int32.
    views = np.frombuffer(column.buffers()[1], "<i4", 4 * (column.offset + len(column)))
    return views[4 * column.offset :: 4] * column.is_valid().to_numpy(zero_copy_only=False)


def _seconds(column: Any) -> Keys:
    """Unix seconds; or the texts, if Arrow cannot read them all. A time without a zone is in UTC."""
    column = _combined(column)
    type = plain_type(column.type)
    if _is_text(type):
        texts = _keys(column)
        for target in (pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                column.slice(0, 1).cast(pa.large_string()).cast(target)  # A long cast that fails is slow.
                return _seconds(column.cast(pa.large_string()).cast(target))
        return texts
    if pa.types.is_date(type):
        return _seconds(column.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(type):
        return floats(column.cast(type).cast(pa.int64())) / _TICKS_PER_SECOND[type.unit]
    if type == pa.bool_():
        raise TypeError
    return floats(column)
