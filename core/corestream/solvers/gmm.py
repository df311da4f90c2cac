"""The search for a Gaussian mixture: its problem, its starts, and the race among them."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.items import Items
from corestream.geometry.flats import Geometry
from corestream.geometry.gaussians import CovarianceType, Mixture, density_work, mixture
from corestream.geometry.lloyd import pilot_centers
from corestream.methods.base import Reduction
from corestream.methods.sensitivity import sensitivity_sample
from corestream.numerics.repeats import distinct_rows
from corestream.solvers.em import Components, Problem, Sampling
from corestream.solvers.job import Job
from corestream.solvers.kmeans import best_centers, lloyd

# Starts race on samples: (multiple of the first sample, most steps) of each round. The best quarter go on.
_ROUNDS = ((1, 20), (2, 16))
# The first sample has this many rows per parameter, within a range, but enough for each component's shape.
_ROWS_PER_PARAMETER = 6
_FIRST_ROWS = (2048, 4096)
_RACE_TOLERANCE = 1e-3
# From this many columns, sampled rows are scarce below this many, in effect, per component and column.
_WIDE = 20
_SCARCE_ROWS = 20
_TEMPER = 0.25
_SETTLING_STEPS = 30
_LLOYD_STEPS = 6
# A core starts with this many times less variance than its cluster, and the halo with as many times more.
_NESTING = 2.0
# A row is heavy if it weighs this many times more than the heaviest hundredth of the rows do.
_HEAVY = 10
_SCALE_ROWS = 1024
_LEAST_RICHNESS = 1e-12
_TINY = 1e-200


def problem_for(job: Job, form: CovarianceType, variance_floor: float) -> tuple[Problem, Sampling]:
    firsts, groups = distinct_rows(job.items.values)
    rows, shares = job.items.values[firsts], job.items.weights / job.items.weights.sum()
    weights = np.maximum(sums_by(groups, shares), _TINY)
    light = _light_weights(weights)
    floor = variance_floor * _spreads(rows, light)
    fewest = (rows.shape[1] + 1 if form == "full" else 2) * (1 if job.retained.exact else 2)
    noise = sums_by(groups, shares**2 * (1 - job.retained.inclusion))
    richness = sums_by(groups, shares * _richness(job.retained.parts)) / weights
    sampling = Sampling(noise, np.maximum(richness, _LEAST_RICHNESS))
    return Problem(rows, light, weights - light, form, floor, fewest, job.work), sampling


def _richness(parts: list[Items]) -> Floats:
    """For each item: the effective number of rows in its part over the part's weight, scaled to at most 1."""
    weights = [part.weights for part in parts if len(part)]
    usual = np.array([each @ (each / each.sum()) for each in weights])
    return np.repeat(usual.min() / usual, [len(each) for each in weights])


def best_start(problem: Problem, noise: Floats, starts: int, job: Job) -> Mixture:
    """The most promising of this many starts for EM."""
    d = len(problem.floor)
    if job.k == 1:
        return _start(problem, 1, np.ones(d), job)
    scarce = problem.form == "full" and d >= _WIDE and noise.sum() * job.k * d * _SCARCE_ROWS > 1
    return (_settled_start if scarce else _raced_start)(problem, starts, job)


