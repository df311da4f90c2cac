"""A pool of queries like those that users ask: k-means and mixtures fitted, well or badly, on subsamples."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Labels
from corestream.methods.cells.points.frame import Frame, Projection
from corestream.numerics.pilot_models import (
    BLOCK,
    PilotMixture,
    center_costs,
    component_costs,
    fit_pilot_mixture,
    run_lloyd,
    to_blocks,
)
from corestream.numerics.sampling import draw_rows
from corestream.numerics.seeding import kmeans_plusplus
from corestream.numerics.threads import together

# The most queries of each family. Errors fall slowly as the pool grows, and a read's time grows with it.
KMEANS_QUERIES = 200
DIAGONAL_QUERIES = 96
FULL_QUERIES = 112
# The largest subsamples. Models that are fitted on more rows differ little from each other.
MAX_KMEANS_ROWS = 1536
MAX_MIXTURE_ROWS = 3072
# Past WIDE columns a full covariance is costly, so there are WIDE_QUERIES of about WIDE_K components each.
WIDE = 32
WIDE_QUERIES = 36
WIDE_K = 2
MAX_WIDE_ROWS = 1200
# Each mixture takes one of these numbers of EM steps, on mini-batches of at least this many blocks.
EM_STEPS = (0, 0, 1, 2, 4, 8, 24)
EM_BLOCKS = 3
# One query in this many has the square root of its costs, to stand for k-median and the robust losses.
SQUARE_ROOT_EVERY = 6
# A label has 8 bits, and a query has up to 1.5 k centres or components.
_MAX_K = 64
# Rows are drawn this many times by weight, and every subsample is a slice of those draws.
_DRAWS = 16384
# The pool is made in this many parts, which can run on different cores.
_PARTS = 8


@dataclass(frozen=True, eq=False)
class PointPool:
    projection: Projection | None
    frame: Frame
    queries: list[Floats | PilotMixture]
    """Centres in raw units, or mixtures in the frame's."""

    @property
    def nbytes(self) -> int:
        arrays = [query.transforms if isinstance(query, PilotMixture) else query for query in self.queries]
        arrays += [self.frame.subsample, *([self.projection.axes] if self.projection else [])]
        return sum(array.nbytes for array in arrays)

    def costs(self, values: Floats) -> Floats32:
        """Squared distances, or a pilot mixture's scores."""
        rows = values if self.projection is None else self.projection.apply(values)
        coordinates = self.frame.coordinates(rows)
        blocks = to_blocks(coordinates)
        raw_blocks = to_blocks(coordinates, scale=self.frame.to_raw)
        costs = np.empty((len(self.queries), len(rows)), np.float32)

        def fill_part(first: int) -> None:
            for query, line in zip(self.queries[first::_PARTS], costs[first::_PARTS], strict=True):
                if isinstance(query, PilotMixture):
                    line[:] = component_costs(blocks, query)[: len(rows)]
                else:
                    line[:] = center_costs(raw_blocks, query)[: len(rows)]

        together([partial(fill_part, first) for first in range(_PARTS)])
        np.sqrt(costs[::SQUARE_ROOT_EVERY], out=costs[::SQUARE_ROOT_EVERY])
        return costs


def fit_pool(
    rows: Floats,
    weights: Floats,
    projection: Projection | None,
    frame: Frame,
    k: int,
    rng: np.random.Generator,
) -> PointPool:
    d = rows.shape[1]
    k = min(k, _MAX_K)
    coordinates = frame.coordinates(rows)
    variance = weights @ (coordinates - weights @ coordinates) ** 2 + 1e-9
    draws = coordinates.take(draw_rows(weights, _DRAWS, rng), 0)
    raw_draws = draws * frame.to_raw
    standardized_draws = draws / np.sqrt(variance)
    batch = BLOCK * max(EM_BLOCKS, -(-12 * max(k, d) // BLOCK))

    def fit_centers(rng: np.random.Generator) -> Floats:
        return _random_kmeans(raw_draws[_random_slice(12 * k, MAX_KMEANS_ROWS, rng)], k, rng)[0]

    def fit_mixture(diagonal: bool, rng: np.random.Generator) -> PilotMixture:
        wide = d > WIDE and not diagonal
        subsample = _random_slice(max(12 * k, 3 * d), MAX_WIDE_ROWS if wide else MAX_MIXTURE_ROWS, rng)
        start = (raw_draws, draws, standardized_draws)[rng.integers(3)][subsample]
        _, labels = _random_kmeans(
            start[:batch] if len(start) >= 2 * batch else start, WIDE_K if wide else k, rng
        )
        ridge = variance * 10 ** rng.uniform(-9, -1.5)
        steps = EM_STEPS[rng.integers(len(EM_STEPS))]
        return fit_pilot_mixture(draws[subsample], labels, ridge, steps, diagonal)

    kmeans, diagonal, full = _pool_sizes(d, k)
    count = kmeans + diagonal + full

    def fit_part(first: int, rng: np.random.Generator) -> list[Floats | PilotMixture]:
        return [
            fit_centers(rng) if query < kmeans else fit_mixture(query < kmeans + diagonal, rng)
            for query in range(first, count, _PARTS)
        ]

    parts = together([partial(fit_part, *part) for part in enumerate(rng.spawn(_PARTS))])
    return PointPool(projection, frame, [parts[query % _PARTS][query // _PARTS] for query in range(count)])


def _random_slice(shortest: int, longest: int, rng: np.random.Generator) -> slice:
    """A slice of the draws, of log-uniform length."""
    length = int(shortest * (longest / shortest) ** rng.random())
    start = int(rng.integers(_DRAWS - length))
    return slice(start, start + length)


def _pool_sizes(d: int, k: int) -> tuple[int, int, int]:
    """The numbers of k-means, diagonal and full queries. A family shrinks as its queries get costly."""
    shrink = min(1, 16 / k)
    return (
        max(16, int(KMEANS_QUERIES * shrink * min(1, (24 / d) ** 0.5))),
        max(8, int(DIAGONAL_QUERIES * shrink * min(1, d / 24, 48 / d))),
        WIDE_QUERIES if d > WIDE else max(8, int(FULL_QUERIES * shrink * min(1, 14 / d))),
    )


def _random_kmeans(rows: Floats, k: int, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """k/2 to 3k/2 centres and the rows' labels, from k-means++ or random seeds and 0 to 7 Lloyd's steps."""
    count = int(rng.integers((k + 1) // 2, k * 3 // 2 + 2))
    seeds = (
        rows[kmeans_plusplus(rows, np.ones(len(rows)), count, rng)] if rng.random() < 0.5 else rows[:count]
    )
    return run_lloyd(rows, seeds, int(rng.integers(8)))
