"""Tables as Parquet."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from corestream.errors import InvalidInput
from corestream.io.arrow.cells import Cells, column_type, is_list, is_uuid, leaf_of, leaves, plain_type
from corestream.io.arrow.parquet_sizes import Page, column_chunks, longest_list, pages_of
from corestream.io.arrow.streams import batch_blocks, block_rows, index_columns, refusing_damage
from corestream.io.limits import check_numbers, check_table_size, check_unpacked
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import Columns, ColumnType
from corestream.io.tables.layout import Layout
from corestream.io.tables.reader import Omitted
from corestream.io.tables.records import Records, batch_records

_BUFFER_BYTES = 2**20
_PREVIEW_ROWS = 128
_RECORD_CELLS = 2**22


class ParquetReader:
    """Unpacks only the columns that are needed. With `most_bytes`, `file` is a buffer, and those columns
    may unpack to no more."""

    def __init__(self, file: Any, most_bytes: int | None = None) -> None:
        self._file = file
        self._most_bytes = most_bytes
        self._pages: dict[int, list[Page]] = defaultdict(list)
        """By column, for those that have been checked against `most_bytes`."""
        self._unpacked = 0
        self._list_values = 0
        with refusing_damage("Parquet"):
            most = None if most_bytes is None else longest_list(file)
            reader = parquet.ParquetFile(file, thrift_container_size_limit=most)
            self._metadata = reader.metadata
            self._chunks = [] if most_bytes is None else column_chunks(file)
            schema = reader.schema_arrow
            found = [leaf for field in schema for leaf in leaves(field.name, field.type)]
            self._types = [type for _, type in found]
            paths = [path for path, _ in found]
            self._columns = Columns(paths, cache(self._type_of), row_labels=index_columns(schema))

    def columns(self, expected: Sequence[str]) -> Columns:
        return self._columns

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        for position in layout.used:
            self._check_type(position, layout)
        with refusing_damage("Parquet"):
            if self._most_bytes is not None:
                groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
                rows = sum(group.num_rows for group in groups)
                check_table_size(rows, len(layout.coordinates))
            batches = self._batches(layout.used, block_rows(layout))
            yield from batch_blocks(batches, layout, omitted, 1, self._most_bytes)

    def records(self) -> Iterator[Records]:
        with refusing_damage("Parquet"):
            reader = parquet.ParquetFile(
                self._file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            widths = (self._columns.type_of(at).length or 1 for at in range(len(self._types)))
            rows = max(1, _RECORD_CELLS // sum(widths))
            yield from batch_records(reader.schema_arrow, reader.iter_batches(rows), 1)

    def _type_of(self, position: int) -> ColumnType:
        parts = (cells[position] for cells in self._batches([position], _PREVIEW_ROWS))
        with refusing_damage("Parquet"):
            return column_type(self._types[position], parts)

    def _check_type(self, position: int, layout: Layout) -> None:
        """Refuses a column before it is unpacked, since the size of most other types is not bounded."""
        type = self._types[position]
        needs = "lists of numbers" if position in layout.lengths else "numbers"
        inner = plain_type(type).value_type if position in layout.lengths and is_list(type) else type
        sound = not inner.num_fields and column_type(inner, ()).holds in ("numbers", "booleans", "nothing")
        if position in layout.keys:
            needs = (
                "text, integers or booleans, as it is a tag"
                if position in layout.tags.values()
                else "numbers or text"
            )
            sound = is_uuid(type) or not (plain_type(type).num_fields or "binary" in str(plain_type(type)))
        if not sound:
            raise InvalidInput(f"has the type {type}; it must hold {needs}", column=layout.label(position))

    def _batches(self, positions: list[int], rows: int) -> Iterator[Cells]:
        names = self._columns.names
        dictionaries = []
        if self._most_bytes is not None:
            self._check_sizes(positions, self._most_bytes)
            pages = {position: self._pages[position] for position in positions}
            # With shared prefixes, each row's text can be as long as its whole page.
            prefixed = {at for at, own in pages.items() if any(page.shares_prefixes for page in own)}
            longest_row = sum(max(page.size for page in pages[at]) for at in prefixed)
            rows = min(rows, self._most_bytes // max(longest_row, 1))
            # Read as a dictionary, a long text that repeats takes its memory once.
            encoded = {at for at, own in pages.items() if any(page.is_dictionary for page in own)}
            dictionaries = [names[at] for at in sorted(encoded - prefixed) if not is_list(self._types[at])]
        reader = parquet.ParquetFile(
            self._file,
            metadata=self._metadata,
            read_dictionary=dictionaries,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        paths = self._columns.paths
        for batch in reader.iter_batches(rows, columns=[names[at] for at in positions], use_threads=False):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise InvalidInput("two of the table's columns have the same name", remedy="rename one")
            yield {at: leaf_of(batch.column(paths[at][0]), paths[at]) for at in positions}

    def _check_sizes(self, positions: list[int], most_bytes: int) -> None:
        """Reads the columns' page headers, and adds their sizes to those of the columns read before."""
        wanted = {self._columns.names[at]: at for at in positions if at not in self._pages}
        schema = self._metadata.schema
        stored = []
        for index in range(len(schema)):
            steps = schema.column(index).path.split(".")  # pyarrow selects columns by any prefix of this.
            prefixes = (".".join(steps[:end]) for end in range(1, len(steps) + 1))
            stored += [(index, wanted[prefix]) for prefix in prefixes if prefix in wanted]
        for group, (index, position) in product(self._chunks, stored):
            if index >= len(group):
                raise pa.ArrowInvalid("a row group lacks a column")
            repeated = schema.column(index).max_repetition_level > 0
            for page in pages_of(self._file, group[index]):
                self._pages[position].append(page)
                self._unpacked += page.size
                self._list_values += page.values * repeated
                if self._unpacked > most_bytes:
                    break
            check_unpacked([self._unpacked], most_bytes)
            check_numbers(self._list_values)
