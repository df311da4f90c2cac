"""Places that are worth trying as a centre. For points these are the items; sets have to cross first."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.flats import Flats, Sites, sites_at
from corestream.numerics.compiled import kernel
from corestream.numerics.sampling import drawn

# An item is compared with this many others, and with this many elements of each.
_PARTNERS = 4
_ELEMENTS = 8
# Lines whose squared sine is below this are parallel, and come closest at the first one's given point.
_PARALLEL = 1e-10


def candidates(flats: Flats, mass: Floats, count: int, rng: np.random.Generator) -> Sites:
    """`count` points, each on an item that is drawn by `mass`, where it comes closest to a few others.

    `mass` is (n,), or (q, n) for q runs of `count` points.
    """
    geometry = flats.geometry
    partners = _PARTNERS if geometry.lines or geometry.holes or geometry.set_size > 1 else 0
    items = drawn(mass, count * (1 + partners), rng).reshape(-1, 1 + partners)
    if geometry.holes:
        points = _completions(flats.rows, items)
        return sites_at(np.where(np.isnan(points), flats.typical, points))
    starts = (rng.random(len(items)) * flats.lengths[items[:, 0]]).astype(np.int64)
    if geometry.colored:
        return Sites(flats.rows[items[:, 0], starts, 0], starts)
    return sites_at(_crossings(flats.rows, flats.lengths, items, starts))


@kernel
def _crossings(rows: Floats, lengths: Ints, items: Ints, starts: Ints) -> Floats:
    r, d = rows.shape[2:]
    points = np.empty((len(items), d))
    for t in range(len(items)):
        a, least, best, best_step = items[t, 0], np.inf, starts[t], 0.0
        for turn in range(min(lengths[a], _ELEMENTS)):
            e = (starts[t] + turn) % lengths[a]
            for b in items[t, 1:]:
                for other_turn in range(0 if b == a else min(lengths[b], _ELEMENTS)):
                    f = (starts[t] + other_turn) % lengths[b]
                    cosine = along = other_along = gap = 0.0
                    for c in range(d * (r - 1)):
                        offset = rows[b, f, 0, c] - rows[a, e, 0, c]
                        cosine += rows[a, e, 1, c] * rows[b, f, 1, c]
                        along += offset * rows[a, e, 1, c]
                        other_along += offset * rows[b, f, 1, c]
                    crossing = 1 - cosine**2 > _PARALLEL
                    step = (along - cosine * other_along) / (1 - cosine**2) if crossing else 0.0
                    other_step = cosine * step - other_along
                    for c in range(d):
                        offset = rows[b, f, 0, c] - rows[a, e, 0, c]
                        gap += (offset + other_step * rows[b, f, -1, c] - step * rows[a, e, -1, c]) ** 2
                    if gap < least:
                        least, best, best_step = gap, e, step
        for c in range(d):
            points[t, c] = rows[a, best, 0, c] + best_step * rows[a, best, -1, c]
    return points


@kernel
def _completions(rows: Floats, items: Ints) -> Floats:
    """Each first item, with every missing value from the nearest of the others that knows it."""
    d = rows.shape[3]
    points, least = np.full((len(items), d), np.nan), np.empty(d)
    for t in range(len(items)):
        least[:] = np.inf
        for turn, b in enumerate(items[t]):
            gap = 0.0
            for c in range(d if turn else 0):
                offset = rows[b, 0, 0, c] - rows[items[t, 0], 0, 0, c]
                gap += offset**2 if offset == offset else 0.0
            for c in range(d):
                if gap < least[c] and not np.isnan(rows[b, 0, 0, c]):
                    least[c], points[t, c] = gap, rows[b, 0, 0, c]
    return points
