"""Coresets as tables: one row per item, or per element of a set."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from corestream.arrays import widened
from corestream.io.npy import time_range
from corestream.io.tables.layout import coordinate_names, folded, split_element
from corestream.results import Coreset
from corestream.settings import Settings

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NEGATIVE_INTEGER = re.compile("-[0-9]+")


def write_csv(coreset: Coreset, settings: Settings) -> bytes:
    # The digits of float64, since those that suffice for float32 would be read back as other numbers.
    table = coreset_table(replace(coreset, values=widened(coreset.values)), settings, lists=False)
    if coreset.ids is not None and table.schema.types[-1] == pa.string():
        ids = pa.array([text and _inert(text) for text in table.columns[-1].to_pylist()], pa.string())
        table = table.set_column(table.num_columns - 1, table.column_names[-1], ids)
    header = io.StringIO()
    csv.writer(header).writerow(map(_inert, table.column_names))
    sink = pa.BufferOutputStream()
    sink.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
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


def _inert(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_INTEGER.fullmatch(text) else text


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
    extras = {} if coreset.scores is None else {"score": pa.array(coreset.scores)}
    extras |= {"weight": pa.array(coreset.weights), "index": pa.array(coreset.indices)}
    if coreset.ids is not None:
        extras["id"] = _ids(coreset.ids)
    for name, column in extras.items():
        while name in map(folded, columns):
            name = f"coreset_{name}"
        columns[name] = column.take(rows // size)
    totals = {"version": coreset.version, "count": coreset.count, "total_weight": coreset.total_weight}
    metadata = {name: str(value).lower() for name, value in (totals | {"exact": coreset.exact}).items()}
    return pa.table(columns, metadata=metadata | time_range(coreset))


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


def _ids(ids: list[str | int | None]) -> pa.Array:
    """Integers if all fit one integer type, or else text."""
    given = [each for each in ids if each is not None]
    numbers = [each for each in given if isinstance(each, int)]
    if numbers and len(numbers) == len(given) and (max(numbers) < 2**63 or min(numbers) >= 0):
        return pa.array(ids, pa.int64() if max(numbers) < 2**63 else pa.uint64())
    return pa.array([None if each is None else str(each) for each in ids], pa.string())
