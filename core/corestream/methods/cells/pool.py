"""A pool of queries like those that users ask: k-means and mixtures fitted, well or badly, on subsamples."""

from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Labels
from corestream.methods.cells.frame import Frame
from corestream.numerics.pilot_models import (
    BLOCK,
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


def pool_costs(rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator) -> Floats32:
    """(queries, n) each row's cost under each query: a squared distance, or a pilot mixture's score."""
    n, d = rows.shape
    k = min(k, _MAX_K)
    coordinates = frame.coordinates(rows)
    variance = weights @ (coordinates - weights @ coordinates) ** 2 + 1e-9
    blocks = to_blocks(coordinates)
    raw_blocks = to_blocks(coordinates, scale=frame.to_raw)
    draws = coordinates.take(draw_rows(weights, _DRAWS, rng), 0)
    raw_draws = draws * frame.to_raw
    standardized_draws = draws / np.sqrt(variance)
    batch = BLOCK * max(EM_BLOCKS, -(-12 * max(k, d) // BLOCK))

    def kmeans_costs(rng: np.random.Generator) -> Floats32:
        centers, _ = _random_kmeans(raw_draws[_random_slice(12 * k, MAX_KMEANS_ROWS, rng)], k, rng)
        return center_costs(raw_blocks, centers)

    def mixture_costs(diagonal: bool, rng: np.random.Generator) -> Floats32:
        wide = d > WIDE and not diagonal
        subsample = _random_slice(max(12 * k, 3 * d), MAX_WIDE_ROWS if wide else MAX_MIXTURE_ROWS, rng)
        start = (raw_draws, draws, standardized_draws)[rng.integers(3)][subsample]
        _, labels = _random_kmeans(
            start[:batch] if len(start) >= 2 * batch else start, WIDE_K if wide else k, rng
        )
        ridge = variance * 10 ** rng.uniform(-9, -1.5)
        steps = EM_STEPS[rng.integers(len(EM_STEPS))]
        return component_costs(blocks, fit_pilot_mixture(draws[subsample], labels, ridge, steps, diagonal))

    kmeans, diagonal, full = _pool_sizes(d, k)
    costs = np.empty((kmeans + diagonal + full, n), np.float32)

    def fill_part(first: int, rng: np.random.Generator) -> None:
        for query in range(first, len(costs), _PARTS):
            padded = kmeans_costs(rng) if query < kmeans else mixture_costs(query < kmeans + diagonal, rng)
            costs[query] = padded[:n]

    together([partial(fill_part, *part) for part in enumerate(rng.spawn(_PARTS))])
    np.sqrt(costs[::SQUARE_ROOT_EVERY], out=costs[::SQUARE_ROOT_EVERY])
    return costs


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
