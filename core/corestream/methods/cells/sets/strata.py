"""The strata of sets: the cells of the best query in a small pool, which also scores the items."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Geometry, Nearest, Sites, joined_sites
from corestream.geometry.lloyd import pilot_centers
from corestream.methods.base import Reduction
from corestream.methods.cells.sets.calibration import rake_cells
from corestream.methods.cells.sets.float32_costs import (
    Float32Costs,
    Float32Frame,
    choose_frame,
    normalize_costs,
)
from corestream.methods.cells.sets.pool import Pool, PoolPlan, build_pool, make_round
from corestream.numerics.ordering import kd_order, sort_by_label
from corestream.numerics.raking import rake
from corestream.numerics.sampling import (
    Sample,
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
# The ridge penalty with which a node is raked to its pool.
RIDGE = 0.05


@dataclass(frozen=True, eq=False)
class SetPool:
    geometry: Geometry
    sites: Sites
    k: int
    frame: Float32Frame

    @property
    def nbytes(self) -> int:
        return self.sites.points.nbytes + self.sites.colors.nbytes

    def costs(self, values: Floats) -> Floats32:
        return Float32Costs(self.geometry.flats(values), self.frame).measure(self.sites, self.k)


@dataclass(frozen=True, eq=False)
class SetStrata:
    job: Reduction
    flats: Flats
    frame: Float32Frame
    pool: Pool
    nearest: Nearest
    """Under the pool's best query, whose centres make the cells."""
    sensitivity: Floats
    landmark_distances: Floats32
    """(landmarks, n). Items that are alike in these are alike under any query, whatever their kind."""

    def order(self, probabilities: Floats, samples_per_leaf: float) -> Ints:
        """By cell, and within each cell by a k-d tree on the distances to the landmarks."""
        by_cell, starts = sort_by_label(self.nearest.labels, len(self.pool.best))
        embedding = np.ascontiguousarray(self.landmark_distances.T).take(by_cell, 0)
        return by_cell[kd_order(embedding, starts, probabilities[by_cell], samples_per_leaf)]

    def calibrate(self, sample: Sample) -> Sample:
        """Rakes to the cells and then to the pool."""
        costs = self.pool.costs
        weights = rake_cells(sample, self.flats, self.job.weights, self.pool.best, self.nearest)
        # The features are 1, which has no penalty, and each query's cost less its mean of 1.
        features = np.vstack([np.ones(len(weights), np.float32), costs[:, sample.rows] - 1]).T
        totals = np.r_[1, costs @ self.job.weights.astype(np.float32) - 1]
        weights = rake(weights, sample.probabilities, features, totals, np.r_[0, np.full(len(costs), RIDGE)])
        return replace(sample, weights=weights, groups=self.nearest.labels[sample.rows, None])

    def random_queries(self, rng: np.random.Generator) -> SetPool:
        """As large a pool as memory and time allow."""
        k = len(self.pool.best)
        weights = self.job.weights
        queries = min(MAX_POOL_COSTS / len(weights), MAX_POOL_WORK / (self.job.values.size * k))
        rounds = int(np.clip(queries // SERVED_POOL.per_round, NODE_POOL.rounds, SERVED_POOL.rounds))
        mass = weights + self.pool.max_shares
        made = [
            make_round(self.flats, weights, mass, k, SERVED_POOL, number, rng) for number in range(rounds)
        ]
        return SetPool(self.flats.geometry, joined_sites(list(chain(*made))), k, self.frame)


def stratify_sets(job: Reduction) -> SetStrata:
    flats = job.kind.geometry.flats(job.values)
    weights = job.weights
    k = min(job.k, MAX_CENTERS)
    pilot = pilot_centers(flats, weights, k, job.rng)
    (squared,) = flats.squared(pilot, k)
    frame = choose_frame(pilot, squared, weights)
    estimator = Float32Costs(flats, frame)
    pool = build_pool(flats, weights, estimator, weights + shares(weights * squared), k, NODE_POOL, job.rng)

    nearest = flats.nearest(pool.best)
    terms = (shares_within(nearest.labels, weights), weights * nearest.squared, weights * pool.costs.mean(0))
    sensitivity = shares(sum(map(shares, terms), WEIGHT_SHARE * weights))

    candidates = candidate_centers(flats, sensitivity + pool.max_shares, LANDMARKS, job.rng)
    costs = estimator.measure(joined_sites([pool.best.take(slice(LANDMARKS)), candidates]), 1)
    normalize_costs(costs, weights)
    if not job.served:  # Balancing adds this term from its own pool.
        sensitivity = shares(sensitivity + MAX_COST_SHARE * pool.max_shares)
    return SetStrata(job, flats, frame, pool, nearest, sensitivity, np.sqrt(costs, out=costs))
