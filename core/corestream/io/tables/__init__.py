"""Tables as batches. pyarrow is loaded only once a table arrives."""

from dataclasses import replace
from typing import Any

from corestream.io.tables.layout import Roles, folded
from corestream.io.tables.rows import Rows, rows_of
from corestream.settings import Settings
from corestream.validation.checks import checked_ids, checked_weights
from corestream.validation.times import checked_times

__all__ = ["Rows", "is_table", "table_rows"]


def is_table(data: object) -> bool:
    """Whether this is a pandas or Polars data frame, or an Arrow table or record batch."""
    kind = type(data)
    return hasattr(kind, "columns") and (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "iloc"))


def table_rows(
    table: Any,
    settings: Settings,
    weights: Any = None,
    ids: Any = None,
    sets: str | None = None,
    time: Any = None,
) -> Rows:
    """The table's items. `weights`, `ids` and `time` are names of its columns, or values as for an array."""
    from corestream.io.arrow.cells import frame_block

    weight_column, id_column = (each if isinstance(each, str) else None for each in (weights, ids))
    time_column = time if isinstance(time, str) and _has_column(table, time) else None
    rows = rows_of(*frame_block(table, settings, Roles(None, weight_column, id_column, sets, time_column)))
    if weights is not None and weight_column is None:
        rows = replace(rows, weights=checked_weights(weights, len(rows)))
    if ids is not None and id_column is None:
        rows = replace(rows, ids=checked_ids(ids, len(rows)))
    if time is not None and time_column is None:
        rows = replace(rows, times=checked_times(time, len(rows)))
    return rows


def _has_column(table: Any, text: str) -> bool:
    """Text that cannot be a time counts as a name, so that a misspelt one gets the message for names."""
    names = table.schema.names if hasattr(type(table), "column_names") else table.columns
    return not text.strip()[:1].isdigit() or folded(text) in (folded(str(name)) for name in names)
