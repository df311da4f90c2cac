"""A pool of k-means queries like those that users ask, and each item's cost under each."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Geometry, Sites, joined_sites
from corestream.geometry.lloyd import greedy_seeds, lloyd_steps
from corestream.methods.cells.sets.float32_costs import Float32Costs, Float32Frame, normalize_costs
from corestream.numerics.sampling import draw_rows, shares

# Queries are fitted on shares of a subsample from 1 down to this, so that some miss the small clusters.
MIN_FITTED_SHARE = 0.15


@dataclass(frozen=True)
class _Round:
    """A pool is made in rounds. Each draws a new subsample, and makes four sorts of query from it."""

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


_PILOT_ROUND = _Round(fitted=3, trials=6, steps=1, mixed=4, perturbed=2, random=3)
_SERVED_ROUND = _Round(fitted=14, trials=8, steps=4, mixed=6, perturbed=4, random=8)


@dataclass(frozen=True, eq=False)
class SetPool:
    geometry: Geometry
    frame: Float32Frame
    sites: Sites
    k: int

    @property
    def nbytes(self) -> int:
        return self.sites.points.nbytes + self.sites.colors.nbytes

    def costs(self, values: Floats) -> Floats32:
        return Float32Costs(self.geometry.flats(values), self.frame).measure(self.sites, self.k)


def fit_pool(
    flats: Flats, weights: Floats, mass: Floats, frame: Float32Frame, k: int, rng: np.random.Generator
) -> SetPool:
    """Subsamples are drawn by `mass`. There are fewer rounds where costs would take much memory or time."""
    queries = min(16e6 / len(flats), 5e9 / (flats.rows.size * k))
    sites = []
    for number in range(int(np.clip(queries // 32, 2, 14))):
        sites += _make_round(flats, weights, mass, 256 << number % 3, k, _SERVED_ROUND, rng)
    return SetPool(flats.geometry, frame, joined_sites(sites), k)


def pilot_pool(
    flats: Flats,
    weights: Floats,
    estimator: Float32Costs,
    cost_shares: Floats,
    k: int,
    rng: np.random.Generator,
) -> tuple[Floats32, Sites]:
    """The costs (queries, n) of a few queries over their means, and the fitted query that costs least.

    Each round favours the items that were costly so far, starting from `cost_shares`. That brings rare,
    distant clusters into the queries, one scale of distance after another.
    """
    costs = []
    fitted: list[tuple[float, Sites]] = []
    max_costs = np.zeros(len(flats), np.float32)
    for _ in range(2):
        queries = _make_round(flats, weights, weights + cost_shares, 384, k, _PILOT_ROUND, rng)
        costs.append(estimator.measure(joined_sites(queries), k))
        fitted += zip(normalize_costs(costs[-1], weights), queries[:-1], strict=False)
        np.maximum(max_costs, costs[-1].max(0), out=max_costs)
        cost_shares = shares(weights * max_costs)
    return np.concatenate(costs), min(fitted, key=lambda pair: pair[0])[1]


def _make_round(
    flats: Flats,
    all_weights: Floats,
    mass: Floats,
    count: int,
    k: int,
    plan: _Round,
    rng: np.random.Generator,
) -> list[Sites]:
    """From `count` items: the fitted queries one by one, and then the centres of all the others together."""
    rows = draw_rows(mass, max(count, 4 * k), rng)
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
