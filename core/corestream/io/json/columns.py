"""JSON objects as Arrow columns, for writing them out again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from corestream.io.json.line_parsers import Row
from corestream.io.tables.records import Records


def object_records(numbered: Sequence[tuple[int, Row]]) -> Records:
    """A column for each field at the top of the objects."""
    names = list(dict.fromkeys(name for _, row in numbered for name in row))
    columns = [[row.get(name) for _, row in numbered] for name in names]
    return Records(np.array([number for number, _ in numbered], np.int64), names, columns, _typed_values)


def _typed_values(values: list[Any], type: pa.DataType | None) -> pa.Array:
    """A `Convert`. Values that have no common type stay JSON text."""
    if type != pa.string():
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            array = pa.array(values)
            if type is not None:
                return array if array.type == type else pa.array(values, type)
            if "struct<>" not in str(array.type):  # Parquet cannot hold an object without fields.
                return array
    return pa.array(map(_as_text, values), pa.string(), size=len(values))


def _as_text(value: object) -> bytes | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=lambda _: None)
    return text.encode(errors="replace")
