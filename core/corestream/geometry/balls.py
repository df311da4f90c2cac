"""Covers of points by balls."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.seeding import rough_clusters
from corestream.numerics.sketches import blocks_of, nearest_seeds

_PROBES = 1024
# Only the rows that lie farthest out are searched for balls of their own: this many for each ball.
_STRAYS_PER_BALL = 8


def enclosing_balls(rows: Floats, radii: Floats, count: int) -> tuple[Ints, Floats, Floats]:
    """Up to `count` balls that contain the ball (row, radius) of every row.

    Returns each row's ball (n,), the centres (m, d) and the radii (m,). The bulk of the rows goes into a few
    balls about k-means centres. The rest of the balls go, farthest first, to the rows that those serve worst,
    because that is where a k-center query has its maximum.
    """
    n, d = rows.shape
    owners, centers = _bulk(rows, min(max(16, 128 // d), count // 2))
    reach = _reaches(rows, radii, owners, centers)
    strays = np.argpartition(reach, max(0, n - _STRAYS_PER_BALL * count))[-_STRAYS_PER_BALL * count :]
    floor = reach[strays].min() if len(strays) < n else 0.0
    moved, made = _farthest_first(
        np.ascontiguousarray(rows[strays].T), radii[strays], reach[strays], floor, count - len(centers)
    )
    strays, moved = strays[moved >= 0], moved[moved >= 0]
    owners[strays] = len(centers) + moved
    centers = np.vstack([centers, _middles(rows[strays], radii[strays], moved, made)])
    reach[strays] = _reaches(rows[strays], radii[strays], owners[strays], centers)
    widest = _largest_by(owners, reach, len(centers))
    used = widest >= 0
    return (np.cumsum(used) - 1)[owners], centers[used], reach[widest[used]]


def outermost(rows: Floats, owners: Ints, centers: Floats) -> Ints:
    """For each ball, its row that lies farthest from the middle of all the balls."""
    middle = np.median(centers, 0)[None]
    return _largest_by(
        owners, _reaches(rows, np.zeros(len(rows)), np.zeros(len(rows), np.int64), middle), len(centers)
    )


def _bulk(rows: Floats, count: int) -> tuple[Ints, Floats]:
    rng = np.random.default_rng(0)
    probes = rows[rng.integers(len(rows), size=_PROBES)]
    origin = probes[0].copy()
    unit = max(np.abs(probes - origin).max(), 1e-150)
    probes = (probes - origin) / unit
    seeds = rough_clusters(probes, count, 2, rng)[0]
    owners = nearest_seeds(blocks_of(rows, origin, np.full(len(origin), 1 / unit)), seeds)[0]
    return owners[: len(rows)].astype(np.int64), origin + unit * seeds


@vector_kernel
def _reaches(rows: Floats, radii: Floats, owners: Ints, centers: Floats) -> Floats:
    """How far each row's own ball reaches from its owner's centre."""
    reach = np.empty(len(rows))
    for i in range(len(rows)):
        owner, squared = np.uint64(owners[i]), 0.0
        for c in range(rows.shape[1]):
            squared += (rows[i, c] - centers[owner, c]) ** 2
        reach[i] = np.sqrt(squared) + radii[i]
    return reach


@vector_kernel
def _largest_by(owners: Ints, values: Floats, count: int) -> Ints:
    """The row with the largest value of each owner, or -1."""
    rows, largest = np.full(count, -1), np.full(count, -1.0)
    for i in range(len(owners)):
        if values[i] > largest[owners[i]]:
            rows[owners[i]], largest[owners[i]] = i, values[i]
    return rows


@vector_kernel
def _farthest_first(
    columns: Floats, radii: Floats, reach: Floats, floor: float, count: int
) -> tuple[Ints, int]:
    """Each row's new ball, or -1 if its old one serves it as well as any is served; and the balls made."""
    d, n = columns.shape
    owners, left, squared, made = np.full(n, -1), reach.copy(), np.empty(n), 0
    after, heirs = np.empty(n), np.empty(n, np.int64)
    while True:
        pick, worst = 0, left[0]
        for i in range(n):
            if left[i] > worst:
                pick, worst = i, left[i]
        if made == count or worst <= floor:
            break
        squared[:] = 0.0
        for c in range(d):
            column, center = columns[c], columns[c, pick]
            for i in range(n):
                squared[i] += (column[i] - center) ** 2
        for i in range(n):
            through, old, was = np.sqrt(squared[i]) + radii[i], left[i], owners[i]
            heirs[i], after[i] = made if through < old else was, min(through, old)
        owners, heirs, left, after = heirs, owners, after, left
        owners[pick], left[pick], made = made, 0.0, made + 1
    for i in range(n):
        if reach[i] <= worst:
            owners[i] = -1
    return owners, made


@vector_kernel
def _middles(rows: Floats, radii: Floats, owners: Ints, count: int) -> Floats:
    """For each owner, nearly the centre of the smallest ball about its rows' balls (Bădoiu and Clarkson)."""
    centers = np.zeros((count, rows.shape[1]))
    for step in range(1, 12):
        reach = _reaches(rows, radii, owners, centers)
        farthest = _largest_by(owners, reach, count)
        for j in range(count):
            i = farthest[j]
            if i >= 0:
                for c in range(rows.shape[1]):
                    centers[j, c] = (
                        rows[i, c] if step == 1 else centers[j, c] + (rows[i, c] - centers[j, c]) / step
                    )
    return centers
