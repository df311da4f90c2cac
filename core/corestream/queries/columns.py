"""A stream as a model sees it: in the model's columns, which are matched by name, and in its units."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from corestream.arrays import Floats
from corestream.data.items import Items
from corestream.data.statistics import Statistics
from corestream.errors import InvalidInput, shown
from corestream.io.tables.layout import folded, listed, split_element
from corestream.limits import MAX_MAGNITUDE
from corestream.methods.scheme import Scheme, scheme_for
from corestream.settings import Settings
from corestream.trees.retained import Retained


@dataclass(frozen=True, eq=False)
class ColumnMatch:
    """Where a model's columns stand among a stream's."""

    positions: list[int]
    settings: Settings
    """The stream's, as if it had only these columns, in the model's order."""
    scales: Floats | None = None
    """The length that counts as 1 in each of these columns."""

    @cached_property
    def factors(self) -> Floats:
        """They take the columns from their own units to the model's."""
        return np.ones(len(self.positions)) if self.scales is None else 1 / self.scales

    @cached_property
    def scheme(self) -> Scheme:
        """For the items that `select` gives."""
        factor_of = dict(zip(self.settings.labels, self.factors, strict=True))
        levels = {
            label: (np.array(allowed) * factor_of[label]).tolist()
            for label, allowed in (self.settings.levels or {}).items()
        }
        return scheme_for(self.settings.model_copy(update={"levels": levels or None}))

    def select(self, items: Items) -> Items:
        values = items.values.take(self.positions, -1)
        return replace(items, values=values if self.scales is None else values * self.factors)

    def select_statistics(self, exact: Statistics) -> Statistics:
        positions = self.positions
        factors = self.factors
        if exact.covariance is None:
            spread = exact.spread[positions] * factors * factors
        else:
            spread = exact.spread[np.ix_(positions, positions)] * factors * factors[:, None]
        lengths = {
            name: getattr(exact, name)[positions] * factors for name in ("origin", "offset", "low", "high")
        }
        known = None if exact.known is None else exact.known[positions]
        return replace(exact, **lengths, spread=spread, known=known)


@dataclass(frozen=True, eq=False)
class Selected(Retained):
    """The retained items in a model's columns and units, for a solver.

    The nodes' own statistics and the radii of their covers are still the stream's, so it answers no query.
    """

    source: Retained = field(kw_only=True)
    match: ColumnMatch = field(kw_only=True)
    selected: Items = field(kw_only=True)

    @classmethod
    def of(cls, source: Retained, items: Items, match: ColumnMatch) -> "Selected":
        """`items` are `source.items()`."""
        selected = match.select(items)
        ends = accumulate(map(len, source.parts), initial=0)
        *samples, unreduced = (selected.take(slice(start, end)) for start, end in pairwise(ends))
        nodes = tuple(
            replace(node, items=sample, cover=replace(node.cover, items=match.select(node.cover.items)))
            for node, sample in zip(source.nodes, samples, strict=True)
        )
        return cls(match.scheme, source.head, nodes, unreduced, source=source, match=match, selected=selected)

    @property
    def exact(self) -> bool:
        return self.source.exact

    def items(self) -> Items:
        return self.selected

    @cached_property
    def statistics(self) -> Statistics | None:
        return self.source.statistics and self.match.select_statistics(self.source.statistics)


def positions_of(names: Sequence[str | int], settings: Settings, wanted_by: str) -> list[int]:
    """Where each name stands among the stream's columns. A list column's name stands for all its elements.

    A number is a position already. `wanted_by` ends the error's sentence, as in "the model needs".
    """
    elements = defaultdict(list)
    for position, label in enumerate(settings.labels):
        elements[folded(split_element(label)[0])].append(position)
    places: dict[str | int, list[int]] = {position: [position] for position in range(settings.dim)}
    places.update(elements)
    places.update((folded(label), [position]) for position, label in enumerate(settings.labels))
    keys = [name if isinstance(name, int) else folded(name) for name in names]
    if missing := [str(name) for name, key in zip(names, keys, strict=True) if key not in places]:
        present = (
            listed(settings.columns)
            if settings.columns
            else f"no names, only positions 0 to {settings.dim - 1}"
        )
        raise InvalidInput(f"the stream has no column {listed(missing)}, which {wanted_by}; it has {present}")
    positions = [position for key in keys for position in places[key]]
    if len(set(positions)) < len(positions):
        repeated = settings.labels[np.bincount(positions).argmax()]
        raise InvalidInput(f"{wanted_by} {shown(repeated)} more than once")
    return positions


def match_columns(
    columns: list[str] | None, settings: Settings, scales: Sequence[float] | None = None
) -> ColumnMatch | None:
    """None if the model takes the stream's items as they are.

    Columns go by position if either side has no names, unless the model's are some of the stream's positions.
    """
    positions = list(range(settings.dim))
    if columns is not None and columns != settings.columns:
        if settings.columns is not None or set(columns) < set(settings.labels):
            positions = positions_of(columns, settings, "the model needs")
        if len(positions) > len(columns) and settings.columns is not None:
            raise InvalidInput("a column of the model has the name of a whole list column of the stream")
    if scales is not None and len(scales) != len(positions):
        raise InvalidInput(f"the model has {len(scales)} columns; the stream has {settings.dim} columns")
    return match_at(positions, settings, None if scales is None else np.array(scales))


def match_at(positions: list[int], settings: Settings, scales: Floats | None = None) -> ColumnMatch | None:
    """The match with the columns at these positions, or None if it changes nothing."""
    if positions == list(range(settings.dim)):
        return None if scales is None else ColumnMatch(positions, settings, scales)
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
    labels = settings.labels
    names = [labels[position] for position in positions]
    levels = {name: allowed for name, allowed in (settings.levels or {}).items() if name in names}
    changes = {"dim": len(names), "columns": names, "levels": levels or None}
    return ColumnMatch(positions, settings.model_copy(update=changes), scales)


def standard_deviations(exact: Statistics) -> Floats:
    """Each column's, or 1 for a column with only one value, whose variance is nothing but rounding."""
    deviations = np.sqrt(exact.variance.clip(0))
    varies = (exact.low < exact.high) & (deviations > 0)
    return np.where(varies, deviations.clip(1 / MAX_MAGNITUDE, MAX_MAGNITUDE), 1.0)
