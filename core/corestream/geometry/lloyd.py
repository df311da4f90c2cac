"""The two moves of k-means on any kind of item: greedy k-means++ seeding, and Lloyd's step."""

import heapq
from collections.abc import Callable
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, in_either_precision
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Nearest, Sites, joined_sites
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.sampling import draw_rows
from corestream.numerics.threads import together

LossFunction = Callable[[Floats], Floats]

# Where a cluster's lines are this nearly parallel, its centre does not move along them.
_MIN_CURVATURE = 1e-10
# A cluster's normal equations have all but a few eigenvalues close together, so few steps solve them.
_CONJUGATE_STEPS = 6
_PILOT_SUBSAMPLE = 512
_PILOT_TRIALS = 8
_PILOT_STEPS = 2
# From this many numbers, two threads take half of the centres each.
_SHARED_NUMBERS = 1_000_000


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


def several_additions(
    flats: Flats, weights: Floats, costs: Floats, candidates: Sites, count: int, loss: LossFunction
) -> tuple[Sites, Floats]:
    """From 1 to `count` of the candidates, each the one that then gains most, and the items' costs with them.

    A candidate's gain only falls as others are added, so it is worked out again only when it seems the best.
    """
    table = loss(flats.estimates(candidates))

    def gain(candidate: int) -> float:
        return float(weights @ np.maximum(costs - table[candidate], 0))

    queue = sorted((-gain(candidate), candidate) for candidate in range(len(table)))
    chosen = list[int]()
    while queue and len(chosen) < count:
        _, candidate = heapq.heappop(queue)
        present = gain(candidate)
        if queue and present < -queue[0][0]:
            heapq.heappush(queue, (-present, candidate))
        elif present or not chosen:
            chosen.append(candidate)
            costs = np.minimum(costs, table[candidate])
    return candidates.take(np.array(chosen)), costs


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
    return Sites(sites.points + center_moves(flats, weights, sites, nearest), sites.colors)


def center_moves(flats: Flats, weights: Floats, sites: Sites, nearest: Nearest) -> Floats:
    """(k, d) the moves of `update_centers`."""
    geometry = flats.geometry
    imputed = np.empty((0, geometry.dim))
    if geometry.incomplete:  # A missing discrete value counts at its level, and a continuous one not at all.
        imputed = np.where(geometry.discrete, geometry.imputed_values(sites.points), np.nan)
    labels = nearest.labels
    elements = nearest.elements
    offset_sums = np.zeros(sites.points.shape)
    weight_sums = np.zeros((len(sites), geometry.dim if geometry.incomplete else 1))
    add = partial(
        _add_offsets, *in_either_precision(flats.rows), weights, labels, elements, sites.points, imputed
    )
    if flats.rows.size < _SHARED_NUMBERS:
        add(0, len(sites), offset_sums, weight_sums)
    else:
        halves = ((0, len(sites) // 2), (len(sites) // 2, len(sites)))
        together([partial(add, *half, offset_sums, weight_sums) for half in halves])
    if geometry.lines:
        return _solve_line_moves(flats.rows, weights, labels, elements, offset_sums, weight_sums)
    offset_sums /= np.where(weight_sums > 0, weight_sums, 1)
    return offset_sums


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
def _add_offsets(
    rows64: Floats,
    rows32: Floats32,
    weights: Floats,
    labels: Ints,
    elements: Ints,
    centers: Floats,
    imputed: Floats,
    first: int,
    end: int,
    offset_sums: Floats,
    weight_sums: Floats,
) -> None:
    """For the centres from `first` to `end`: adds up weight × (the element's closest point - the centre), and
    the weights. With missing values, which `imputed` replaces, each column has its own sum of weights."""
    _, _, r, d = rows64.shape
    for i in range(len(labels)):
        if not first <= labels[i] < end:
            continue
        j = np.uint64(labels[i])
        e = np.uint64(elements[i])
        weight = weights[i]
        if len(imputed):
            for c in range(d):
                value = rows64[i, e, 0, c]
                offset = (value if value == value else imputed[j, c]) - centers[j, c]
                offset_sums[j, c] += weight * offset if offset == offset else 0.0
                weight_sums[j, c] += weight if offset == offset else 0.0
            continue
        weight_sums[j, 0] += weight
        if r == 2:
            along = 0.0
            for c in range(d):
                along += (centers[j, c] - rows64[i, e, 0, c]) * rows64[i, e, 1, c]
            for c in range(d):
                offset_sums[j, c] += weight * (
                    rows64[i, e, 0, c] - centers[j, c] + along * rows64[i, e, 1, c]
                )
        elif len(rows64):
            for c in range(d):
                offset_sums[j, c] += weight * (rows64[i, e, 0, c] - centers[j, c])
        else:
            for c in range(d):
                offset_sums[j, c] += weight * (rows32[i, e, 0, c] - centers[j, c])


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
