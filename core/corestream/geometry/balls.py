"""Covers of points by balls, which bound every point's distance from any centres."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import largest_rows
from corestream.numerics.pilot_models import assign_centers, to_blocks
from corestream.numerics.seeding import fit_pilot_kmeans

# The k-means centres of the first balls are fitted on this many rows.
_SUBSAMPLE = 1024
# There are this many such centres, or more in few columns, where they are quick to measure.
_FEWEST_MEANS = 32
# Only this × the number of balls rows, those farthest from their centres, may get balls of their own.
_OUTLIERS_PER_BALL = 8
_CENTERING_STEPS = 11


def enclosing_balls(rows: Floats, radii: Floats, count: int) -> tuple[Ints, Floats, Floats]:
    """Up to `count` balls that together contain the ball (row, radius) of every row.

    Returns each row's ball (n,), the centres (m, d) and the radii (m,). Most rows go into a few balls about
    k-means centres. The other balls go, farthest first, to the rows that those serve worst, because that is
    where a k-center query has its maximum.
    """
    n, d = rows.shape
    labels, centers = _kmeans_balls(rows, min(max(_FEWEST_MEANS, 128 // d), count // 2))
    needed = _needed_radii(rows, radii, labels, centers)

    outliers = largest_rows(needed, _OUTLIERS_PER_BALL * count)
    small_enough = needed[outliers].min() if len(outliers) < n else 0.0
    columns = np.ascontiguousarray(rows[outliers].T)
    new_labels, new_count, radius = _farthest_first(
        columns, radii[outliers], needed[outliers], small_enough, count - len(centers)
    )
    # A row stays in its old ball if that serves it as well as the worst row is now served.
    moving = (new_labels >= 0) & (needed[outliers] > radius)
    outliers, new_labels = outliers[moving], new_labels[moving]
    labels[outliers] = len(centers) + new_labels
    centers = np.vstack([centers, _ball_centers(rows[outliers], radii[outliers], new_labels, new_count)])
    needed[outliers] = _needed_radii(rows[outliers], radii[outliers], labels[outliers], centers)

    farthest = argmax_by_label(labels, needed, len(centers))
    used = farthest >= 0
    return (np.cumsum(used) - 1)[labels], centers[used], needed[farthest[used]]


def outermost_rows(rows: Floats, labels: Ints, centers: Floats) -> Ints:
    """For each ball, its row that lies farthest from the median of all the centres."""
    n = len(rows)
    distances = _needed_radii(rows, np.zeros(n), np.zeros(n, np.int64), np.median(centers, 0)[None])
    return argmax_by_label(labels, distances, len(centers))


def _kmeans_balls(rows: Floats, count: int) -> tuple[Ints, Floats]:
    """Each row's label, and up to `count` centres. Rows are scaled to about 1 first, to suit float32."""
    rng = np.random.default_rng(0)
    subsample = rows[rng.integers(len(rows), size=_SUBSAMPLE)]
    origin = subsample[0].copy()
    unit = max(np.abs(subsample - origin).max(), 1e-150)
    centers, _ = fit_pilot_kmeans((subsample - origin) / unit, count, 2, rng)
    labels, _ = assign_centers(to_blocks(rows, origin, np.full(len(origin), 1 / unit)), centers)
    return labels[: len(rows)].astype(np.int64), origin + unit * centers


@vector_kernel
def _ball_centers(rows: Floats, radii: Floats, labels: Ints, count: int) -> Floats:
    """For each label, nearly the centre of the smallest ball about its rows' balls (Bădoiu and Clarkson).

    Step t moves each centre 1/t of the way to its farthest row. A label with no rows gets any centre.
    """
    centers = zeros((count, rows.shape[1]))
    for step in range(1, 1 + _CENTERING_STEPS if len(rows) else 1):
        farthest = argmax_by_label(labels, _needed_radii(rows, radii, labels, centers), count)
        for label in range(count):
            for c in range(rows.shape[1]):
                centers[label, c] += (rows[farthest[label], c] - centers[label, c]) / step
    return centers


@vector_kernel
def _needed_radii(rows: Floats, radii: Floats, labels: Ints, centers: Floats) -> Floats:
    """‖row - its centre‖ + its own radius: the radius at which that centre's ball contains the row's."""
    needed = empty(len(rows))
    for i in range(len(rows)):
        label = np.uint64(labels[i])
        squared = 0.0
        for c in range(rows.shape[1]):
            squared += (rows[i, c] - centers[label, c]) ** 2
        needed[i] = np.sqrt(squared) + radii[i]
    return needed


@vector_kernel
def argmax_by_label(labels: Ints, values: Floats, count: int) -> Ints:
    """For each label, the first row with its largest value, or -1 if it has no row."""
    rows = empty(count, np.int64)
    largest = empty(count)
    for label in range(count):
        rows[label] = largest[label] = -1
    for i in range(len(labels)):
        if values[i] > largest[labels[i]]:
            rows[labels[i]] = i
            largest[labels[i]] = values[i]
    return rows


@vector_kernel
def _farthest_first(
    columns: Floats, radii: Floats, needed: Floats, small_enough: float, count: int
) -> tuple[Ints, int, float]:
    """Gonzalez's algorithm: up to `count` times, puts a new ball on the row that needs the largest radius.

    Returns each row's new ball or -1, the number of new balls, and the largest radius that is still needed.
    """
    d, n = columns.shape
    squared = zeros(n)
    # Two buffers take turns, because an update in place compiles to masked stores, which are slow.
    labels, next_labels = empty(n, np.int64), empty(n, np.int64)
    needed, next_needed = needed.copy(), empty(n)
    for i in range(n):
        labels[i] = -1
    made = 0
    while True:
        pick = 0
        worst = needed[0]
        for i in range(n):
            if needed[i] > worst:
                pick = i
                worst = needed[i]
        if made == count or worst <= small_enough:
            return labels, made, worst
        for c in range(d):
            center = columns[c, pick]
            for i in range(n):
                squared[i] += (columns[c, i] - center) ** 2
        for i in range(n):
            new, old = np.sqrt(squared[i]) + radii[i], needed[i]
            old_label = labels[i]
            next_labels[i] = made if new < old else old_label
            next_needed[i] = min(new, old)
            squared[i] = 0.0
        labels, next_labels = next_labels, labels
        needed, next_needed = next_needed, needed
        labels[pick] = made
        needed[pick] = 0.0
        made += 1
