"""Coresets as tables: one row per item, or per element of a set."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from corestream.io import npy
from corestream.io.formats import MEDIA_TYPES
from corestream.io.json import structs
from corestream.io.npy import covered
from corestream.io.tables.layout import coordinate_names, folded
from corestream.results import Coreset
from corestream.settings import Settings

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NEGATIVE_INTEGER = re.compile("-[0-9]+")


def write_csv(coreset: Coreset, settings: Settings) -> bytes:
    table = _table(coreset, settings)
    if coreset.ids is not None and table.schema.types[-1] == pa.string():
        ids = pa.array([text and _inert(text) for text in table.columns[-1].to_pylist()], pa.string())
        table = table.set_column(table.num_columns - 1, table.column_names[-1], ids)
    header, sink = io.StringIO(), pa.BufferOutputStream()
    csv.writer(header).writerow(map(_inert, table.column_names))
    sink.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    arrow_csv.write_csv(table, sink, arrow_csv.WriteOptions(include_header=False))
    return bytes(sink.getvalue())


def write_arrow(coreset: Coreset, settings: Settings) -> bytes:
    table, sink = _table(coreset, settings), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def write_parquet(coreset: Coreset, settings: Settings) -> bytes:
    sink = pa.BufferOutputStream()
    parquet.write_table(_table(coreset, settings), sink, use_dictionary=False)
    return bytes(sink.getvalue())


def _inert(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_INTEGER.fullmatch(text) else text


def _table(coreset: Coreset, settings: Settings) -> pa.Table:
    names, size = list(coordinate_names(settings)), settings.set_size or 1
    cells = coreset.values.reshape(len(coreset) * size, len(names))
    rows = np.flatnonzero(~np.isnan(cells[:, 0])) if settings.set_size else np.arange(len(cells))
    items = rows // size
    columns = [pa.array(column, mask=np.isnan(column)) for column in cells[rows].T]
    extras = {"weight": pa.array(coreset.weights), "index": pa.array(coreset.indices)}
    if coreset.ids is not None:
        extras["id"] = _ids(coreset.ids)
    for name, column in extras.items():
        while name in map(folded, names):
            name = f"coreset_{name}"
        names.append(name)
        columns.append(column.take(items))
    totals = {"version": coreset.version, "count": coreset.count, "total_weight": coreset.total_weight}
    metadata = {name: str(value).lower() for name, value in (totals | {"exact": coreset.exact}).items()}
    return pa.table(columns, names=names, metadata=metadata | covered(coreset))


def _ids(ids: list[str | int | None]) -> pa.Array:
    """Integers if all fit one integer type, or else text."""
    given = [each for each in ids if each is not None]
    numbers = [each for each in given if isinstance(each, int)]
    if numbers and len(numbers) == len(given) and (max(numbers) < 2**63 or min(numbers) >= 0):
        return pa.array(ids, pa.int64() if max(numbers) < 2**63 else pa.uint64())
    return pa.array([None if each is None else str(each) for each in ids], pa.string())


@dataclass(frozen=True)
class Output:
    media_type: str
    write: Callable[[Coreset, Settings], bytes]


OUTPUTS = {
    name: Output(MEDIA_TYPES[name], write)
    for name, write in (
        ("json", structs.write_coreset),
        ("npz", npy.write_coreset),
        ("csv", write_csv),
        ("arrow", write_arrow),
        ("parquet", write_parquet),
    )
}
"""By name. The first is the default."""
