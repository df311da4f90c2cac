"""The construction of "Coresets for Gaussian Mixture Models of Any Shape"."""

import numpy as np

from corestream.arrays import Floats, Ints, members_by
from corestream.limits import linf_routine
from corestream.methods.base import Reduction
from corestream.methods.framework import framework_sample
from corestream.methods.projective.ellipsoid import cone_queues
from corestream.methods.projective.grid import on_grid, projective_coreset
from corestream.methods.projective.peeling import queued_sensitivities, sensitivities, weighted_sensitivities
from corestream.numerics.sampling import Sample

# The ε of Lemma 6.3. It scales every sensitivity alike, and is not the error of the coreset.
LINF_EPSILON = 1 / 3
# Each round runs Algorithm G.1 afresh, so peeling to the last row would take quadratic time.
GRID_ROUNDS = 32
# Cells ≤ size / (this × 2d cones). With more cells, even the first ℓ∞ coreset would be kept only by luck.
SAMPLES_PER_CONE = 4
# Every row is measured against every cell's ellipsoid.
MAX_CELLS = 64


def projective_sample(job: Reduction) -> Sample:
    """Algorithm G.3, with the size given.

    The paper lifts rows to a higher dimension by padding them with zeros. That changes no distance, so it is
    left out.
    """
    if linf_routine(job.values.shape[1], job.k) == "grid":
        bounds = grid_sensitivities(on_grid(job.values), job.weights, job.k)
        order = np.lexsort(job.values.T)
    else:
        cells = min(job.k, MAX_CELLS, max(1, job.size // (SAMPLES_PER_CONE * 2 * job.values.shape[1])))
        queues = cone_queues(job.values, job.weights, cells, job.rng)
        bounds = queued_sensitivities(job.weights, LINF_EPSILON, queues)
        order = np.concatenate(queues)
    return framework_sample(job.weights, bounds, job.size, order, job.rng, job.protection)


def grid_sensitivities(points: Floats, weights: Floats, k: int) -> Floats:
    """Lines 1 and 2 of Algorithm G.3, in a bounded number of rounds.

    E.4 takes a round for each row once weights differ. So a large input is cut into classes of weights within
    a factor of 2, and each is peeled by E.2: a row's sensitivity in its class bounds the one in the whole.
    """

    def coreset(rows: Ints) -> Ints:
        return rows[projective_coreset(points[rows], k, LINF_EPSILON)]

    if len(points) <= GRID_ROUNDS:
        return weighted_sensitivities(weights, LINF_EPSILON, coreset)
    bounds = np.empty(len(points))
    classes = np.frexp(weights / weights.min())[1]
    for rows in members_by(classes):
        bounds[rows] = sensitivities(rows, LINF_EPSILON, coreset, GRID_ROUNDS)
        bounds[rows] *= weights[rows] / weights[rows].min()
    return bounds