def _light_weights(weights: Floats) -> Floats:
    """`weights`, with each heavy row given the weight of an ordinary one."""
    n = len(weights)
    ordinary = np.sort(weights)[-1 - max(n // 100, min(n // 2, 10))]
    return np.where(weights > _HEAVY * ordinary, ordinary, weights)


def _spreads(rows: Floats, weights: Floats) -> Floats:
    """A positive squared scale for each column: its variance, or less where outliers inflate that."""
    some = rows[:_SCALE_ROWS]
    gaps = rows - np.median(some, 0)
    spreads = np.einsum("n,nd,nd->d", weights / weights.sum(), gaps, gaps)
    for column, squares in enumerate(gaps[:_SCALE_ROWS].T ** 2):
        if squares.any():
            spreads[column] = np.median(squares[squares > 0]).clip(1e-40 * spreads[column], spreads[column])
    varied = spreads > 0
    spreads[~varied] = spreads[varied].min() if varied.any() else (rows[0] ** 2).max() or 1
    return np.asarray(np.maximum(spreads, _TINY))


def _raced_start(problem: Problem, starts: int, job: Job) -> Mixture:
    """The winner of a race among starts, half of them made in the data's units and half in standard ones."""
    k, d = job.k, len(problem.floor)
    parameters = k * (d * (d + 3) / 2 if problem.form == "full" else 2 * d)
    first = int(max(np.clip(_ROWS_PER_PARAMETER * parameters, *_FIRST_ROWS), 2 * k * problem.fewest))
    densities: list[Mixture] = []
    for multiple, steps in _ROUNDS:
        sample = _sampled(problem, multiple * first, job)
        # Half of the work is left for the steps on all rows.
        each = steps * density_work(len(sample.rows), k, d, problem.form)
        affordable = max(1, int(job.work.limit / 2 / len(_ROUNDS) / each))
        if not densities:
            units = [np.ones(d), np.sqrt(_spreads(sample.rows, sample.weights))]
            densities = [_start(sample, k, units[i % 2], job) for i in range(min(starts, affordable))]
            if 1 < starts < affordable and problem.form != "tied" and len(sample.rows) >= k * problem.fewest:
                densities.append(_nested_start(sample, k, job))
        runs = [sample.run(density, steps, _RACE_TOLERANCE) for density in densities[:affordable]]
        runs.sort(key=lambda run: run.cost)
        densities = [sample.density(run.components) for run in runs[: -(len(runs) // -4)]]
    return densities[0]


def _settled_start(problem: Problem, starts: int, job: Job) -> Mixture:
    """The best k-means start, after EM on evener weights.

    With few rows per column, a row that stands for many bends its component to itself and then never leaves
    it. A race on samples would freeze in the same way.
    """
    tempered = problem.weights**_TEMPER
    even = replace(problem, weights=tempered / tempered.sum(), excess=np.zeros(len(tempered)))
    rows = problem.rows - problem.rows[0]
    centers = best_centers(rows, problem.weights, job.k, starts, job.rng, job.work)
    start = _narrow(problem.rows[0], rows, centers, np.ones(rows.shape[1]))
    return even.density(even.run(start, _SETTLING_STEPS, _RACE_TOLERANCE).components)


def _sampled(problem: Problem, size: int, job: Job) -> Problem:
    """About `size` of the rows, with every heavy one."""
    heavy, light = np.flatnonzero(problem.excess), np.flatnonzero(problem.excess == 0)
    if len(light) <= size:
        return problem
    mass = problem.weights[light].sum()
    reduction = Reduction(
        job.retained.scheme.kind,
        problem.rows[light],
        problem.weights[light] / mass,
        size,
        job.k,
        job.rng,
        False,
    )
    sample = sensitivity_sample(reduction)
    rows: Ints = np.concatenate([heavy, light[sample.rows]])
    weights = np.concatenate([problem.weights[heavy], sample.weights * mass])
    return replace(problem, rows=problem.rows[rows], weights=weights, excess=problem.excess[rows])


def _start(problem: Problem, k: int, units: Floats, job: Job) -> Mixture:
    """Components on rough k-means centres in these units."""
    rows = (problem.rows - problem.rows[0]) / units
    seeds = pilot_centers(Geometry(rows.shape[1]).flats(rows), problem.weights, k, job.rng).points
    return _narrow(problem.rows[0], rows, lloyd(rows, problem.weights, seeds, _LLOYD_STEPS, job.work), units)


def _nested_start(problem: Problem, k: int, job: Job) -> Mixture:
    """One component fewer, with the heaviest split into a core and a halo. k-means never nests clusters."""
    fewer = problem.run(_start(problem, k - 1, np.ones(len(problem.floor)), job), 1, 0).components
    heaviest = int(fewer.weights.argmax())
    picks = np.append(np.arange(len(fewer.weights)), heaviest)
    weights, covariances = fewer.weights[picks], fewer.covariances[picks]
    weights[[heaviest, -1]] /= 2
    covariances[heaviest] /= _NESTING
    covariances[-1] *= _NESTING
    return problem.density(Components(weights, fewer.means[picks], covariances))


def _narrow(origin: Floats, rows: Floats, centers: Floats, units: Floats) -> Mixture:
    """Components so narrow that the first step gives each row to its nearest. Both are about `origin`."""
    centers, width = np.unique(centers, axis=0), 1e-30 * max(np.abs(rows).max(), 1e-100)
    whiteners = np.tile(1 / (width * units), (len(centers), 1, 1))
    return mixture(np.full(len(centers), 1 / len(centers)), origin + centers * units, whiteners)
