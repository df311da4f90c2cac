"""Coresets as tables: one row per item, or per element of a set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from corestream.arrays import widened
from corestream.data.tags import TagValue, text_of
from corestream.io.arrow.table_writer import csv_header, inert
from corestream.io.npy import time_range
from corestream.io.tables.layout import coordinate_names, folded, split_element
from corestream.results import Coreset
from corestream.settings import Settings

_NULLABLE_TYPES = {pa.int64(): "Int64", pa.uint64(): "UInt64", pa.bool_(): "boolean"}


def write_csv(coreset: Coreset, settings: Settings) -> bytes:
    # The digits of float64, since those that suffice for float32 would be read back as other numbers.
    table = coreset_table(replace(coreset, values=widened(coreset.values)), settings, lists=False)
    for position, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if field.type == pa.string():
            table = table.set_column(position, field, inert(column))
    sink = pa.BufferOutputStream()
    sink.write(csv_header(table.column_names))
    arrow_csv.write_csv(table, sink, arrow_csv.WriteOptions(include_header=False))
    return bytes(sink.getvalue())


def write_arrow(coreset: Coreset, settings: Settings, as_file: bool = False) -> bytes:
    """In Arrow's stream format, or in its file format, which is also known as Feather."""
    table = coreset_table(coreset, settings)
    sink = pa.BufferOutputStream()
    with (pa.ipc.new_file if as_file else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def write_parquet(coreset: Coreset, settings: Settings) -> bytes:
    sink = pa.BufferOutputStream()
    parquet.write_table(coreset_table(coreset, settings), sink, use_dictionary=False)
    return bytes(sink.getvalue())


def coreset_table(coreset: Coreset, settings: Settings, lists: bool = True) -> pa.Table:
    """With `lists`, the coordinates v[0], v[1], … become one list column v."""
    names = coordinate_names(settings)
    size = settings.set_size or 1
    cells = coreset.values.reshape(len(coreset) * size, len(names))
    rows = np.flatnonzero(~np.isnan(cells[:, 0])) if settings.set_size else np.arange(len(cells))
    cells = cells[rows]
    columns = {}
    for name, part in _list_columns(names) if lists else zip(names, range(len(names)), strict=True):
        values = pa.array(cells[:, part].ravel(), from_pandas=True)  # NaN becomes null.
        if isinstance(part, slice):
            values = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * (part.stop - part.start), values)
        columns[name] = values
    for name, tag in (coreset.tags or {}).items():
        columns[name] = _labels(tag).take(rows // size)
    extras = {} if coreset.scores is None else {"score": pa.array(coreset.scores)}
    extras |= {"weight": pa.array(coreset.weights), "index": pa.array(coreset.indices)}
    if coreset.ids is not None:
        extras["id"] = _labels(coreset.ids)
    for name, column in extras.items():
        while name in map(folded, columns):
            name = f"coreset_{name}"
        columns[name] = column.take(rows // size)
    totals = {"version": coreset.version, "count": coreset.count, "total_weight": coreset.total_weight}
    metadata = {name: str(value).lower() for name, value in (totals | {"exact": coreset.exact}).items()}
    if coreset.estimates is not None:
        metadata["estimates"] = ",".join(coreset.estimates)
    return pa.table(columns, metadata=metadata | time_range(coreset))


def table_as_frame(table: pa.Table) -> Any:
    """Integers and booleans that have nulls keep their type, where pyarrow would make floats or objects."""
    frame = table.to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        if column.null_count and field.type in _NULLABLE_TYPES:
            frame[field.name] = column.to_pandas(integer_object_nulls=True).astype(
                _NULLABLE_TYPES[field.type]
            )
    return frame


def _list_columns(names: list[str]) -> Iterator[tuple[str, int | slice]]:
    """Each column's name and its place among the coordinates. A list has all of v[0], v[1], … in a row."""
    bases = [split_element(name)[0] for name in names]
    uses = Counter(map(folded, bases))
    start = 0
    while start < len(names):
        base = bases[start]
        end = start + uses[folded(base)]
        if names[start:end] == [f"{base}[{element}]" for element in range(end - start)]:
            yield base, slice(start, end)
            start = end
        else:
            yield names[start], start
            start += 1


def _labels(labels: Sequence[TagValue]) -> pa.Array:
    """Ids, or a tag. They are booleans or integers if all fit one such type, or else text."""
    given: list[Any] = [each for each in labels if each is not None]
    types = set(map(type, given))
    if types == {bool}:
        return pa.array(labels, pa.bool_())
    if types == {int} and (max(given) < 2**63 or min(given) >= 0):
        return pa.array(labels, pa.int64() if max(given) < 2**63 else pa.uint64())
    return pa.array([text_of(each) if isinstance(each, int) else each for each in labels], pa.string())
