"""A pool of queries like those that users ask: k-means and mixtures fitted, well or badly, on subsamples."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Labels
from corestream.methods.base import Reduction
from corestream.methods.cells.embedding import MAX_POOL_K
from corestream.methods.cells.points.frame import Frame
from corestream.numerics.pilot_models import (
    BLOCK,
    PilotMixture,
    PilotQueries,
    fit_pilot_mixture,
    query_costs,
    run_lloyd,
    stack_queries,
    to_blocks,
)
from corestream.numerics.sampling import draw_rows
from corestream.numerics.seeding import kmeans_plusplus
from corestream.numerics.threads import together

# Rows are drawn this many times by weight, and every subsample is a slice of those draws.
_DRAWS = 16384
# The pool is made in this many parts, which can run on different cores.
_PARTS = 8


@dataclass(frozen=True, eq=False)
class PointPool:
    frame: Frame
    queries: PilotQueries
    """Centres in raw units, and mixtures in the frame's."""

    @property
    def nbytes(self) -> int:
        axes = self.frame.projection.axes.nbytes if self.frame.projection else 0
        return axes + sum(np.asarray(array).nbytes for array in self.queries)

    def costs(self, values: Floats) -> Floats32:
        blocks = to_blocks(self.frame.project(values), self.frame.origin, self.frame.scale)
        costs = query_costs(blocks, self.frame.to_raw, self.queries, len(values))
        np.sqrt(costs[::6], out=costs[::6])  # These stand for k-median and the robust losses.
        return costs


def fit_pool(rows: Floats, frame: Frame, job: Reduction, rng: np.random.Generator) -> PointPool:
    tuning = job.tuning
    d = rows.shape[1]
    coordinates = frame.coordinates(rows)
    variance = job.weights @ (coordinates - job.weights @ coordinates) ** 2 + 1e-9
    draws = coordinates.take(draw_rows(job.weights, _DRAWS, rng), 0)
    raw_draws = draws * frame.to_raw
    standardized_draws = draws / np.sqrt(variance)

    def fit_centers(k: float, rng: np.random.Generator) -> Floats:
        return _random_kmeans(raw_draws[_random_slice(12 * k, 1536, rng)], k, rng)[0]

    def fit_mixture(k: float, rng: np.random.Generator) -> PilotMixture:
        # Fits on few more rows than columns for each component are the hardest to foresee.
        least = k * (d + 1)
        subsample = _random_slice(least, min(24 * least, 3072), rng)
        start = (raw_draws, draws, standardized_draws)[rng.integers(3)][subsample]
        batch = BLOCK * max(3, int(2 * least // BLOCK))
        _, labels = _random_kmeans(start[:batch] if len(start) >= 2 * batch else start, k, rng)
        ridge = variance * 10 ** rng.uniform(-9, -1.5)
        return fit_pilot_mixture(draws[subsample], labels, ridge, int(rng.choice([0, 1, 2, 4, 24])))

    fits = []
    k = min(job.k, MAX_POOL_K)
    for fit, count, work in (
        (fit_centers, tuning.kmeans_queries, 2 * d),
        (fit_mixture, tuning.mixture_queries, d * (d + 1) / 2),
    ):
        shrink = min(1, (tuning.pool_work / max(count * k * work, 1)) ** 0.5)
        fits += [partial(fit, max(k * shrink, 1))] * math.ceil(count * shrink)

    def fit_part(first: int, rng: np.random.Generator) -> list[Floats | PilotMixture]:
        return [fit(rng) for fit in fits[first::_PARTS]]

    parts = together([partial(fit_part, *part) for part in enumerate(rng.spawn(_PARTS))])
    queries = [parts[query % _PARTS][query // _PARTS] for query in range(len(fits))]
    centers = [query for query in queries if not isinstance(query, PilotMixture)]
    mixtures = [query for query in queries if isinstance(query, PilotMixture)]
    return PointPool(frame, stack_queries(centers, mixtures))


def _random_slice(shortest: float, longest: float, rng: np.random.Generator) -> slice:
    """A slice of the draws, of log-uniform length."""
    length = int(shortest * (longest / shortest) ** rng.random())
    start = int(rng.integers(_DRAWS - length))
    return slice(start, start + length)


def _random_kmeans(rows: Floats, k: float, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """k/2 to 2k centres and the rows' labels, from k-means++ or random seeds and 0 to 7 Lloyd's steps."""
    count = int(rng.uniform(k / 2, 2 * k)) + 1
    seeds = (
        rows[kmeans_plusplus(rows, np.ones(len(rows)), count, rng)] if rng.random() < 0.5 else rows[:count]
    )
    return run_lloyd(rows, seeds, int(rng.integers(8)))
