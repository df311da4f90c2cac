"""A practical ℓ∞ coreset for projective clustering, for any d and k.

The rows are cut into k flat cells. Each cell's covariance ellipsoid is made a ball, and the ball is cut
into 2d cones, one about each end of each axis. The coreset is the farthest row in every cone, so peeling it
again and again takes each cone's rows from the outside in.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.pilot_models import assign_components, fit_pilot_mixture, to_blocks
from corestream.numerics.seeding import fit_pilot_kmeans

# An ellipsoid costs d² for each row, so wider rows are seen through a random projection.
MAX_AXES = 128
# Axes thinner than this share of the widest variance are rounding noise.
_MIN_VARIANCE = 1e-12
# Cells come from a few steps of EM on a sample.
_PILOT_ROWS = 2048
_PILOT_STEPS = 15
_PILOT_RIDGE = 1e-9


def cone_queues(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> list[Ints]:
    """The rows of each cone, farthest first. Every row is in one queue."""
    rows = rows - np.average(rows, 0, weights)
    deviations = np.sqrt(np.average(rows**2, 0, weights))
    rows /= np.where(deviations > 0, deviations, 1)
    if rows.shape[1] > MAX_AXES:
        rows = rows @ rng.standard_normal((rows.shape[1], MAX_AXES))
    queues = []
    for cell in _split_by_label(np.arange(len(rows)), _flat_cells(rows, weights, k, rng)):
        ball = _whitened(rows[cell], weights[cell])
        axis = np.abs(ball).argmax(1)
        cones = 2 * axis + (ball[np.arange(len(cell)), axis] > 0)
        inward = np.argsort(-np.einsum("ij,ij->i", ball, ball))
        queues += _split_by_label(cell[inward], cones[inward])
    return queues


def _flat_cells(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Each row's cell. Round cells would cut across thin sheets, and hide the rows that lie between them."""
    n, d = rows.shape
    if k == 1:
        return np.zeros(n, np.int64)
    sample = rows[rng.choice(n, max(_PILOT_ROWS, 2 * k * d), p=weights / weights.sum())]
    _, labels = fit_pilot_kmeans(sample, k, 1, rng)
    pilot = fit_pilot_mixture(sample, labels, _PILOT_RIDGE * (1 + sample.var(0)), _PILOT_STEPS)
    cells, _ = assign_components(to_blocks(rows), pilot)
    return cells[:n].astype(np.int64)


def _whitened(rows: Floats, weights: Floats) -> Floats:
    """The rows along the axes of their covariance ellipsoid, in standard deviations."""
    offsets = rows - np.average(rows, 0, weights)
    variances, axes = np.linalg.eigh(offsets.T * (weights / weights.sum()) @ offsets)
    floor = max(_MIN_VARIANCE * variances[-1], np.finfo(float).tiny)
    return np.asarray(offsets @ (axes / np.sqrt(np.maximum(variances, floor))))


def _split_by_label(rows: Ints, labels: Ints) -> list[Ints]:
    """The rows under each label that has any, in the order given."""
    order, starts = sort_by_label(labels, labels.max() + 1)
    return [run for run in np.split(rows[order], starts[1:-1]) if len(run)]
