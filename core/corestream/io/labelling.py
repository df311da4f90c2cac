"""A file's rows with their predictions beside them, a part at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corestream.arrays import Ints
from corestream.io.arrow.writers import coreset_table
from corestream.io.predictions import PREDICTED_COLUMNS, predicted_columns
from corestream.io.rows import Rows
from corestream.io.tables.blocks import set_labels
from corestream.io.tables.layout import folded
from corestream.io.tables.records import Records
from corestream.io.tables.table import Table
from corestream.kinds import kind_for
from corestream.results import Coreset, Predictions
from corestream.settings import Settings

Predict = Callable[[Rows], Predictions]

_PREDICTED = pa.schema(zip(PREDICTED_COLUMNS, (pa.int64(), pa.float64(), pa.float64()), strict=True))


def labelled_schema(schema: pa.Schema) -> pa.Schema:
    """With three more columns. If the file has one of their names, such as `label`, all get a prefix."""
    taken = set(map(folded, schema.names))
    prefix = ""
    while any(prefix + name in taken for name in PREDICTED_COLUMNS):
        prefix += "predicted_"
    return pa.schema(
        [*schema, *(field.with_name(prefix + field.name) for field in _PREDICTED)], schema.metadata
    )


def labelled_table(
    items: Table, records: Iterator[Records], schema: pa.Schema, settings: Settings, predict: Predict
) -> Iterator[pa.Table]:
    """`items` and `records` are two readings of one file. A row that is no item gets no prediction.

    Each row of a set gets the set's. `schema` is that of the records. The first part has no rows.
    """
    chunks = _predicted_rows(items, settings, predict)
    labelled = labelled_schema(schema)
    yield labelled.empty_table()
    waiting = _PredictedRows(np.empty(0, np.int64), _PREDICTED.empty_table())
    # Chunks come in the order of their first rows, so all rows before this one have been predicted.
    settled: float = 0
    for part in records:
        if not len(part.numbers):
            continue
        while settled <= part.numbers[-1]:
            chunk = next(chunks, None)
            settled = np.inf if chunk is None else chunk.numbers[0]
            waiting = waiting if chunk is None else waiting.joined(chunk)
        predicted, waiting = waiting.split(part.numbers)
        table = part.table(schema)
        joined = pa.table([*table.columns, *predicted.columns], schema=labelled)
        yield joined if part.convert is None else _without_blank_rows(joined)
    for _ in chunks:  # The reader's last checks come at the end.
        pass


def labelled_arrays(rows: Rows, start: int, settings: Settings, predict: Predict, lists: bool) -> pa.Table:
    """Items from a file without columns, as a table in which they have the stream's.

    `start` is the position of the first in its file, which tells the rows of sets apart.
    """
    count = len(rows)
    items = Coreset(
        version=0,
        count=count,
        total_weight=0,
        exact=True,
        key=kind_for(settings).key,
        values=rows.values,
        weights=np.ones(count) if rows.weights is None else rows.weights,
        indices=np.arange(start, start + count),
        ids=None,
        tags={name: tag.tolist() for name, tag in rows.tags.items()},
    )
    table = coreset_table(items, settings, lists).replace_schema_metadata()
    weight, index = table.column_names[-2:]
    positions = table[index].to_numpy() - start
    table = table.drop_columns([weight] * (rows.weights is None) + [index] * (settings.set_size is None))
    if rows.ids is not None:  # As text, since a later part may have ids that are.
        ids = pa.array([None if each is None else str(each) for each in rows.ids.tolist()], pa.string())
        table = table.append_column("id", ids.take(positions))
    if rows.times is not None:
        times = pa.array((rows.times * 1e6).round().astype(np.int64), pa.timestamp("us", UTC))
        table = table.append_column("time", times.take(positions))
    predicted = [column.take(positions) for column in predicted_columns(predict(rows))]
    return pa.table([*table.columns, *predicted], schema=labelled_schema(table.schema))


@dataclass(frozen=True, eq=False)
class _PredictedRows:
    numbers: Ints
    """Rising."""
    table: pa.Table

    def joined(self, other: "_PredictedRows") -> "_PredictedRows":
        numbers = np.concatenate([self.numbers, other.numbers])
        order = np.argsort(numbers, kind="stable")
        return _PredictedRows(numbers[order], pa.concat_tables([self.table, other.table]).take(order))

    def split(self, numbers: Ints) -> tuple[pa.Table, "_PredictedRows"]:
        """The predictions of these rows, with nulls where there is none; and those of all later rows."""
        is_absent = ~np.isin(
            numbers, self.numbers[: (end := self.numbers.searchsorted(numbers[-1], "right"))]
        )
        found = self.table.take(pa.array(self.numbers.searchsorted(numbers), mask=is_absent))
        return found, replace(self, numbers=self.numbers[end:], table=self.table.slice(end))


def _predicted_rows(items: Table, settings: Settings, predict: Predict) -> Iterator[_PredictedRows]:
    for rows, block in items.chunks_with_blocks(settings):
        table = pa.table(predicted_columns(predict(rows)), schema=_PREDICTED)
        yield _PredictedRows(
            block.numbers, table if block.sets is None else table.take(set_labels(block.sets)[0])
        )


def _without_blank_rows(table: pa.Table) -> pa.Table:
    """A blank line is no item, so only a table in which some row has no label can have one."""
    if not table.columns[-len(PREDICTED_COLUMNS)].null_count:
        return table
    cells = (
        pc.not_equal(pc.utf8_trim_whitespace(each), "") if each.type == pa.string() else pc.is_valid(each)
        for each in table.columns
    )
    return table.filter(reduce(pc.or_kleene, cells))
