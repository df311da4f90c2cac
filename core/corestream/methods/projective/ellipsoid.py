"""A practical ℓ∞ coreset for projective clustering, for any d and k.

The rows are cut into k cells. Each cell's covariance ellipsoid is made a ball, and the ball is cut into 2d
cones, one about each end of each axis. The coreset is the farthest row in every cone, so peeling it again and
again takes each cone's rows from the outside in.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.distances import nearest_centers
from corestream.numerics.seeding import seed_rows

# An ellipsoid costs d² for each row, so wider rows are seen through a random projection.
MOST_AXES = 128
# Axes thinner than this share of the widest variance are rounding noise.
_THINNEST = 1e-12


def cone_queues(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> list[Ints]:
    """The rows of each cone, farthest first. Every row is in one queue."""
    rows = rows - np.average(rows, 0, weights)
    deviations = np.sqrt(np.average(rows**2, 0, weights))
    rows /= np.where(deviations > 0, deviations, 1)
    if rows.shape[1] > MOST_AXES:
        rows = rows @ rng.standard_normal((rows.shape[1], MOST_AXES))
    cells, _ = nearest_centers(rows, rows[seed_rows(rows, weights, k, rng)])
    queues = []
    for cell in _split(np.arange(len(rows)), cells):
        ball = _whitened(rows[cell], weights[cell])
        axis = np.abs(ball).argmax(1)
        cones = 2 * axis + (ball[np.arange(len(cell)), axis] > 0)
        inward = np.argsort(-np.einsum("ij,ij->i", ball, ball))
        queues += _split(cell[inward], cones[inward])
    return queues


def _whitened(rows: Floats, weights: Floats) -> Floats:
    """The rows along the axes of their covariance ellipsoid, in standard deviations."""
    offsets = rows - np.average(rows, 0, weights)
    variances, axes = np.linalg.eigh(offsets.T * (weights / weights.sum()) @ offsets)
    floor = max(_THINNEST * variances[-1], np.finfo(float).tiny)
    return np.asarray(offsets @ (axes / np.sqrt(np.maximum(variances, floor))))


def _split(rows: Ints, labels: Ints) -> list[Ints]:
    """The rows under each label that has any, in the order given."""
    by_label = np.argsort(labels.astype(np.int16), kind="stable")  # A radix sort, at this width.
    return np.split(rows[by_label], np.flatnonzero(np.diff(labels[by_label])) + 1)
