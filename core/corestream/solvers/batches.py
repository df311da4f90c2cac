"""Lloyd's steps on fresh batches of the items, for many centres or columns.

An item pulls its centre toward itself, and in many dimensions that holds it in its cell, so steps on one
sample soon stall. A fresh batch has no such hold. Each centre is the running mean of its last few batches,
and one that adds little is moved to split a costly cell.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.geometry.flats import Flats, Geometry, Nearest, Sites, sites_at
from corestream.geometry.lloyd import center_moves
from corestream.geometry.losses import Loss
from corestream.numerics.threads import together
from corestream.work import Work, report

_STEPS = 24
# No centre is relocated in this many last steps.
_SETTLING_STEPS = 3
# A batch has 16 items per centre and at least _BATCH, or fewer so that the items fill _LEAST_BATCHES.
_BATCH = 2048
_BATCH_PER_CENTER = 16
_LEAST_BATCHES = 12
# A running mean remembers about this many items, and at least two batches.
_MEMORY_PER_CENTER = 32
# With fewer items per centre than this, batches would only add noise.
_LEAST_PER_CENTER = 8
# A centre adds little if its weight × its squared distance to the next is below _WEAK × the median of that.
_WEAK = 0.3
# A squared distance is far from this many times the median item's. A far centre is never weak.
_FAR = 3
# A cell is split by two centres, at this share of the way toward and away from one of its items.
_SPLIT = 0.02
# A cell is worth splitting by its cost above this share of the median item's, which no split would save.
_UNAVOIDABLE = 0.9
# Weak centres are looked for after this many steps, and one more for each _CHECKED_CENTERS centres.
_STEPS_PER_CHECK = 3
_CHECKED_CENTERS = 1024
_GAP_ROWS = 512
# The `distance` loss is rounded off within this share of the median distance.
_CORNER = 0.1


@dataclass(frozen=True, eq=False)
class _Pull:
    """What some items of a batch would do to the centres."""

    items: tuple[Ints, Ints, Ints, Floats]
    """Their rows, and the fields of their `Nearest`."""
    mass: Floats
    """(k,) their weight in each cell, times the loss's influence."""
    moves: Floats
    """(k, d) that mass × the move to the cell's best centre."""


