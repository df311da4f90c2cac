"""Tables in memory: pandas, Polars and pyarrow. Only the columns that are needed are converted."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from corestream.arrays import Reals
from corestream.errors import InvalidInput
from corestream.io.arrow.cells import column_type, leaf_of, leaves, make_block
from corestream.io.arrow.objects import object_block
from corestream.io.arrow.streams import index_columns, read_c_stream
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import CellCounts, Columns, ColumnType
from corestream.io.tables.layout import Layout, folded
from corestream.io.tables.reader import Omitted, TableReader
from corestream.validation.checks import stored_type

_SHORT_FRAME = (
    20_000  # Below this many rows, copying all floats is faster than asking pandas for each column.
)


def frame_reader(table: Any) -> TableReader:
    """The reader of a data frame, a single column, or any other object that offers Arrow's C stream."""
    sort = type(table)
    if hasattr(sort, "npartitions"):
        raise InvalidInput(
            "this is a Dask collection", remedy="use corestream.dask.reduce, or compute it first"
        )
    if hasattr(sort, "to_frame"):
        return FrameReader(table.to_frame())
    if isinstance(table, pa.Array | pa.ChunkedArray):
        return FrameReader(pa.table({"": table}))
    if hasattr(sort, "collect_schema") and hasattr(sort, "collect"):  # A lazy frame of Polars.
        return FrameReader(table.collect())
    if isinstance(table, pa.Table | pa.RecordBatch) or hasattr(sort, "iloc") or hasattr(sort, "to_series"):
        return FrameReader(table)
    return read_c_stream(table)


class FrameReader:
    """The whole frame is one block, whose rows count from 0."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._is_pandas = hasattr(frame, "iloc")
        self._is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
        self._names = list(map(str, frame.schema.names if self._is_arrow else frame.columns))
        self._row_labels = index_columns(frame.schema) if self._is_arrow else []
        self._floats = _float_columns(frame) if self._is_pandas and len(frame) < _SHORT_FRAME else {}
        self._converted: dict[int, Any] = {}
        self._leaves: list[tuple[int, tuple[str, ...]]] = []
        self._index: dict[int, Any] = {}

    def columns(self, expected: Sequence[str]) -> Columns:
        """Structs are opened where a name may lie within them, or all in a survey."""
        wanted = set(map(folded, expected))
        absent = wanted - set(map(folded, self._names))
        for name in self._frame.index.names if self._is_pandas else ():
            if name is not None and folded(str(name)) in absent:
                self._index[len(self._names)] = self._frame.index.get_level_values(name)
                self._names.append(str(name))
        wanted |= {name.partition(".")[0] for name in absent}
        return self._columns({at for at, name in enumerate(self._names) if folded(name) in wanted})

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        cells = {position: self._leaf(position) for position in layout.used}
        numbers = np.arange(len(self._frame))
        mixed = any(isinstance(column, np.ndarray) for column in cells.values())
        yield (object_block if mixed else make_block)(cells, numbers, layout, omitted)

    def _columns(self, opened: set[int]) -> Columns:
        self._leaves = []
        for position, name in enumerate(self._names):
            type = getattr(self._column(position), "type", None) if position in opened else None
            paths = [path for path, _ in leaves(name, type)] if type else [(name,)]
            self._leaves += [(position, path) for path in paths]
        return Columns(
            [path for _, path in self._leaves],
            cache(self._type_of),
            lambda: self._columns(set(range(len(self._names)))),
            self._row_labels,
        )

    def _type_of(self, position: int) -> ColumnType:
        column = self._leaf(position)
        if isinstance(column, np.ndarray):
            return CellCounts().add_values(column).type
        return column_type(column.type, [column])

    def _leaf(self, position: int) -> Any:
        top, path = self._leaves[position]
        return leaf_of(self._column(top), path)

    def _column(self, position: int) -> Any:
        """An Arrow array, or a NumPy array of objects if the cells have no common type."""
        if position not in self._converted:
            self._converted[position] = self._convert(position)
        return self._converted[position]

    def _convert(self, position: int) -> Any:
        if position in self._floats:
            return pa.array(self._floats[position], from_pandas=True)
        if self._is_arrow:
            return self._frame.column(position)
        if not self._is_pandas:
            series = self._frame.to_series(position)
            with suppress(pa.ArrowException):  # Arrow lacks some of Polars' types, such as Int128.
                if not series.dtype.is_object():
                    return series.to_arrow()
            return np.fromiter(series.to_list(), object, len(series))
        series = self._index[position] if position in self._index else self._frame.iloc[:, position]
        series = series.sparse.to_dense() if hasattr(series, "sparse") else series
        try:
            return pa.array(series)
        except (pa.ArrowException, OverflowError, TypeError):
            return series.to_numpy(object, na_value=None)


def _float_columns(frame: Any) -> dict[int, Reals]:
    """A pandas frame's plain columns of floats, taken out at once for each width."""
    types = list(frame.dtypes)
    columns: dict[int, Reals] = {}
    for width in {type for type in types if isinstance(type, np.dtype) and type.kind == "f"}:
        plain = [at for at, type in enumerate(types) if type == width]
        columns.update(zip(plain, frame.take(plain, axis=1).to_numpy(stored_type(width)).T, strict=True))
    return columns
