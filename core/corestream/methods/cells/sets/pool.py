"""A pool of k-means queries like those that users ask, and each item's cost under each."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Sites, joined_sites
from corestream.geometry.lloyd import greedy_seeds, lloyd_steps
from corestream.methods.cells.sets.float32_costs import Float32Costs, normalize_costs
from corestream.numerics.sampling import draw_rows, shares

# Queries are fitted on shares of a subsample from 1 down to this, so that some miss the small clusters.
MIN_FITTED_SHARE = 0.15


@dataclass(frozen=True)
class PoolPlan:
    """A pool is made in rounds. Each draws a new subsample, and makes four sorts of query from it."""

    rounds: int
    subsamples: tuple[int, ...]
    """The sizes of the rounds' subsamples, in turn."""
    fitted: int
    """Queries that are seeded with `trials` candidates for each centre, and take `steps` of Lloyd's."""
    trials: int
    steps: int
    mixed: int
    """Queries whose centres are drawn from all the fitted ones."""
    perturbed: int
    """Fitted queries whose centres are moved toward random candidates."""
    random: int
    """Queries of random candidates."""

    @property
    def per_round(self) -> int:
        return self.fitted + self.mixed + self.perturbed + self.random


@dataclass(frozen=True, eq=False)
class Pool:
    costs: Floats32
    """(queries, n), scaled to a weighted mean of 1 for each query."""
    max_shares: Floats
    """(n,) each item's largest share of any query's cost, scaled to sum to 1."""
    best: Sites
    """The fitted query with the least cost."""


def build_pool(
    flats: Flats,
    weights: Floats,
    estimator: Float32Costs,
    mass: Floats,
    k: int,
    plan: PoolPlan,
    rng: np.random.Generator,
) -> Pool:
    """The first subsample is drawn by `mass`. Later ones favour the items that earlier queries found costly.

    That brings rare, distant clusters into the queries, one scale of distance after another.
    """
    costs = np.empty((plan.rounds, plan.per_round, len(flats)), np.float32)
    fitted: list[tuple[float, Sites]] = []
    max_costs = np.zeros(len(flats), np.float32)
    for number in range(plan.rounds):
        queries = make_round(flats, weights, mass, k, plan, number, rng)
        costs[number] = estimator.measure(joined_sites(queries), k)
        means = normalize_costs(costs[number], weights)
        fitted += zip(means[: plan.fitted], queries, strict=False)
        np.maximum(max_costs, costs[number].max(0), out=max_costs)
        max_shares = shares(weights * max_costs)
        mass = weights + max_shares
    _, best = min(fitted, key=lambda pair: pair[0])
    return Pool(costs.reshape(-1, len(flats)), max_shares, best)


def make_round(
    flats: Flats,
    all_weights: Floats,
    mass: Floats,
    k: int,
    plan: PoolPlan,
    number: int,
    rng: np.random.Generator,
) -> list[Sites]:
    """The fitted queries one by one, and then the centres of all the others together."""
    rows = draw_rows(mass, max(plan.subsamples[number % len(plan.subsamples)], 4 * k), rng)
    weights = all_weights[rows] / mass[rows]
    rows[0] = flats.lengths.argmin()  # With colours, centres that serve the shortest set serve every set.
    subsample = flats.take(rows)
    kept_shares = np.geomspace(1, MIN_FITTED_SHARE, plan.fitted)[:, None]
    weightings = weights * (rng.random((plan.fitted, len(subsample))) < kept_shares)
    seeds = greedy_seeds(subsample, weightings, k, plan.trials, rng)
    fitted = [
        lloyd_steps(subsample, own, start, plan.steps) for own, start in zip(weightings, seeds, strict=True)
    ]
    centers = joined_sites(fitted)
    candidates = candidate_centers(subsample, weights, (plan.perturbed + plan.random) * k, rng)

    picks = np.array([rng.permutation(len(centers))[:k] for _ in range(plan.mixed)]).reshape(-1, k)
    mixed = centers.take(picks.ravel())
    perturbed = centers.take(np.arange(plan.perturbed * k) % len(centers))
    count = len(perturbed)
    perturbed.points[:] += (candidates.points[:count] - perturbed.points) * rng.random((count, 1)) ** 2 / 2
    others = joined_sites([mixed, perturbed, candidates.take(slice(count, None))])
    if subsample.geometry.colored:  # Each query must serve every set.
        others.colors[::k] %= subsample.lengths.min()
    return [*fitted, others]
