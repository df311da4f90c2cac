"""Tables as Arrow and as Parquet."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from corestream import InvalidInput
from corestream.tables.arrow import block_of, column_names, is_numeric
from corestream.tables.layout import Layout
from corestream.tables.rows import Block
from corestream.validation import shown
from corestream_service.formats.arrow_sizes import FILE_MAGIC, unpacked_sizes
from corestream_service.formats.limits import check_table_size, check_unpacked
from corestream_service.formats.source import BLOCK_BYTES, Columns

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


def _blocks(batches: Iterable[pa.RecordBatch], layout: Layout, bounded: bool) -> Iterator[Block]:
    """From batches of the layout's used columns."""
    done, step = 0, _block_rows(layout)
    for batch in batches:
        if bounded:
            check_table_size(done + batch.num_rows, layout)
        batch.validate(full=True)
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step)
            cells = dict(zip(layout.used, part.columns, strict=True))
            yield block_of(cells, done + start + 1 + np.arange(part.num_rows), layout)
        done += batch.num_rows


class ArrowTable:
    """In the stream or the file format. With `most_bytes`, `file` is a buffer that may unpack to no more."""

    skipped = 0
    late_columns: Sequence[str] = ()

    def __init__(self, file: Any, start: bytes, most_bytes: int | None = None) -> None:
        self._bounded = most_bytes is not None
        with _refusing_damage("Arrow"):
            if most_bytes is not None:
                check_unpacked(unpacked_sizes(file), most_bytes)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            if start.startswith(FILE_MAGIC):
                reader = pa.ipc.open_file(file, options=options)
                self._batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                self._batches = reader = pa.ipc.open_stream(file, options=options)
            self._columns = _columns(reader.schema)

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout) -> Iterator[Block]:
        with _refusing_damage("Arrow"):
            yield from _blocks((batch.select(layout.used) for batch in self._batches), layout, self._bounded)


class ParquetTable:
    """Only the columns that are used are unpacked, and `most_bytes` bounds those."""

    skipped = 0
    late_columns: Sequence[str] = ()

    def __init__(self, file: Any, start: bytes, most_bytes: int | None = None) -> None:
        self._file, self._most_bytes = file, most_bytes
        with _refusing_damage("Parquet"):
            reader = parquet.ParquetFile(file)
            self._metadata, self._schema = reader.metadata, reader.schema_arrow
            self._columns = _columns(self._schema)

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout) -> Iterator[Block]:
        for at in layout.used:  # Their sizes are not known until they are read.
            kind, keyed = self._schema.field(at).type, at in (layout.id, layout.set, layout.time)
            if kind.num_fields or pa.types.is_fixed_size_binary(kind):
                needs = "single values" if keyed else "numbers"
                raise InvalidInput(
                    f"column {shown(layout.names[at])} has the type {kind}; it must hold {needs}"
                )
        names = [self._schema.names[at] for at in layout.used]
        with _refusing_damage("Parquet"):
            if self._most_bytes is not None:
                self._check_sizes(set(names), layout, self._most_bytes)
            # As dictionaries, texts that repeat take their room once.
            reader = parquet.ParquetFile(
                self._file,
                metadata=self._metadata,
                read_dictionary=names if self._most_bytes else None,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            batches = reader.iter_batches(_block_rows(layout), columns=names, use_threads=False)
            yield from _blocks((batch.select(names) for batch in batches), layout, bool(self._most_bytes))

    def _check_sizes(self, names: set[str], layout: Layout, most_bytes: int) -> None:
        groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
        check_table_size(sum(group.num_rows for group in groups), layout)
        chunks = (group.column(at) for group in groups for at in range(group.num_columns))
        check_unpacked(
            (each.total_uncompressed_size for each in chunks if each.path_in_schema in names), most_bytes
        )
