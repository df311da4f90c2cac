"""The kinds of item that a stream can hold."""

from collections.abc import Callable

from corestream.arrays import Reals
from corestream.errors import InvalidInput
from corestream.kinds.base import Kind
from corestream.kinds.incomplete import IncompletePoints
from corestream.kinds.points import Points
from corestream.kinds.sets import LineSets, PointSets
from corestream.numerics.lengths import unit_rows
from corestream.settings import Settings
from corestream.validation.checks import shown

__all__ = ["KINDS", "Kind", "as_stored", "holds_points", "kind_for", "require_points"]

KINDS: dict[str, Callable[[Settings], Kind]] = {
    "points": Points,
    "line_sets": LineSets,
    "point_sets": PointSets,
    "incomplete_points": IncompletePoints,
}


def kind_for(settings: Settings) -> Kind:
    if settings.kind not in KINDS:
        raise InvalidInput(f"kind is {shown(settings.kind)}; it must be one of {', '.join(KINDS)}")
    return KINDS[settings.kind](settings)


def as_stored(values: Reals, settings: Settings) -> Reals:
    """Checked values as the stream keeps them: as sent, or under the cosine metric with length 1."""
    return unit_rows(values) if settings.metric == "cosine" else values


def holds_points(settings: Settings) -> bool:
    return KINDS[settings.kind] is Points


def require_points(settings: Settings, model: str) -> None:
    """Refuses a `model`, such as "a Gaussian mixture", that has no meaning for sets or missing values."""
    if not holds_points(settings):
        raise InvalidInput(
            f"{model} needs a stream of points, and this one holds {settings.kind}; use kmeans or kcenter"
        )
