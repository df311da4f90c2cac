"""The reader of each format of table."""

from typing import Any

from corestream.io.arrow.readers import ArrowTable, ParquetTable
from corestream.io.csv.reader import CsvTable
from corestream.io.json.lines import NdjsonTable, whole_lines
from corestream.io.json.records import record_lines
from corestream.io.options import TableOptions
from corestream.io.tables.table import Table

TABLES = ("csv", "ndjson", "arrow", "parquet")


def table_of(
    file: Any, format: str, start: bytes, options: TableOptions, most_bytes: int | None = None
) -> Table:
    """`start` is the file's first bytes. With `most_bytes`, Arrow and Parquet must come as a buffer."""
    if format == "csv":
        return Table(CsvTable(file, options), options)
    if format in ("ndjson", "records"):
        return Table(
            NdjsonTable((whole_lines if format == "ndjson" else record_lines)(file), options), options
        )
    return Table((ArrowTable if format == "arrow" else ParquetTable)(file, start, most_bytes), options)
