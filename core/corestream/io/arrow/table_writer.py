"""Writing a table of any length as CSV, Arrow or Parquet, a part at a time."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet

# How a cell begins that a spreadsheet would run as a formula, unless it is a negative number.
_FORMULA = r"^([\s\pZ]*[=+\-@＝＋－＠]|[\t\r\n])"
_NEGATIVE_NUMBER = r"^ *-[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)? *$"


@contextmanager
def table_writer(
    file: IO[bytes], schema: pa.Schema, format: str, as_file: bool = False
) -> Iterator[Callable[[pa.Table], object]]:
    """A function that appends rows. With `as_file`, Arrow has its file format and not its stream format."""
    if format == "csv":
        file.write(csv_header(schema.names))
        yield lambda table: file.write(_csv_rows(table))
    elif format == "arrow":
        if as_file:  # This format cannot replace a dictionary from one part to the next.
            fields = [
                each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each
                for each in schema
            ]
            schema = pa.schema(fields, schema.metadata)
        with (pa.ipc.new_file if as_file else pa.ipc.new_stream)(file, schema) as writer:
            yield lambda table: writer.write_table(table.cast(schema))
    else:
        texts = [
            field.name for field in schema if not (pa.types.is_floating(field.type) or field.type.num_fields)
        ]
        with parquet.ParquetWriter(file, schema, use_dictionary=texts) as writer:
            yield writer.write_table


def csv_header(names: list[str]) -> bytes:
    header = io.StringIO()
    csv.writer(header).writerow(inert(pa.array(names, pa.string())).to_pylist())
    return header.getvalue().removesuffix("\r\n").encode() + b"\n"


def _csv_rows(table: pa.Table) -> pa.Buffer:
    cells = pa.table(list(map(_csv_cells, table.columns)), table.column_names)

    def written(quoting: str) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(cells, sink, arrow_csv.WriteOptions(include_header=False, quoting_style=quoting))
        return sink.getvalue()

    try:
        return written("none")
    except pa.ArrowInvalid:  # Some cell needs quotes. pyarrow can only give them to all text.
        return written("needed")


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers and times stay as they are. Lists, structs and bytes become JSON."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    type = column.type
    if pa.types.is_primitive(type) or pa.types.is_decimal(type):
        return column
    if pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type):
        return inert(column.cast(pa.string()))
    texts = [None if each is None else _json_text(each) for each in column.to_pylist()]
    return inert(pa.array(texts, pa.string()))


def _json_text(value: object) -> str:
    plain = msgspec.to_builtins(value, enc_hook=str)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def inert(texts: pa.Array) -> pa.Array:
    """With an apostrophe in front of each that a spreadsheet would run as a formula."""
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(is_formula).as_py():
        return texts
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _NEGATIVE_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
