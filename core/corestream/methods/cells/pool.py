"""A pool of the queries that users could ask: models fitted, well or badly, on small samples."""

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.methods.cells.frame import Frame
from corestream.numerics.sampling import drawn
from corestream.numerics.seeding import seed_rows
from corestream.numerics.sketches import (
    blocks_of,
    likeliest_components,
    nearest_seeds,
    refined_seeds,
    rough_mixture,
)

# Errors fall slowly with the pool's size, and a read's time grows with it. Wide rows or a large k get fewer.
CENTER_QUERIES = 200
DIAGONAL_QUERIES = 96
FULL_QUERIES = 112
LARGEST_MIXTURE_SAMPLE = 3072
EM_STEPS = (0, 0, 1, 2, 4, 8, 24)
TEMPERED = 6
LARGEST_SAMPLE = 1536


def pool_costs(rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator) -> Singles:
    """(queries, n) each row's cost under k-means queries and its φ under mixtures."""
    n, d = rows.shape
    blended = frame.coordinates(rows)
    raw, cumulative, k = blended * frame.raw, np.cumsum(weights), min(k, 64)
    blended_blocks, raw_blocks = (blocks_of(points, np.zeros(d), np.ones(d)) for points in (blended, raw))
    variance = weights @ (blended - weights @ blended) ** 2 + 1e-9
    standard = blended / np.sqrt(variance)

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

    # Each family gets about the same work at any width and k.
    shrink = min(1, 16 / k)
    centers = max(16, int(CENTER_QUERIES * shrink * min(1, (24 / d) ** 0.5)))
    diagonals = max(8, int(DIAGONAL_QUERIES * shrink * min(1, d / 24, 48 / d)))
    fulls = max(8, int(FULL_QUERIES * shrink * min(1, 14 / d, 700 / d**2)))
    costs = np.empty((centers + diagonals + fulls, n), np.float32)
    for query in range(centers):
        costs[query] = nearest_seeds(raw_blocks, clusters(raw.take(sample(12 * k, LARGEST_SAMPLE), 0))[0])[1][
            :n
        ]
    for query in range(centers, len(costs)):
        diagonal = query < centers + diagonals
        some = sample(max(12 * k, 3 * d), max(LARGEST_MIXTURE_SAMPLE, 24 * d))
        labels = clusters((raw, blended, standard)[rng.integers(3)].take(some, 0))[1]
        ridge = variance * 10 ** rng.uniform(-9, -1.5)
        mixture = rough_mixture(blended.take(some, 0), labels, ridge, int(rng.choice(EM_STEPS)), diagonal)
        costs[query] = likeliest_components(blended_blocks, *mixture, diagonal)[1][:n]
    # Robust losses, and mixtures with a wide component for the tails, grow more slowly than these.
    costs[::TEMPERED] = np.sqrt(costs[::TEMPERED])
    return costs
