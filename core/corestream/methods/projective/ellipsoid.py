"""A practical ℓ∞ coreset for projective clustering, for any d and k.

The rows are cut into k flat cells. Each cell's covariance ellipsoid is made a ball, and the ball is cut
into 2d cones, one about each end of each axis. The coreset is the farthest row in every cone, so peeling it
again and again takes each cone's rows from the outside in.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.distances import nearest_centers
from corestream.numerics.gaussians import Mixture, mixture
from corestream.numerics.seeding import seed_rows

# An ellipsoid costs d² for each row, so wider rows are seen through a random projection.
MOST_AXES = 128
# Axes thinner than this share of the widest variance are rounding noise.
_THINNEST = 1e-12
# Cells come from a few steps of classification EM on a sample.
_PILOT_ROWS = 2048
_PILOT_STEPS = 8
_PILOT_RIDGE = 1e-9


def cone_queues(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> list[Ints]:
    """The rows of each cone, farthest first. Every row is in one queue."""
    rows = rows - np.average(rows, 0, weights)
    deviations = np.sqrt(np.average(rows**2, 0, weights))
    rows /= np.where(deviations > 0, deviations, 1)
    if rows.shape[1] > MOST_AXES:
        rows = rows @ rng.standard_normal((rows.shape[1], MOST_AXES))
    queues = []
    for cell in _split(np.arange(len(rows)), _cells(rows, weights, k, rng)):
        ball = _whitened(rows[cell], weights[cell])
        axis = np.abs(ball).argmax(1)
        cones = 2 * axis + (ball[np.arange(len(cell)), axis] > 0)
        inward = np.argsort(-np.einsum("ij,ij->i", ball, ball))
        queues += _split(cell[inward], cones[inward])
    return queues


def _cells(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Each row's cell. Round cells would cut across thin sheets, and hide the rows that lie between them."""
    if k == 1:
        return np.zeros(len(rows), np.int64)
    sample = rows[rng.choice(len(rows), max(_PILOT_ROWS, 2 * k * rows.shape[1]), p=weights / weights.sum())]
    labels, _ = nearest_centers(sample, sample[seed_rows(sample, np.ones(len(sample)), k, rng)])
    for _ in range(_PILOT_STEPS):
        labels = _likeliest(_gaussians(sample, labels), sample)
    return _likeliest(_gaussians(sample, labels), rows)


def _gaussians(sample: Floats, labels: Ints) -> Mixture:
    cells = [sample[cell] for cell in _split(np.arange(len(sample)), labels)]
    whiteners = []
    for cell in cells:
        covariance = np.atleast_2d(np.cov(cell, rowvar=False, bias=True))
        ridge = _PILOT_RIDGE * (1 + covariance.diagonal())
        whiteners.append(inverse_factor(covariance + np.diag(ridge)))
    sizes, means = np.array([len(cell) for cell in cells]), np.array([cell.mean(0) for cell in cells])
    return mixture(sizes / len(sample), means, np.array(whiteners))


def _likeliest(pilot: Mixture, rows: Floats) -> Ints:
    parts = np.array_split(rows, len(rows) // _PILOT_ROWS + 1)
    return np.concatenate([pilot.memberships(part, np.ones(len(part)))[1].argmax(0) for part in parts])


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
