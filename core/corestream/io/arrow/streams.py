"""Streams of record batches: Arrow's stream and file formats, and objects that offer Arrow's C stream."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from corestream.errors import InvalidInput
from corestream.io.arrow.cells import Cells, column_type, leaf_of, leaves, make_block, text_bytes
from corestream.io.arrow.ipc_sizes import unpacked_sizes
from corestream.io.formats import ARROW_FILE_MAGIC
from corestream.io.limits import check_table_size, check_unpacked
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import Columns, ColumnType
from corestream.io.tables.layout import Layout
from corestream.io.tables.reader import LookAhead, Omitted
from corestream.io.tables.records import Records, batch_records

_BLOCK_CELLS = 2**19


class BatchReader:
    """Rows count from `first_row`. With `most_bytes`, the table must be within the limits of a request."""

    def __init__(
        self,
        schema: pa.Schema,
        batches: Iterator[pa.RecordBatch],
        first_row: int,
        most_bytes: int | None = None,
    ) -> None:
        self._batches = LookAhead(batches, lambda batch: batch.get_total_buffer_size() + 1024)
        self._schema = schema
        self._first_row = first_row
        self._most_bytes = most_bytes
        self._leaves = [
            (top, *leaf) for top, each in enumerate(schema) for leaf in leaves(each.name, each.type)
        ]
        paths = [path for _, path, _ in self._leaves]
        self._columns = Columns(paths, cache(self._type_of), row_labels=index_columns(schema))

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        parts = ({at: self._leaf(batch, at) for at in layout.used} for batch in self._batches)
        with refusing_damage("Arrow"):
            yield from batch_blocks(parts, layout, omitted, self._first_row, self._most_bytes)

    def records(self) -> Iterator[Records]:
        with refusing_damage("Arrow"):
            yield from batch_records(self._schema, self._batches, self._first_row)

    def _type_of(self, position: int) -> ColumnType:
        parts = (self._leaf(batch, position) for batch in self._batches.preview())
        with refusing_damage("Arrow"):
            return column_type(self._leaves[position][2], map(validated, parts))

    def _leaf(self, batch: pa.RecordBatch, position: int) -> pa.Array:
        top, path, _ = self._leaves[position]
        batch.column(top).validate()
        return leaf_of(batch.column(top), path)


def read_ipc(file: Any, start: bytes, most_bytes: int | None = None) -> BatchReader:
    """Arrow's stream or file format. With `most_bytes`, `file` is a buffer that may unpack to no more."""
    with refusing_damage("Arrow"):
        if most_bytes is not None:
            check_unpacked(unpacked_sizes(file), most_bytes)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if start.startswith(ARROW_FILE_MAGIC):
            reader = pa.ipc.open_file(file, options=options)
            return BatchReader(
                reader.schema, map(reader.get_batch, range(reader.num_record_batches)), 1, most_bytes
            )
        file = pa.BufferReader(file) if most_bytes is not None else file
        reader = pa.ipc.open_stream(file, options=options)
        return BatchReader(reader.schema, _to_the_end(reader, file), 1, most_bytes)


def read_c_stream(table: Any) -> BatchReader:
    """An object with `__arrow_c_stream__`, such as a DuckDB relation. Its rows count from 0."""
    with refusing_damage("a stream of record batches"):
        reader = table if isinstance(table, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(table)
    return BatchReader(reader.schema, iter(reader), 0)


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns that pandas or Dask wrote for a frame's row labels."""
    with suppress(
        ValueError, LookupError, TypeError, RecursionError
    ):  # Metadata of another form says nothing.
        return [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    return []


@contextmanager
def refusing_damage(format: str) -> Iterator[None]:
    try:
        yield
    except (
        pa.ArrowException,
        OSError,
        EOFError,
        struct.error,
        OverflowError,
        MemoryError,
        UnicodeError,
    ) as error:
        raise InvalidInput(f"the table is not {format}, or is cut off or damaged: {error}"[:400]) from None


def validated(column: pa.Array) -> pa.Array:
    column.validate(full=True)
    return column


def block_rows(layout: Layout) -> int:
    return max(1, _BLOCK_CELLS // layout.cells_per_row)


def batch_blocks(
    batches: Iterable[Cells], layout: Layout, omitted: Omitted, first_row: int, most_bytes: int | None
) -> Iterator[Block]:
    """Blocks of bounded size, from batches of the layout's used columns."""
    step = block_rows(layout)
    done = 0
    text = 0
    for cells in batches:
        count = len(cells[layout.used[0]])
        if most_bytes is not None:
            check_table_size(done + count, max(len(layout.coordinates), sum(layout.lengths.values())))
            text += sum(map(text_bytes, cells.values()))  # Views and shared prefixes are smaller as sent.
            check_unpacked([text], most_bytes)
        for column in cells.values():
            validated(column)
        for start in range(0, count, step):
            part = {position: column.slice(start, step) for position, column in cells.items()}
            numbers = first_row + done + np.arange(start, min(start + step, count))
            yield make_block(part, numbers, layout, omitted)
        done += count


def _to_the_end(reader: Iterable[pa.RecordBatch], file: Any) -> Iterator[pa.RecordBatch]:
    yield from reader
    if file.read(1):
        raise InvalidInput(
            "the data goes on after the end of the Arrow stream", remedy="send each stream by itself"
        )
