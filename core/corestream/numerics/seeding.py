"""k-means++ seeding."""

import numpy as np

from corestream.arrays import Floats, Ints, Labels
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.sketches import refined_seeds


def seed_rows(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Up to k distinct rows, each drawn by weight × squared distance to those before it."""
    return _seeds(np.ascontiguousarray(rows.T), weights, rng.random(k))


def rough_clusters(rows: Floats, k: int, steps: int, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """Up to k centres for rows of equal weight, seeded and moved by Lloyd's steps, and each row's nearest."""
    return refined_seeds(rows, rows[seed_rows(rows, np.ones(len(rows)), k, rng)], steps)


@vector_kernel
def _seeds(columns: Floats, weights: Floats, draws: Floats) -> Ints:
    d, n = columns.shape
    seeds = np.empty(len(draws), np.int64)
    mass, squared = weights.copy(), np.empty(n)
    for j in range(len(draws)):
        total = 0.0
        for i in range(n):
            total += mass[i]
        if not total > 0:
            return seeds[:j]
        left, pick = draws[j] * total, 0
        for i in range(n):
            if mass[i] > 0:
                pick, left = i, left - mass[i]
                if left < 0:
                    break
        seeds[j] = pick
        squared[:] = 0.0
        for c in range(d):
            column, center = columns[c], columns[c, pick]
            for i in range(n):
                squared[i] += (column[i] - center) ** 2
        for i in range(n):
            mass[i] = weights[i] * squared[i] if j == 0 else min(mass[i], weights[i] * squared[i])
    return seeds
