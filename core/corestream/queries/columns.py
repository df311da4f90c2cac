"""Matching a model's columns with a stream's, by name."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.data.items import Items
from corestream.errors import InvalidInput
from corestream.io.tables.layout import folded, listed
from corestream.settings import Settings


@dataclass(frozen=True, eq=False)
class ColumnMatch:
    """Where a model's columns stand among a stream's."""

    positions: list[int]
    settings: Settings
    """The stream's, as if it had only these columns, in the model's order."""

    def select(self, items: Items) -> Items:
        return replace(items, values=np.ascontiguousarray(items.values[..., self.positions]))


def match_columns(columns: list[str] | None, settings: Settings) -> ColumnMatch | None:
    """None if the columns go by position: they are the same, or either side has no names."""
    if columns is None or settings.columns is None or columns == settings.columns:
        return None
    places = {folded(name): position for position, name in enumerate(settings.columns)}
    if missing := [name for name in columns if folded(name) not in places]:
        raise InvalidInput(
            f"the stream has no column {listed(missing)}, which the model needs; "
            f"it has {listed(settings.columns)}"
        )
    positions = [places[folded(name)] for name in columns]
    if settings.kind == "line_sets" and len(positions) < settings.dim:
        raise InvalidInput(
            f"the model has {len(positions)} of the stream's {settings.dim} columns; it needs them all, "
            "because a line has no direction in only some"
        )
    if settings.metric == "cosine" and len(positions) < settings.dim:
        raise InvalidInput(
            f"the model has {len(positions)} of the stream's {settings.dim} columns; it needs them all, "
            "because the metric cosine scales whole rows"
        )
    names = [settings.columns[position] for position in positions]
    levels = {name: allowed for name, allowed in (settings.levels or {}).items() if name in names}
    changes = {"dim": len(names), "columns": names, "levels": levels or None}
    return ColumnMatch(positions, settings.model_copy(update=changes))