def step_on_batches(
    flats: Flats,
    weights: Floats,
    sensitivity: Floats,
    sites: Sites,
    loss: Loss,
    work: Work,
    rng: np.random.Generator,
) -> Sites:
    """The centres after some steps, on batches that are drawn by `sensitivity`."""
    n = len(flats)
    k = len(sites)
    if k == 1 or n < _LEAST_PER_CENTER * k:
        return sites
    size = min(max(_BATCH, _BATCH_PER_CENTER * k), max(n // _LEAST_BATCHES, min(_BATCH, n // 2)))
    decay = max(1 - size / min(_MEMORY_PER_CENTER * k, n), 0.5)
    weights = weights / sensitivity
    mass = np.zeros(k)
    seen = list[tuple[Ints, Ints, Ints, Floats]]()
    for step, rows in enumerate(_batches(sensitivity, size, rng)):
        if work.spent > work.limit * 2 / 3:  # A third is left for the steps on all the items.
            break
        report("steps on batches", step, _STEPS)
        work.spend(size * flats.geometry.distance_work(k + 8))
        first, second = together(
            [partial(_pull, flats, weights, half, sites, loss) for half in np.array_split(rows, 2)]
        )
        mass = decay * mass + first.mass + second.mass
        points = first.moves + second.moves
        points /= np.where(mass > 0, mass, 1)[:, None]
        points += sites.points
        sites = Sites(points, sites.colors)
        seen += [first.items, second.items]
        if (step + 1) % (_STEPS_PER_CHECK + k // _CHECKED_CENTERS) == 0 and step < _STEPS - _SETTLING_STEPS:
            work.spend(k * Geometry(flats.geometry.dim).distance_work(k))
            rows, *columns = map(np.concatenate, zip(*seen, strict=True))
            nearest = Nearest(*columns)
            losses = loss(nearest.squared)
            excess = weights[rows] * (losses - _UNAVOIDABLE * np.median(losses))
            _relocate_weak(flats, rows, nearest, excess, points, mass)
            seen.clear()
    return sites


def serve_far_items(
    flats: Flats, weights: Floats, sites: Sites, nearest: Nearest, loss: Loss
) -> Sites | None:
    """The centres, with weak ones moved onto far items that every batch missed. None if there are none."""
    far = nearest.squared > _FAR * np.median(nearest.squared)
    if len(sites) == 1 or not far.any():
        return None
    points = sites.points.copy()
    mass = sums_by(nearest.labels, weights, len(sites))
    _relocate_weak(flats, np.arange(len(flats)), nearest, weights * loss(nearest.squared) * far, points, mass)
    return None if np.array_equal(points, sites.points) else Sites(points, sites.colors)


def _pull(flats: Flats, weights: Floats, rows: Ints, sites: Sites, loss: Loss) -> _Pull:
    batch = flats.take(rows)
    nearest = batch.nearest(sites)
    if loss.name == "distance":  # It has no scale of its own, and a corner at 0.
        loss = Loss("huber", max(_CORNER * float(np.sqrt(np.median(nearest.squared))), 1e-150))
    pull = weights[rows] * loss.influence(nearest.squared)
    mass = sums_by(nearest.labels, pull, len(sites))
    moves = center_moves(batch, pull, sites, nearest)
    moves *= mass[:, None]
    return _Pull((rows, nearest.labels, nearest.elements, nearest.squared), mass, moves)


def _batches(sensitivity: Floats, size: int, rng: np.random.Generator) -> Ints:
    """(_STEPS, size) rows. Each comes its expected number of times, rounded up or down."""
    edges = np.cumsum(sensitivity)
    places = (np.arange(_STEPS * size) + rng.random()) * (edges[-1] / (_STEPS * size))
    return rng.permutation(np.searchsorted(edges[:-1], places, "right")).reshape(_STEPS, size)


def _weak_centers(points: Floats, mass: Floats, typical: float) -> Ints:
    """Centres that serve little or lie next to another. None is the nearest of another one of them."""
    k, d = points.shape
    neighbours = np.empty(k, np.int64)
    gaps = np.empty(k)
    for start in range(0, k, _GAP_ROWS):
        part = slice(start, start + _GAP_ROWS)
        table = Geometry(d).flats(points).estimates(sites_at(points[part]))
        np.fill_diagonal(table[:, part], np.inf)
        neighbours[part] = table.argmin(1)
        gaps[part] = table.min(1)
    # A centre with few items has a long gap from its noise alone, so only a short one counts.
    worth = mass * np.minimum(gaps, np.median(gaps))
    weak = (worth < _WEAK * np.median(worth)) & (gaps < _FAR * typical)
    return np.flatnonzero(weak & ~(weak[neighbours] & (worth[neighbours] < worth)))


def _relocate_weak(
    flats: Flats, batch: Ints, nearest: Nearest, costs: Floats, points: Floats, mass: Floats
) -> None:
    """Gives each weak centre half of one of the costliest cells, or its costliest item if that is far.

    `nearest` and `costs` are of the items `batch`. It changes `points` and `mass`.
    """
    if flats.geometry.colored:  # A light centre may be the only one of its colour.
        return
    typical = float(np.median(nearest.squared))
    weak = _weak_centers(points, mass, typical)
    cell_costs = sums_by(nearest.labels, costs, len(points))
    cell_costs[weak] = 0
    cells = np.argsort(-cell_costs)[: min(len(weak), np.count_nonzero(cell_costs > 0))]
    weak = weak[: len(cells)]
    rows = np.array([np.where(nearest.labels == cell, costs, -np.inf).argmax() for cell in cells], np.int64)
    offsets = flats.take(batch[rows]).closest_points(nearest.elements[rows], points[cells]) - points[cells]
    far = nearest.squared[rows] > _FAR * typical
    points[weak] = points[cells] + np.where(far, 1, _SPLIT)[:, None] * offsets
    points[cells] -= np.where(far, 0, _SPLIT)[:, None] * offsets
    mass[weak] = mass[cells] = mass[cells] / 2
