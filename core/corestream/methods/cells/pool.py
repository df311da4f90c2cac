"""A pool of the queries that users could ask: models fitted, well or badly, on small samples."""

from functools import partial

import numpy as np

from corestream.arrays import Floats, Labels, Singles
from corestream.methods.cells.frame import Frame
from corestream.numerics.sampling import drawn
from corestream.numerics.seeding import seed_rows
from corestream.numerics.sketches import (
    BLOCK,
    blocks_of,
    likeliest_components,
    nearest_seeds,
    refined_seeds,
    rough_mixture,
)
from corestream.numerics.threads import together

# Errors fall slowly as the pool grows, and a read's time grows with it.
CENTER_QUERIES = 200
DIAGONAL_QUERIES = 96
FULL_QUERIES = 112
# Models fitted on more rows than these differ little from each other.
LARGEST_CENTER_SAMPLE = 1536
LARGEST_MIXTURE_SAMPLE = 3072
# Past this many columns full components are dear, and are better spread over many small queries.
WIDE = 32
SLIM_QUERIES = 36
SLIM_K = 2
LARGEST_SLIM_SAMPLE = 1200
EM_STEPS = (0, 0, 1, 2, 4, 8, 24)
# A large sample is fitted this many blocks at a time.
EM_BLOCKS = 3
# One query in this many is priced by its square root, to stand for k-median and the robust losses.
TEMPERED = 6
# A label has 8 bits, and a query has up to 1.5 k parts.
_LARGEST_K = 64
# Every sample is a stretch of this many independent draws.
_DRAWS = 16384
# The pool is made in parts that can go to different cores.
_PARTS = 8


def pool_costs(rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator) -> Singles:
    """(queries, n) each row's cost under k-means queries and its φ under mixtures."""
    (n, d), k = rows.shape, min(k, _LARGEST_K)
    blended = frame.coordinates(rows)
    variance = weights @ (blended - weights @ blended) ** 2 + 1e-9
    blended_blocks, raw_blocks = (blocks_of(blended, np.zeros(d), scale) for scale in (np.ones(d), frame.raw))
    blended = blended.take(drawn(weights, _DRAWS, rng), 0)
    raw, standard = blended * frame.raw, blended / np.sqrt(variance)
    batch = BLOCK * max(EM_BLOCKS, -(-12 * max(k, d) // BLOCK))

    def center_costs(rng: np.random.Generator) -> Singles:
        centers = _clusters(raw[_sample(12 * k, LARGEST_CENTER_SAMPLE, rng)], k, rng)[0]
        return nearest_seeds(raw_blocks, centers)[1]

    def mixture_costs(diagonal: bool, rng: np.random.Generator) -> Singles:
        slim = d > WIDE and not diagonal
        some = _sample(max(12 * k, 3 * d), LARGEST_SLIM_SAMPLE if slim else LARGEST_MIXTURE_SAMPLE, rng)
        start = (raw, blended, standard)[rng.integers(3)][some]
        labels = _clusters(start[:batch] if len(start) >= 2 * batch else start, SLIM_K if slim else k, rng)[1]
        ridge, steps = variance * 10 ** rng.uniform(-9, -1.5), EM_STEPS[rng.integers(len(EM_STEPS))]
        mixture = rough_mixture(blended[some], labels, ridge, steps, diagonal)
        return likeliest_components(blended_blocks, *mixture, diagonal)[1]

    centers, diagonals, fulls = _pool_sizes(d, k)
    costs = np.empty((centers + diagonals + fulls, n), np.float32)

    def fill(first: int, rng: np.random.Generator) -> None:
        for query in range(first, len(costs), _PARTS):
            found = center_costs(rng) if query < centers else mixture_costs(query < centers + diagonals, rng)
            costs[query] = found[:n]

    together([partial(fill, *part) for part in enumerate(rng.spawn(_PARTS))])
    costs[::TEMPERED] = np.sqrt(costs[::TEMPERED])
    return costs


def _sample(least: int, most: int, rng: np.random.Generator) -> slice:
    count = int(least * (most / least) ** rng.random())
    start = int(rng.integers(_DRAWS - count))
    return slice(start, start + count)


def _pool_sizes(d: int, k: int) -> tuple[int, int, int]:
    """Fewer of each family as its queries get dearer."""
    shrink = min(1, 16 / k)
    return (
        max(16, int(CENTER_QUERIES * shrink * min(1, (24 / d) ** 0.5))),
        max(8, int(DIAGONAL_QUERIES * shrink * min(1, d / 24, 48 / d))),
        SLIM_QUERIES if d > WIDE else max(8, int(FULL_QUERIES * shrink * min(1, 14 / d))),
    )


def _clusters(points: Floats, k: int, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """About k centres, from a good or a careless start and a few Lloyd steps, and the points' labels."""
    count = int(rng.integers((k + 1) // 2, k * 3 // 2 + 2))
    seeds = (
        points[seed_rows(points, np.ones(len(points)), count, rng)] if rng.random() < 0.5 else points[:count]
    )
    return refined_seeds(points, seeds, int(rng.integers(8)))
