"""The steps of the method, put together."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.geometry.crossings import candidates
from corestream.geometry.flats import Flats, Nearest, joined_sites
from corestream.geometry.lloyd import rough_centers
from corestream.methods.base import Reduction
from corestream.methods.set_cells.gauge import Gauge
from corestream.methods.set_cells.moments import cell_weights
from corestream.methods.set_cells.pool import Pool, Recipe, query_pool
from corestream.methods.stages import staged_sample
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.ordering import runs_of, split_order
from corestream.numerics.raking import raked
from corestream.numerics.sampling import (
    Sample,
    inclusion_probabilities,
    pivotal_sample,
    shares,
    shares_within,
)

# Twice the node's pool lowers its error by a twentieth, and so does a served pool of 2.5 times the size.
NODE_POOL = Recipe(rounds=2, samples=(384,), fitted=3, trials=6, steps=1, mixed=4, nudged=2, random=3)
SERVED_POOL = Recipe(
    rounds=14, samples=(256, 512, 1024), fitted=14, trials=8, steps=4, mixed=6, nudged=4, random=8
)
# The served pool is cut to hold at most this many costs, and to take about this many multiply-adds.
POOL_COSTS = 16_000_000
POOL_WORK = 5e9
# Queries of more centres than this make no better sample.
MOST_CENTERS = 48

# Beside shares of 1 each for the cells, the cost in the best query and the mean cost in the pool.
WEIGHT_SHARE = 3.0
# Beside 1 for all of those: an item's largest share of any query's cost.
PEAK_SHARE = 0.67
# Items are ordered by their distances to this many of the best centres, and as many crossings.
LANDMARKS = 6
# The order is refined until a stretch holds this many kept items.
STRETCH = 2.0
RIDGE = 0.05


def set_cells_sample(job: Reduction) -> Sample:
    """Importance sampling by a pool of queries, along an order of like items, and then raking."""
    return staged_sample(job, _node, _served)


@dataclass(frozen=True, eq=False)
class _Survey:
    """What is known of the items before any is chosen."""

    flats: Flats
    pool: Pool
    nearest: Nearest
    """In the pool's best query, whose centres make the cells."""
    sensitivity: Floats
    bearings: Singles
    """(landmarks, n) distances. Items that are alike in these are alike in any query, whatever their kind."""

    def order(self, probabilities: Floats) -> Ints:
        by_cell, starts = runs_of(self.nearest.labels, len(self.pool.best))
        bearings = np.ascontiguousarray(self.bearings.T).take(by_cell, 0)
        return by_cell[split_order(bearings, starts, probabilities[by_cell], STRETCH)]


def _surveyed(job: Reduction, recipe: Recipe) -> _Survey:
    flats, weights, rng = job.kind.geometry.flats(job.values), job.weights, job.rng
    k = min(job.k, MOST_CENTERS)
    rough = rough_centers(flats, weights, k, rng)
    squared = flats.squared(rough, k)[0]
    gauge = Gauge(flats, weights, rough, squared)
    pool = query_pool(flats, weights, gauge, weights + shares(weights * squared), k, recipe, rng)
    nearest = flats.nearest(pool.best)
    in_cell = shares_within(nearest.labels, weights)
    masses = (in_cell, weights * nearest.squared, weights * pool.costs.mean(0))
    sensitivity = shares(sum(map(shares, masses), WEIGHT_SHARE * weights))
    landmarks = [
        pool.best.take(slice(LANDMARKS)),
        candidates(flats, sensitivity + pool.peaks, LANDMARKS, rng),
    ]
    bearings = gauge.costs(joined_sites(landmarks), 1)[0]
    return _Survey(flats, pool, nearest, sensitivity, np.sqrt(bearings, out=bearings))


def _node(job: Reduction) -> Sample:
    survey = _surveyed(job, NODE_POOL)
    sensitivity, costs = survey.sensitivity + PEAK_SHARE * survey.pool.peaks, survey.pool.costs
    probabilities = inclusion_probabilities(sensitivity, job.size)
    sample = pivotal_sample(survey.order(probabilities), probabilities, job.weights, job.size, job.rng)
    weights = cell_weights(sample, survey.flats, job.weights, survey.pool.best, survey.nearest)
    features = np.vstack([np.ones(len(weights), np.float32), costs[:, sample.rows] - 1]).T
    totals = np.r_[1, costs @ job.weights.astype(np.float32) - 1]
    weights = raked(weights, sample.probabilities, features, totals, np.r_[0, np.full(len(costs), RIDGE)])
    return replace(sample, weights=weights, groups=survey.nearest.labels[sample.rows, None])


def _served(job: Reduction) -> Sample:
    queries = min(POOL_COSTS / len(job.weights), POOL_WORK / (job.values.size * min(job.k, MOST_CENTERS)))
    rounds = int(np.clip(queries // SERVED_POOL.per_round, NODE_POOL.rounds, SERVED_POOL.rounds))
    survey = _surveyed(job, replace(SERVED_POOL, rounds=rounds))
    return balanced_sample(
        survey.pool.costs, job.weights, survey.sensitivity, survey.order, job.size, job.rng
    )
