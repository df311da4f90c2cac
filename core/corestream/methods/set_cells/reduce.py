"""The steps of the method, put together.

1. Make a pool of queries (`pool.py`). The centres of the best one partition the items into cells.
2. Estimate each item's sensitivity from its costs under the pool.
3. Sample along a k-d order, which stratifies the sample.
4. Rake a node to the moments of its cells (`calibration.py`), or balance a served coreset against the pool.
"""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Nearest, joined_sites
from corestream.geometry.lloyd import pilot_centers
from corestream.methods.base import Reduction
from corestream.methods.set_cells.calibration import rake_cells
from corestream.methods.set_cells.float32_costs import Float32Costs
from corestream.methods.set_cells.pool import Pool, PoolPlan, build_pool
from corestream.methods.stages import staged_sample
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.ordering import kd_order, sort_by_label
from corestream.numerics.raking import rake
from corestream.numerics.sampling import (
    Sample,
    inclusion_probabilities,
    pivotal_sample,
    shares,
    shares_within,
)

# Larger pools gain little: errors fall by 5% with twice the node's pool, or 2.5 times the served one.
NODE_POOL = PoolPlan(rounds=2, subsamples=(384,), fitted=3, trials=6, steps=1, mixed=4, perturbed=2, random=3)
SERVED_POOL = PoolPlan(
    rounds=14, subsamples=(256, 512, 1024), fitted=14, trials=8, steps=4, mixed=6, perturbed=4, random=8
)
# The served pool has fewer rounds if it would hold more costs than this, or take more multiply-adds.
MAX_POOL_COSTS = 16_000_000
MAX_POOL_WORK = 5e9
# Queries of more centres than this make no better sample.
MAX_CENTERS = 48

# Sensitivity ∝ WEIGHT_SHARE × weight + share of the cell's weight + cost under the best query + mean cost
# over the pool, where each of the four terms sums to 1 over the items.
WEIGHT_SHARE = 3.0
# A node samples by the sensitivity + this × the item's largest share of any query's cost. Each sums to 1.
MAX_COST_SHARE = 0.67
# Items are ordered by their distances to this many centres of the best query, and as many candidates.
LANDMARKS = 6
# Each leaf of the k-d order holds about this many sampled items.
SAMPLES_PER_LEAF = 2.0
# The ridge penalty with which a node is raked to its pool.
RIDGE = 0.05


def set_cells_sample(job: Reduction) -> Sample:
    """Importance sampling by a pool of queries, along an order of like items, and then raking."""
    return staged_sample(job, _sample_node, _sample_served)


@dataclass(frozen=True, eq=False)
class _Scores:
    """What is known of the items before any is sampled."""

    flats: Flats
    pool: Pool
    nearest: Nearest
    """Under the pool's best query, whose centres make the cells."""
    sensitivity: Floats
    landmark_distances: Floats32
    """(landmarks, n). Items that are alike in these are alike under any query, whatever their kind."""

    def order(self, probabilities: Floats) -> Ints:
        """By cell, and within each cell by a k-d tree on the distances to the landmarks."""
        by_cell, starts = sort_by_label(self.nearest.labels, len(self.pool.best))
        embedding = np.ascontiguousarray(self.landmark_distances.T).take(by_cell, 0)
        return by_cell[kd_order(embedding, starts, probabilities[by_cell], SAMPLES_PER_LEAF)]


def _score_items(job: Reduction, plan: PoolPlan) -> _Scores:
    flats = job.kind.geometry.flats(job.values)
    weights = job.weights
    k = min(job.k, MAX_CENTERS)
    pilot = pilot_centers(flats, weights, k, job.rng)
    (squared,) = flats.squared(pilot, k)
    estimator = Float32Costs(flats, weights, pilot, squared)
    pool = build_pool(flats, weights, estimator, weights + shares(weights * squared), k, plan, job.rng)

    nearest = flats.nearest(pool.best)
    terms = (shares_within(nearest.labels, weights), weights * nearest.squared, weights * pool.costs.mean(0))
    sensitivity = shares(sum(map(shares, terms), WEIGHT_SHARE * weights))

    candidates = candidate_centers(flats, sensitivity + pool.max_shares, LANDMARKS, job.rng)
    costs, _ = estimator.measure(joined_sites([pool.best.take(slice(LANDMARKS)), candidates]), 1)
    return _Scores(flats, pool, nearest, sensitivity, np.sqrt(costs, out=costs))


def _sample_node(job: Reduction) -> Sample:
    """Samples along the order, and rakes to the cells and then to the pool."""
    scores = _score_items(job, NODE_POOL)
    pool = scores.pool
    probabilities = inclusion_probabilities(scores.sensitivity + MAX_COST_SHARE * pool.max_shares, job.size)
    sample = pivotal_sample(scores.order(probabilities), probabilities, job.weights, job.size, job.rng)
    weights = rake_cells(sample, scores.flats, job.weights, pool.best, scores.nearest)

    # The features are 1, which has no penalty, and each query's cost less its mean of 1.
    features = np.vstack([np.ones(len(weights), np.float32), pool.costs[:, sample.rows] - 1]).T
    totals = np.r_[1, pool.costs @ job.weights.astype(np.float32) - 1]
    weights = rake(weights, sample.probabilities, features, totals, np.r_[0, np.full(len(pool.costs), RIDGE)])
    return replace(sample, weights=weights, groups=scores.nearest.labels[sample.rows, None])


def _sample_served(job: Reduction) -> Sample:
    """Balances the sample against as large a pool as memory and time allow."""
    work_per_query = job.values.size * min(job.k, MAX_CENTERS)
    queries = min(MAX_POOL_COSTS / len(job.weights), MAX_POOL_WORK / work_per_query)
    rounds = int(np.clip(queries // SERVED_POOL.per_round, NODE_POOL.rounds, SERVED_POOL.rounds))
    scores = _score_items(job, replace(SERVED_POOL, rounds=rounds))
    return balanced_sample(
        scores.pool.costs, job.weights, scores.sensitivity, scores.order, job.size, job.rng
    )
