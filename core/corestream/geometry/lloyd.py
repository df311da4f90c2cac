"""The two moves of k-means on any kind of item: greedy seeding, and Lloyd's step."""

from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.crossings import candidates
from corestream.geometry.flats import Flats, Nearest, Sites, joined_sites
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.sampling import drawn

LossFunction = Callable[[Floats], Floats]

# A centre stays put along a direction that holds less than this part of its cell's weight.
_FREE = 1e-10
# The equations of a cell have all but a few eigenvalues close together, so few steps solve them.
_CONJUGATE_STEPS = 6
_ROUGH_SAMPLE = 512
_ROUGH_TRIALS = 8


def best_additions(
    flats: Flats,
    weights: Floats,
    costs: Floats | None,
    trials: int,
    price: LossFunction,
    rng: np.random.Generator,
) -> tuple[Sites, Floats]:
    """For each row of `weights` (q, n), the best of `trials` new centres, and the items' costs with it.

    `costs` (q, n) are those without it, or None if it is the first. `price` takes squared distances.
    """
    runs = np.arange(len(weights))
    sites = candidates(flats, weights if costs is None else weights * costs, trials, rng)
    if costs is None and flats.geometry.colored:  # The first centre must be able to serve every set.
        sites = Sites(sites.points, sites.colors % flats.lengths.min())
    table = price(flats.squared(sites)).reshape(len(runs), trials, -1)
    if costs is not None:
        np.minimum(table, costs[:, None], out=table)
    best = (table @ weights[:, :, None]).argmin(1)[:, 0]
    return sites.take(runs * trials + best), table[runs, best]


def seeded(flats: Flats, weights: Floats, k: int, trials: int, rng: np.random.Generator) -> list[Sites]:
    """k centres for each row of `weights` (q, n), by greedy k-means++."""
    found, costs = [], None
    for _ in range(k):
        sites, costs = best_additions(flats, weights, costs, trials, np.asarray, rng)
        found.append(sites)
    every = joined_sites(found)
    return [every.take(np.arange(run, len(every), len(weights))) for run in range(len(weights))]


def moved(flats: Flats, weights: Floats, sites: Sites, nearest: Nearest) -> Sites:
    """Each centre at the least weighted squared distance from the elements that `nearest` gives it."""
    geometry = flats.geometry
    stand_ins = geometry.stand_ins(sites.points)
    if geometry.holes:  # A missing discrete value pulls toward its level; a continuous one is free.
        stand_ins[:, ~geometry.discrete] = np.nan
    pulls, firmness = _pulls(flats.rows, weights, nearest.labels, nearest.elements, sites.points, stand_ins)
    if geometry.lines:
        steps = _line_steps(flats.rows, weights, nearest.labels, nearest.elements, pulls, firmness)
    else:
        steps = pulls / np.where(firmness > 0, firmness, 1)
    return Sites(sites.points + steps, sites.colors)


def stepped(flats: Flats, weights: Floats, sites: Sites, steps: int) -> Sites:
    for _ in range(steps):
        sites = moved(flats, weights, sites, flats.nearest(sites))
    return sites


def rough_centers(flats: Flats, weights: Floats, k: int, rng: np.random.Generator) -> Sites:
    """A quick solution from a small sample, which serves every item."""
    rows = drawn(weights, max(_ROUGH_SAMPLE, 2 * k), rng)
    rows[0] = flats.lengths.argmin()
    sample, ones = flats.take(rows), np.ones(len(rows))
    return stepped(sample, ones, seeded(sample, ones[None], k, _ROUGH_TRIALS, rng)[0], 2)


@vector_kernel
def _pulls(
    rows: Floats, weights: Floats, labels: Ints, elements: Ints, centers: Floats, stand_ins: Floats
) -> tuple[Floats, Floats]:
    """Per centre and column: the weighted sum of offsets to the nearest points, and the weight."""
    n, _, r, d = rows.shape
    pulls, firmness = np.zeros(centers.shape), np.zeros(centers.shape)
    for i in range(n):
        j, e, along = labels[i], elements[i], 0.0
        for c in range(d * (r - 1)):
            along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
        for c in range(d):
            value = rows[i, e, 0, c]
            offset = (value if value == value else stand_ins[j, c]) - centers[j, c]
            if r == 2:
                offset += along * rows[i, e, 1, c]
            if offset == offset:
                pulls[j, c] += weights[i] * offset
                firmness[j, c] += weights[i]
    return pulls, firmness


@vector_kernel
def _line_steps(
    rows: Floats, weights: Floats, labels: Ints, elements: Ints, pulls: Floats, firmness: Floats
) -> Floats:
    """Solves Σ w (I - uuᵀ) step = pull in every cell at once, by conjugate gradients: no d × d matrix."""
    k, d = pulls.shape
    steps, residual, heading = np.zeros((k, d)), np.zeros((k, d)), np.zeros((k, d))
    for j in range(k):
        for c in range(d if firmness[j, 0] > 0 else 0):
            residual[j, c] = heading[j, c] = pulls[j, c] / firmness[j, 0]
    for _ in range(min(d, _CONJUGATE_STEPS)):
        parallel = np.zeros((k, d))
        for i in range(len(rows)):
            j, e, along = labels[i], elements[i], 0.0
            for c in range(d):
                along += heading[j, c] * rows[i, e, 1, c]
            for c in range(d):
                parallel[j, c] += weights[i] * along * rows[i, e, 1, c]
        for j in range(k):
            before = after = curvature = length = 0.0
            for c in range(d):
                before += residual[j, c] ** 2
                length += heading[j, c] ** 2
                curvature += heading[j, c] * (heading[j, c] - parallel[j, c] / firmness[j, 0])
            if not (curvature > _FREE * length and before > 0):
                heading[j] = 0.0
                continue
            for c in range(d):
                steps[j, c] += before / curvature * heading[j, c]
                residual[j, c] -= before / curvature * (heading[j, c] - parallel[j, c] / firmness[j, 0])
                after += residual[j, c] ** 2
            for c in range(d):
                heading[j, c] = residual[j, c] + after / before * heading[j, c]
    return steps
