"""k-means++ seeding of plain rows."""

import numpy as np

from corestream.arrays import Floats, Ints, Labels
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import subroutine, vector_kernel
from corestream.numerics.pilot_models import run_lloyd

_RUN = 64


def kmeans_plusplus(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Ints:
    """The positions of up to k distinct rows, each drawn by weight × squared distance to those before it."""
    return _draw_seeds(np.ascontiguousarray(rows.T), weights, rng.random(k))


def fit_pilot_kmeans(rows: Floats, k: int, steps: int, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """Up to k centres for rows of equal weight, after `steps` of Lloyd's, and each row's nearest centre."""
    return run_lloyd(rows, rows[kmeans_plusplus(rows, np.ones(len(rows)), k, rng)], steps)


@vector_kernel
def _draw_seeds(columns: Floats, weights: Floats, uniforms: Floats) -> Ints:
    """One seed for each uniform number, until every row of `columns` (d, n) lies on a seed."""
    d, n = columns.shape
    seeds = empty(len(uniforms), np.int64)
    mass = weights.copy()
    squared = empty(n)
    for j in range(len(uniforms)):
        total = _sum(mass)
        if not total > 0:
            return seeds[:j]
        remaining = uniforms[j] * total
        pick = 0
        for start in range(0, n, _RUN):  # Runs are summed in SIMD lanes, and only one is searched.
            run = _sum(mass[start : start + _RUN])
            if run > 0:
                pick = start
                if remaining < run:
                    break
                remaining -= run
        for i in range(pick, min(pick + _RUN, n)):
            if mass[i] > 0:
                pick = i
                remaining -= mass[i]
                if remaining < 0:
                    break
        seeds[j] = pick
        for i in range(n):
            squared[i] = 0.0
        for c in range(d):
            center = columns[c, pick]
            for i in range(n):
                squared[i] += (columns[c, i] - center) ** 2
        for i in range(n):
            cost = weights[i] * squared[i]
            mass[i] = cost if j == 0 else min(mass[i], cost)
    return seeds


@subroutine
def _sum(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
