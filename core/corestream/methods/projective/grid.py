"""The ℓ∞ coreset for projective clustering of Edwards and Varadarajan, on an integer grid (section G)."""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, members_by
from corestream.numerics.deferred import scipy

# M in the paper. On a finer grid, rounding could not tell a point on a line from one beside it.
GRID_RADIUS = 2**20
# A point that is closer than this to a flat lies on it.
_ON_THE_FLAT = 1e-7


def on_grid(rows: Floats) -> Floats:
    """Each column stretched over the integers from -M to M."""
    low = rows.min(0)
    span = np.ptp(rows, axis=0)
    return np.asarray(np.rint(((rows - low) / np.where(span > 0, span, 1) * 2 - 1) * GRID_RADIUS))


def projective_coreset(points: Floats, k: int, epsilon: float) -> Ints:
    """Algorithm G.1: rows whose farthest from any k hyperplanes is within 1 + ε of the farthest of all."""
    if k == 1 or len(points) <= 2:
        return subspace_coreset(points, epsilon)
    kept = np.zeros(len(points), bool)
    base = projective_coreset(points, k - 1, epsilon)
    kept[base] = True
    for v0 in base:
        _recursion(points, np.arange(len(points)), k, epsilon, [v0], kept)
    return np.flatnonzero(kept)


def _recursion(
    points: Floats, rows: Ints, k: int, epsilon: float, anchors: list[int], kept: NDArray[np.bool_]
) -> None:
    """Algorithm G.2, for P = `rows` and V = `anchors`. It marks its output in `kept`."""
    if kept[rows].all():
        return

    def keep_coreset_of(part: Ints) -> Ints:
        coreset = part[projective_coreset(points[part], k - 1, epsilon)]
        kept[coreset] = True
        return coreset

    t = len(anchors) - 1
    offsets = points[rows] - points[anchors[0]]
    axes, triangle = np.linalg.qr((points[anchors[1:]] - points[anchors[0]]).T)
    along = offsets @ axes
    if t >= 1:  # Lines 2 to 12. The length of u_i is the triangle's i-th diagonal entry.
        tiles = np.floor(along / (epsilon * triangle.diagonal()))
        for rectangle in members_by(_tile_numbers(tiles)):
            keep_coreset_of(rows[rectangle])
    if t < points.shape[1]:  # Lines 13 to 24, for the bands B_j that hold a point.
        distances = np.linalg.norm(offsets - along @ axes.T, axis=1)
        off_flat = distances > _ON_THE_FLAT
        bands = np.where(off_flat, np.frexp(distances)[1], -np.inf)
        for band in members_by(bands[off_flat]):
            within = rows[bands <= bands[off_flat][band[0]]]
            for anchor in keep_coreset_of(rows[off_flat][band]):
                _recursion(points, within, k, epsilon, [*anchors, anchor], kept)


def subspace_coreset(points: Floats, epsilon: float) -> Ints:
    """SUBSPACE-CORESET: Algorithm G.1 for one hyperplane. Its size depends on ε and the dimension alone.

    The farthest point from a hyperplane is a vertex of the convex hull. Of vertices that differ by less than
    ε/2r in each coordinate along the r edges of a simplex that is kept, one is enough.
    """
    if len(points) <= 2:
        return np.arange(len(points))
    if points.shape[1] == 1:
        return np.unique([points.argmin(), points.argmax()])
    simplex = _extreme_simplex(points)
    rank = len(simplex) - 1
    if rank <= 1:
        return simplex
    offsets = points - points[simplex[0]]
    coordinates = offsets @ np.linalg.pinv(offsets[simplex[1:]])
    vertices = scipy.spatial.ConvexHull(coordinates).vertices
    tiles = np.floor(coordinates[vertices] * (2 * rank / epsilon))
    _, firsts = np.unique(_tile_numbers(tiles), return_index=True)
    return np.union1d(simplex, vertices[firsts])


def _extreme_simplex(points: Floats) -> Ints:
    """Vertices of the hull that span the points. Each is the farthest from the flat through those before."""
    simplex = [np.argmax(((points - points[0]) ** 2).sum(1))]
    residuals = points - points[simplex[0]]
    for _ in range(points.shape[1]):
        distances = np.linalg.norm(residuals, axis=1)
        if distances.max() <= _ON_THE_FLAT:
            break
        simplex.append(distances.argmax())
        axis = residuals[simplex[-1]] / distances.max()
        residuals -= np.outer(residuals @ axis, axis)
    return np.array(simplex)


def _tile_numbers(tiles: Floats) -> Ints:
    """One number for each distinct row of a few small whole numbers."""
    corners = (tiles - tiles.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(corners.T), corners.max(0) + 1))
