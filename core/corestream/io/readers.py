"""The reader of each format of table. Importing this loads pyarrow."""

from typing import Any

from corestream.io.arrow.parquet import ParquetReader
from corestream.io.arrow.streams import read_ipc
from corestream.io.csv.reader import CsvReader
from corestream.io.json.line_parsers import whole_lines
from corestream.io.json.lines import JsonLinesReader
from corestream.io.options import TableOptions
from corestream.io.tables.reader import TableReader


def table_reader(
    file: Any, format: str, start: bytes, options: TableOptions, most_bytes: int | None = None
) -> TableReader:
    """`start` is the file's first bytes. With `most_bytes`, Arrow and Parquet must come as a buffer."""
    if format == "csv":
        return CsvReader(file, options)
    if format == "ndjson":
        return JsonLinesReader(whole_lines(file))
    return read_ipc(file, start, most_bytes) if format == "arrow" else ParquetReader(file, most_bytes)
