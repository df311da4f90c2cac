"""The two moves of k-means on any kind of item: greedy k-means++ seeding, and Lloyd's step."""

from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Nearest, Sites, joined_sites
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.sampling import draw_rows

LossFunction = Callable[[Floats], Floats]

# Where a cluster's lines are this nearly parallel, its centre does not move along them.
_MIN_CURVATURE = 1e-10
# A cluster's normal equations have all but a few eigenvalues close together, so few steps solve them.
_CONJUGATE_STEPS = 6
_PILOT_SUBSAMPLE = 512
_PILOT_TRIALS = 8
_PILOT_STEPS = 2


def best_additions(
    flats: Flats,
    weights: Floats,
    costs: Floats | None,
    trials: int,
    loss: LossFunction,
    rng: np.random.Generator,
) -> tuple[Sites, Floats]:
    """One step of greedy k-means++, for each of q weightings (q, n) of the items.

    Returns the best of `trials` new centres for each, and the items' costs (q, n) with it. `costs` are those
    without it, or None if it is the first. `loss` takes squared distances.
    """
    runs = np.arange(len(weights))
    sites = candidate_centers(flats, weights if costs is None else weights * costs, trials, rng)
    if costs is None and flats.geometry.colored:  # The first centre must be able to serve every set.
        sites = Sites(sites.points, sites.colors % flats.lengths.min())
    trial_costs = loss(flats.squared(sites)).reshape(len(runs), trials, -1)
    if costs is not None:
        np.minimum(trial_costs, costs[:, None], out=trial_costs)
    best = (trial_costs @ weights[:, :, None]).argmin(1)[:, 0]
    return sites.take(runs * trials + best), trial_costs[runs, best]


def greedy_seeds(flats: Flats, weights: Floats, k: int, trials: int, rng: np.random.Generator) -> list[Sites]:
    """k centres for each of q weightings (q, n) of the items, by greedy k-means++."""
    additions = []
    costs = None
    for _ in range(k):
        sites, costs = best_additions(flats, weights, costs, trials, np.asarray, rng)
        additions.append(sites)
    interleaved = joined_sites(additions)
    return [interleaved.take(np.arange(run, len(interleaved), len(weights))) for run in range(len(weights))]


def update_centers(flats: Flats, weights: Floats, sites: Sites, nearest: Nearest) -> Sites:
    """Moves each centre to the least weighted squared distance from the elements that `nearest` gives it."""
    geometry = flats.geometry
    imputed = geometry.imputed_values(sites.points)
    if geometry.incomplete:  # A missing discrete value counts at its level, and a continuous one not at all.
        imputed[:, ~geometry.discrete] = np.nan
    labels, elements = nearest.labels, nearest.elements
    offset_sums, weight_sums = _offset_sums(flats.rows, weights, labels, elements, sites.points, imputed)
    if geometry.lines:
        moves = _solve_line_moves(flats.rows, weights, labels, elements, offset_sums, weight_sums)
    else:
        moves = offset_sums / np.where(weight_sums > 0, weight_sums, 1)
    return Sites(sites.points + moves, sites.colors)


def lloyd_steps(flats: Flats, weights: Floats, sites: Sites, steps: int) -> Sites:
    for _ in range(steps):
        sites = update_centers(flats, weights, sites, flats.nearest(sites))
    return sites


def pilot_centers(flats: Flats, weights: Floats, k: int, rng: np.random.Generator) -> Sites:
    """A quick k-means solution from a subsample. It serves every item, whatever colours the item has."""
    rows = draw_rows(weights, max(_PILOT_SUBSAMPLE, 2 * k), rng)
    rows[0] = flats.lengths.argmin()
    subsample = flats.take(rows)
    ones = np.ones(len(rows))
    (seeds,) = greedy_seeds(subsample, ones[None], k, _PILOT_TRIALS, rng)
    return lloyd_steps(subsample, ones, seeds, _PILOT_STEPS)


@vector_kernel
def _offset_sums(
    rows: Floats, weights: Floats, labels: Ints, elements: Ints, centers: Floats, imputed: Floats
) -> tuple[Floats, Floats]:
    """For each centre and column: Σ weight × (the element's closest point - the centre), and Σ weight."""
    n, _, r, d = rows.shape
    offset_sums = zeros(centers.shape)
    weight_sums = zeros(centers.shape)
    for i in range(n):
        j, e = labels[i], elements[i]
        along = 0.0
        for c in range(d * (r - 1)):
            along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
        for c in range(d):
            value = rows[i, e, 0, c]
            offset = (value if value == value else imputed[j, c]) - centers[j, c]
            if r == 2:
                offset += along * rows[i, e, 1, c]
            if offset == offset:
                offset_sums[j, c] += weights[i] * offset
                weight_sums[j, c] += weights[i]
    return offset_sums, weight_sums


@vector_kernel
def _solve_line_moves(
    rows: Floats, weights: Floats, labels: Ints, elements: Ints, offset_sums: Floats, weight_sums: Floats
) -> Floats:
    """Solves Σ w (I - uuᵀ) move = offset_sum for every centre, where u is a line's direction.

    Conjugate gradients need no d × d matrix. Each centre's equations are divided by its Σ w.
    """
    k, d = offset_sums.shape
    moves = zeros((k, d))
    residual = zeros((k, d))
    search = zeros((k, d))
    for j in range(k):
        for c in range(d if weight_sums[j, 0] > 0 else 0):
            residual[j, c] = search[j, c] = offset_sums[j, c] / weight_sums[j, 0]
    for _ in range(min(d, _CONJUGATE_STEPS)):
        parallel = zeros((k, d))  # Σ w uuᵀ search.
        for i in range(len(rows)):
            j, e = labels[i], elements[i]
            along = 0.0
            for c in range(d):
                along += search[j, c] * rows[i, e, 1, c]
            for c in range(d):
                parallel[j, c] += weights[i] * along * rows[i, e, 1, c]
        for j in range(k):
            error = next_error = curvature = squared_length = 0.0
            for c in range(d):
                error += residual[j, c] ** 2
                squared_length += search[j, c] ** 2
                curvature += search[j, c] * (search[j, c] - parallel[j, c] / weight_sums[j, 0])
            if not (curvature > _MIN_CURVATURE * squared_length and error > 0):
                search[j] = 0.0
                continue
            for c in range(d):
                moves[j, c] += error / curvature * search[j, c]
                residual[j, c] -= error / curvature * (search[j, c] - parallel[j, c] / weight_sums[j, 0])
                next_error += residual[j, c] ** 2
            for c in range(d):
                search[j, c] = residual[j, c] + next_error / error * search[j, c]
    return moves
