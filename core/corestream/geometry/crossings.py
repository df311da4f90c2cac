"""Candidate centres. For points they are the items. For other kinds they are where items come closest."""

import numpy as np

from corestream.arrays import Floats, Ints, widened
from corestream.geometry.flats import Flats, Sites, sites_at
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import kernel
from corestream.numerics.sampling import draw_rows

# An item is compared with this many others, and by at most this many elements of each.
_PARTNERS = 4
_MAX_ELEMENTS = 8
# Lines whose squared sine is below this count as parallel, and come closest at the first one's given point.
_PARALLEL = 1e-10


def candidate_centers(flats: Flats, mass: Floats, count: int, rng: np.random.Generator) -> Sites:
    """`count` points, each on an item that is drawn by `mass`, where it comes closest to a few others.

    `mass` is (n,), or (q, n) for q times `count` points.
    """
    geometry = flats.geometry
    partners = _PARTNERS if geometry.lines or geometry.incomplete or geometry.set_size > 1 else 0
    items = draw_rows(mass, count * (1 + partners), rng).reshape(-1, 1 + partners)
    if geometry.incomplete:
        points = _impute_from_partners(flats.rows, items)
        return sites_at(np.where(np.isnan(points), flats.fill_values, points))
    elements = (rng.random(len(items)) * flats.lengths[items[:, 0]]).astype(np.int64)
    if geometry.colored or not partners:
        return sites_at(widened(flats.rows[items[:, 0], elements, 0]), elements if geometry.colored else None)
    return sites_at(_closest_approaches(flats.rows, flats.lengths, items, elements))


@kernel
def _closest_approaches(rows: Floats, lengths: Ints, items: Ints, first_elements: Ints) -> Floats:
    """For each (a, *partners) in `items`: the point of a that comes closest to any partner b.

    Lines p + s·u and q + t·v come closest at s = (o·u - u·v × o·v) / (1 - (u·v)²) and t = s u·v - o·v, where
    o = q - p. For points, s and t are 0.
    """
    _, _, r, d = rows.shape
    points = empty((len(items), d))
    for draw in range(len(items)):
        a = items[draw, 0]
        least = np.inf
        best_element = first_elements[draw]
        best_s = 0.0
        for own in range(min(lengths[a], _MAX_ELEMENTS)):
            e = (first_elements[draw] + own) % lengths[a]
            for b in items[draw, 1:]:
                for other in range(0 if b == a else min(lengths[b], _MAX_ELEMENTS)):
                    f = (first_elements[draw] + other) % lengths[b]
                    cosine = along_a = along_b = squared = 0.0
                    for c in range(d * (r - 1)):
                        offset = rows[b, f, 0, c] - rows[a, e, 0, c]
                        cosine += rows[a, e, 1, c] * rows[b, f, 1, c]
                        along_a += offset * rows[a, e, 1, c]
                        along_b += offset * rows[b, f, 1, c]
                    s = (along_a - cosine * along_b) / (1 - cosine**2) if 1 - cosine**2 > _PARALLEL else 0.0
                    t = cosine * s - along_b
                    for c in range(d):
                        offset = rows[b, f, 0, c] - rows[a, e, 0, c]
                        squared += (offset + t * rows[b, f, -1, c] - s * rows[a, e, -1, c]) ** 2
                    if squared < least:
                        least = squared
                        best_element = e
                        best_s = s
        for c in range(d):
            points[draw, c] = rows[a, best_element, 0, c] + best_s * rows[a, best_element, -1, c]
    return points


@kernel
def _impute_from_partners(rows: Floats, items: Ints) -> Floats:
    """For each (a, *partners) in `items`: a, with each missing value from the nearest partner with one."""
    d = rows.shape[3]
    points = empty((len(items), d))
    least = empty(d)
    for draw in range(len(items)):
        a = items[draw, 0]
        for c in range(d):
            points[draw, c] = np.nan
            least[c] = np.inf
        for b in items[draw]:  # The first is a itself, at distance 0.
            squared = 0.0
            for c in range(d):
                offset = rows[b, 0, 0, c] - rows[a, 0, 0, c]
                squared += offset**2 if offset == offset else 0.0
            for c in range(d):
                if squared < least[c] and not np.isnan(rows[b, 0, 0, c]):
                    least[c] = squared
                    points[draw, c] = rows[b, 0, 0, c]
    return points
