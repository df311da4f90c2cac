"""Tables as Arrow and as Parquet."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from corestream.errors import InvalidInput
from corestream.io.arrow.cells import block_of, column_names, is_numeric, text_bytes
from corestream.io.arrow.ipc_sizes import FILE_MAGIC, unpacked_sizes
from corestream.io.arrow.parquet_sizes import Page, longest_list, pages_of
from corestream.io.limits import check_table_size, check_unpacked
from corestream.io.tables.layout import Layout
from corestream.io.tables.rows import Block
from corestream.io.tables.source import BLOCK_BYTES, Columns
from corestream.validation.checks import shown

_BLOCK_NUMBERS = 2**19


@contextmanager
def _refusing_damage(format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, struct.error, OverflowError, UnicodeError) as error:
        raise InvalidInput(f"the table is not {format}, or is cut off or damaged: {error}"[:400]) from None


def _columns(schema: pa.Schema) -> Columns:
    return Columns(column_names(schema), lambda: list(map(is_numeric, schema.types)))


def _block_rows(layout: Layout) -> int:
    return max(1, _BLOCK_NUMBERS // len(layout.used))


def _blocks(batches: Iterable[pa.RecordBatch], layout: Layout, most_bytes: int | None) -> Iterator[Block]:
    """From batches of the layout's used columns."""
    done, text, step = 0, 0, _block_rows(layout)
    for batch in batches:
        if most_bytes is not None:
            check_table_size(done + batch.num_rows, layout)
            batch.validate()
            text += sum(map(text_bytes, batch.columns))  # Views and shared prefixes are smaller as sent.
            check_unpacked([text], most_bytes)
        batch.validate(full=True)
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step)
            cells = dict(zip(layout.used, part.columns, strict=True))
            yield block_of(cells, done + start + 1 + np.arange(part.num_rows), layout)
        done += batch.num_rows


def _to_the_end(reader: Iterable[pa.RecordBatch], file: Any) -> Iterator[pa.RecordBatch]:
    yield from reader
    if file.read(1):
        raise InvalidInput("the data goes on after the end of the Arrow stream; send each stream by itself")


class ArrowTable:
    """In the stream or the file format. With `most_bytes`, `file` is a buffer that may unpack to no more."""

    skipped = 0
    late_columns: Sequence[str] = ()

    def __init__(self, file: Any, start: bytes, most_bytes: int | None = None) -> None:
        self._most_bytes = most_bytes
        with _refusing_damage("Arrow"):
            if most_bytes is not None:
                check_unpacked(unpacked_sizes(file), most_bytes)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            if start.startswith(FILE_MAGIC):
                reader = pa.ipc.open_file(file, options=options)
                self._batches: Iterator[pa.RecordBatch] = map(
                    reader.get_batch, range(reader.num_record_batches)
                )
            else:
                file = pa.BufferReader(file) if most_bytes is not None else file
                reader = pa.ipc.open_stream(file, options=options)
                self._batches = _to_the_end(reader, file)
            self._columns = _columns(reader.schema)

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout) -> Iterator[Block]:
        with _refusing_damage("Arrow"):
            yield from _blocks(
                (batch.select(layout.used) for batch in self._batches), layout, self._most_bytes
            )


class ParquetTable:
    """Only the columns that are used are unpacked, and `most_bytes` bounds those."""

    skipped = 0
    late_columns: Sequence[str] = ()

    def __init__(self, file: Any, start: bytes, most_bytes: int | None = None) -> None:
        self._file, self._most_bytes = file, most_bytes
        with _refusing_damage("Parquet"):
            most = None if most_bytes is None else longest_list(file)
            reader = parquet.ParquetFile(file, thrift_container_size_limit=most)
            self._metadata, self._schema = reader.metadata, reader.schema_arrow
            self._columns = _columns(self._schema)

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout) -> Iterator[Block]:
        for at in layout.used:  # A column that will be refused is not worth unpacking.
            kind, keyed = self._schema.field(at).type, at in (layout.id, layout.set, layout.time)
            single = not (kind.num_fields or "binary" in str(kind))
            if not (is_numeric(kind) or kind == pa.null() or (keyed and single)):
                needs = "numbers or text" if keyed else "numbers"
                raise InvalidInput(
                    f"column {shown(layout.names[at])} has the type {kind}; it must hold {needs}"
                )
        names = [self._schema.names[at] for at in layout.used]
        with _refusing_damage("Parquet"):
            dictionaries, rows = self._checked(names, layout)
            reader = parquet.ParquetFile(
                self._file,
                metadata=self._metadata,
                read_dictionary=dictionaries,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            batches = reader.iter_batches(rows, columns=names, use_threads=False)
            yield from _blocks((batch.select(names) for batch in batches), layout, self._most_bytes)

    def _checked(self, names: list[str], layout: Layout) -> tuple[list[str], int]:
        """Checks the sizes. Returns the columns to keep as dictionaries, in which a long text that repeats
        takes its room once; and the rows to read at a time, few where a text could be long in each row."""
        if self._most_bytes is None:
            return [], _block_rows(layout)
        groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
        check_table_size(sum(group.num_rows for group in groups), layout)
        leaves, wanted = self._metadata.schema, set(names)
        paths = {at: path for at in range(len(leaves)) if (path := leaves.column(at).path) in wanted}
        pages: dict[str, list[Page]] = {path: [] for path in paths.values()}

        def sizes() -> Iterator[int]:
            for group, (at, path) in product(groups, paths.items()):
                for page in pages_of(self._file, group.column(at)):
                    pages[path].append(page)
                    yield page.size

        check_unpacked(sizes(), self._most_bytes)
        prefixed = {path for path, own in pages.items() if any(page.shares_prefixes for page in own)}
        listed = {path for path, own in pages.items() if any(page.is_dictionary for page in own)}
        longest_row = sum(max(page.size for page in pages[path]) for path in prefixed)
        rows = min(_block_rows(layout), self._most_bytes // longest_row) if prefixed else _block_rows(layout)
        return sorted(listed - prefixed), rows
