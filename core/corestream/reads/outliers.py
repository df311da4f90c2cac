"""The retained items that cost a model most."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from corestream.arrays import Floats
from corestream.data.items import Items, joined
from corestream.data.node import Node
from corestream.errors import InvalidInput, shown
from corestream.limits import MAX_OUTLIERS
from corestream.numerics.blas import serial_blas
from corestream.queries.predictor import scores_of
from corestream.reads.snapshot import coreset_of
from corestream.reads.view import View
from corestream.results import Coreset


def checked_top(top: object) -> int:
    if not isinstance(top, Integral) or isinstance(top, bool) or not 1 <= int(top) <= MAX_OUTLIERS:
        raise InvalidInput(f"top is {shown(top)}; it must be an integer from 1 to {MAX_OUTLIERS}")
    return int(top)


@serial_blas()
def find_outliers(view: View, query: object, top: object) -> Coreset:
    """Searches every sample, cover and raw item as it is stored, since a roll-up would drop some."""
    top = checked_top(top)
    outline = view.without_items()
    costs_of = view.saved.query(query).bounded_cost_function(outline, view.stored_items, "a shorter range")
    worst = outline.unreduced
    scores = np.empty(0)
    exact = True
    for part in view.stored_parts():
        exact &= not isinstance(part, Node) or part.exact
        for found in (part.items, part.cover.items) if isinstance(part, Node) else (part,):
            items = found.take(np.flatnonzero(view.where.matches(found))) if view.where else found
            new_scores = scores_of(costs_of(items).each)
            rows = np.flatnonzero(new_scores <= (scores[-1] if len(worst) == top else np.inf))
            if len(rows):
                worst, scores = _lowest(
                    joined([worst, items.take(rows)]), np.append(scores, new_scores[rows]), top
                )
    return replace(coreset_of(view.snapshot() if view.where else outline, worst, exact), scores=scores)


def _lowest(items: Items, scores: Floats, top: int) -> tuple[Items, Floats]:
    """Lowest first, and then by index. Of an item that is there twice, the first stands."""
    distinct = np.unique(items.indices, return_index=True)[1]
    rows = distinct[np.argsort(scores[distinct], kind="stable")[:top]]
    return items.take(rows), scores[rows]
