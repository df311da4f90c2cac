"""A pool of the queries that users could ask: models fitted, well or badly, on small samples."""

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.methods.cells.frame import Frame
from corestream.numerics.sampling import drawn
from corestream.numerics.seeding import seed_rows
from corestream.numerics.sketches import (
    blocks_of,
    hard_mixture,
    likeliest_components,
    nearest_seeds,
    refined_seeds,
)

# Errors fall slowly with the pool's size, and a read's time grows with it. Wide rows or a large k get fewer.
CENTER_QUERIES = 200
MIXTURE_QUERIES = 100
LARGEST_SAMPLE = 1536


def pool_costs(rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator) -> Singles:
    """(queries, n) each row's cost under k-means queries and its φ under mixtures."""
    n, d = rows.shape
    blended = frame.coordinates(rows)
    raw, cumulative, k = blended * frame.raw, np.cumsum(weights), min(k, 64)
    blended_blocks, raw_blocks = (blocks_of(points, np.zeros(d), np.ones(d)) for points in (blended, raw))
    variance = weights @ (blended - weights @ blended) ** 2 + 1e-9

    def clusters(points: Floats) -> tuple[Floats, Labels]:
        count = int(rng.integers((k + 1) // 2, k * 3 // 2 + 2))
        seeds = (
            points[seed_rows(points, np.ones(len(points)), count, rng)]
            if rng.random() < 0.5
            else points[:count]
        )
        return refined_seeds(points, seeds, int(rng.integers(8)))

    def sample(least: int, most: int) -> Ints:
        return drawn(cumulative, int(least * (most / least) ** rng.random()), rng)

    shrink = min(1, 16 / k)
    centers = max(16, int(CENTER_QUERIES * shrink * min(1, (24 / d) ** 0.5)))
    mixtures = max(8, int(MIXTURE_QUERIES * shrink * min(1, (12 / d) ** 1.2)))
    costs = np.empty((centers + mixtures, n), np.float32)
    for query in range(centers):
        costs[query] = nearest_seeds(raw_blocks, clusters(raw[sample(12 * k, LARGEST_SAMPLE)])[0])[1][:n]
    for query in range(centers, len(costs)):
        some = sample(max(12 * k, 3 * d), max(LARGEST_SAMPLE, 24 * d))
        labels = clusters((raw if rng.random() < 0.6 else blended)[some])[1]
        mixture = hard_mixture(
            blended[some], labels, variance * 10 ** rng.uniform(-9, -1.5), int(rng.integers(4)) ** 2
        )
        costs[query] = likeliest_components(blended_blocks, *mixture)[1][:n]
    return costs
