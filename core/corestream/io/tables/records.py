"""A table's rows with all their columns, for a command that writes them out again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from corestream.arrays import Ints

if TYPE_CHECKING:
    import pyarrow as pa

Convert = Callable[[Any, "pa.DataType | None"], "pa.Array"]
"""Gives a column's cells this type, or with None the narrowest one that holds them. Text holds any."""


@dataclass(frozen=True, eq=False)
class Records:
    """Some consecutive rows."""

    numbers: Ints
    """As in a Block."""
    names: Sequence[str]
    columns: Sequence[Any]
    convert: Convert | None = None
    """For a format without a schema. In the others, the columns are Arrow arrays of their final types."""
    metadata: dict[bytes, bytes] | None = None

    def table(self, schema: "pa.Schema") -> "pa.Table":
        """With the columns of the whole file, of which these rows may lack some."""
        import pyarrow as pa

        if self.convert is None:
            return pa.table(list(self.columns), schema=schema)
        found = dict(zip(self.names, self.columns, strict=True))
        arrays = [
            self.convert(found[field.name], field.type)
            if field.name in found
            else pa.nulls(len(self.numbers), field.type)
            for field in schema
        ]
        return pa.table(arrays, schema=schema)


def batch_records(
    schema: "pa.Schema", batches: "Iterable[pa.RecordBatch]", first_row: int
) -> Iterator[Records]:
    """The first part has no rows, and is there to tell the schema."""
    row = first_row
    for batch in chain([schema.empty_table()], batches):
        batch.validate(full=True)
        yield Records(row + np.arange(len(batch)), schema.names, batch.columns, metadata=schema.metadata)
        row += len(batch)


def schema_of(parts: Iterable[Records], as_text: bool = False) -> "pa.Schema":
    """Types that hold every cell. Where the format has no schema, that takes all the parts.

    With `as_text`, the cells of such a format stay text.
    """
    import pyarrow as pa

    types: dict[str, pa.DataType] = {}
    for part in parts:
        if part.convert is None:
            return pa.schema(
                [(name, column.type) for name, column in zip(part.names, part.columns, strict=True)],
                part.metadata,
            )
        for name, cells in zip(part.names, part.columns, strict=True):
            if (known := types.setdefault(name, pa.string() if as_text else pa.null())) != pa.string():
                types[name] = _common_type(known, part.convert(cells, None).type)
    return pa.schema({name: pa.string() if type == pa.null() else type for name, type in types.items()})


def _common_type(one: "pa.DataType", other: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return pa.string()
