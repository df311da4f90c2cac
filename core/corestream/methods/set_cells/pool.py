"""A pool of the queries that users could ask, and what each costs each item."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Singles
from corestream.geometry.crossings import candidates
from corestream.geometry.flats import Flats, Sites, joined_sites
from corestream.geometry.lloyd import seeded, stepped
from corestream.methods.set_cells.gauge import Gauge
from corestream.numerics.sampling import drawn, shares

# Queries are fitted on parts of a sample, down to this one, so that some miss the smaller groups.
LEAST_PART = 0.15


@dataclass(frozen=True)
class Recipe:
    """A pool is made in rounds, each from a fresh sample, with this many queries of each sort."""

    rounds: int
    samples: tuple[int, ...]
    """The sizes of the rounds' samples, in turn."""
    fitted: int
    """Seeded with `trials` tries per centre and moved by `steps` of Lloyd's, each on a part of the sample."""
    trials: int
    steps: int
    mixed: int
    """Drawn from the centres of the fitted ones."""
    nudged: int
    """A fitted one, with its centres moved toward random places."""
    random: int

    @property
    def per_round(self) -> int:
        return self.fitted + self.mixed + self.nudged + self.random


@dataclass(frozen=True, eq=False)
class Pool:
    costs: Singles
    """(queries, n), each over its weighted mean."""
    peaks: Floats
    """(n,) each item's largest share of any query's cost, scaled to sum to 1."""
    best: Sites
    """The fitted query with the least cost."""


def query_pool(
    flats: Flats,
    weights: Floats,
    gauge: Gauge,
    mass: Floats,
    k: int,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Pool:
    """The first sample is drawn by `mass`. Later ones favour the items that earlier queries found costly.

    That brings rare, distant groups into the queries, one scale of distance after another.
    """
    costs = np.empty((recipe.rounds, recipe.per_round, len(flats)), np.float32)
    scored: list[tuple[float, Sites]] = []
    largest, shortest = np.zeros(len(flats), np.float32), flats.lengths.argmin()
    for turn in range(recipe.rounds):
        rows = drawn(mass, max(recipe.samples[turn % len(recipe.samples)], 4 * k), rng)
        stand_for = weights[rows] / mass[rows]
        rows[0] = shortest
        queries = _queries(flats.take(rows), stand_for, k, recipe, rng)
        costs[turn], means = gauge.costs(joined_sites(queries), k)
        scored += zip(means[: recipe.fitted], queries, strict=False)
        peaks = shares(weights * np.maximum(largest, costs[turn].max(0), out=largest))
        mass = weights + peaks
    return Pool(costs.reshape(-1, len(flats)), peaks, min(scored, key=lambda pair: pair[0])[1])


def _queries(sample: Flats, weights: Floats, k: int, recipe: Recipe, rng: np.random.Generator) -> list[Sites]:
    """The fitted queries one by one, and then all the others together."""
    kept = np.geomspace(1, LEAST_PART, recipe.fitted)[:, None]
    parts = weights * (rng.random((recipe.fitted, len(sample))) < kept)
    starts = seeded(sample, parts, k, recipe.trials, rng)
    fitted = [stepped(sample, part, start, recipe.steps) for part, start in zip(parts, starts, strict=True)]
    centers = joined_sites(fitted)
    places = candidates(sample, weights, (recipe.nudged + recipe.random) * k, rng)

    picks = np.array([rng.permutation(len(centers))[:k] for _ in range(recipe.mixed)]).reshape(-1, k)
    nudged = centers.take(np.arange(recipe.nudged * k) % len(centers))
    nudged.points[:] += (places.points[: len(nudged)] - nudged.points) * rng.random((len(nudged), 1)) ** 2 / 2
    others = joined_sites([centers.take(picks.ravel()), nudged, places.take(slice(len(nudged), None))])
    if sample.geometry.colored:  # Each query must serve every set.
        others.colors[::k] %= sample.lengths.min()
    return [*fitted, others]
