"""Tables as batches. pyarrow is loaded only once a table arrives."""

from dataclasses import replace
from typing import Any

from corestream.settings import Settings
from corestream.tables.layout import Roles
from corestream.tables.rows import Rows, rows_of
from corestream.validation import checked_ids, checked_weights

__all__ = ["Rows", "is_table", "table_rows"]


def is_table(data: object) -> bool:
    """Whether this is a pandas or Polars data frame, or an Arrow table or record batch."""
    kind = type(data)
    return hasattr(kind, "columns") and (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "iloc"))


def table_rows(
    table: Any, settings: Settings, weights: Any = None, ids: Any = None, sets: str | None = None
) -> Rows:
    """The table's items. `weights` and `ids` are names of its columns, or have one value per item."""
    from corestream.tables.arrow import frame_block

    weight_column, id_column = (each if isinstance(each, str) else None for each in (weights, ids))
    block, layout = frame_block(table, settings, Roles(None, weight_column, id_column, sets))
    rows = rows_of(block, layout)
    if weights is not None and weight_column is None:
        rows = replace(rows, weights=checked_weights(weights, len(rows)))
    if ids is not None and id_column is None:
        rows = replace(rows, ids=checked_ids(ids, len(rows)))
    return rows
