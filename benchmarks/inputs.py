"""Generated tables, each hard for a summary in its own way. Each takes a random generator and a row count."""

import numpy as np


def _rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


def _labels(rng, n, shares):
    return rng.choice(len(shares), n, p=shares / np.sum(shares))


def towns(rng, n):
    """2 columns: 300 settlements with Zipf populations, arriving region by region."""
    sites = rng.normal(size=(300, 2)) * 3 + rng.uniform(-60, 60, (12, 2))[np.sort(rng.integers(12, size=300))]
    label = np.sort(_labels(rng, n, rng.permutation(1 / np.arange(1, 301))))
    return sites[label] + rng.laplace(size=(n, 2)) * rng.lognormal(-1, 0.7, 300)[label, None]


def cube(rng, n):
    """3 columns, uniform: no structure to find, and no outlier to mark the edge."""
    return rng.random((n, 3))


def walk(rng, n):
    """5 columns: a random walk with jumps, seen through sensors of very different units, with a clock."""
    steps = rng.normal(size=(n, 4)) + 300 * rng.normal(size=(n, 4)) * (rng.random((n, 1)) < 1e-4)
    readings = (steps.cumsum(0) + 20 * rng.standard_t(3, (n, 4))) * [1e-4, 0.1, 1, 30]
    return np.column_stack([1.7e9 + np.arange(n) / 10, readings])


def prices(rng, n):
    """6 columns: one skewed column holds nearly all the variance, and the others follow it."""
    bulk = rng.lognormal(0, 0.8, n)
    sides = bulk[:, None] ** (1 / 3) * rng.normal(1, 0.02, (n, 3))
    sides[rng.choice(n, 15), rng.integers(3, size=15)] *= 10  # Typing errors.
    return np.column_stack(
        [1000 * bulk**1.5 * rng.lognormal(0, 0.2, n), bulk, sides, rng.integers(5, size=n)]
    )


def planes(rng, n, d=7):
    """7 columns: five thin slabs that cross, and 40 rows that lie just off them."""
    rows = rng.uniform(-50, 50, (n, d))
    rows[:, 0] = rng.normal(0, 0.02, n)
    rows[rng.choice(n, 40), 0] = rng.normal(0, 5, 40)
    label = _labels(rng, n, np.array([8, 5, 3, 2, 1]))
    for j in range(5):
        rows[label == j] = rows[label == j] @ _rotation(rng, d) + rng.normal(0, 10, d)
    return rows


def ledger(rng, n):
    """9 columns of whole numbers, tied by sums that hold for all but a few rows."""
    opening, fee = rng.lognormal(6, 1, n).round(), rng.choice([0, 1, 5], n, p=[0.9, 0.08, 0.02])
    paid, received = rng.exponential(200, (2, n)).round()
    closing = opening + received - paid - fee + rng.integers(-900, 900, n) * (rng.random(n) < 3e-4)
    start = rng.integers(1440, size=n)
    length = rng.gamma(2, 20, n).round()
    end = (start + length) % 1440
    return np.column_stack(
        [opening, fee, paid, received, closing, start, length, end, rng.integers(7, size=n)]
    )


def clusters(rng, n, d=10):
    """10 columns: twenty stretched clusters with heavy tails, from 40% of the rows down to 0.003%."""
    label = _labels(rng, n, 0.6 ** np.arange(20))
    rows = rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(6, (n, 1)) / 6)
    for j in range(20):
        shape = rng.lognormal(0, 1, (d, 1)) * _rotation(rng, d)
        rows[label == j] = rows[label == j] @ shape + rng.normal(0, 15, d)
    return rows


def traffic(rng, n):
    """36 columns like network logs: bursts of a few kinds, byte counts with very heavy tails, rare flags."""
    kind = np.repeat(_labels(rng, n // 50 + 1, 0.5 ** np.arange(9)), 50)[:n]
    active = (rng.random((9, 8)) < 0.6)[kind]
    volumes = (rng.lognormal(rng.uniform(2, 7, (9, 8))[kind], rng.uniform(0.3, 2.2, 8)) * active).round()
    flags = rng.random((n, 14)) < (10 ** rng.uniform(-4.5, -0.3, (9, 14)))[kind]
    counts = rng.poisson((10 ** rng.uniform(-3, 2, (9, 7)))[kind])
    rates = (rng.beta(0.05, 0.2, (n, 7)) * (rng.random((9, 7)) < 0.5)[kind]).round(2)
    return np.column_stack([volumes, flags, counts, rates]).astype(float)


def embeddings(rng, n, d=96):
    """96 columns: unit vectors about 40 topics, with a falling spectrum."""
    spectrum = np.arange(1, d + 1) ** -0.6
    topics = rng.normal(size=(40, d)) * spectrum
    rows = topics[_labels(rng, n, 1 / np.arange(1, 41))]
    rows = (rows + rng.normal(size=(n, d)) * spectrum * rng.lognormal(-0.3, 0.3, (n, 1))) @ _rotation(rng, d)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


GENERATORS = {
    make.__name__: make for make in (towns, cube, walk, prices, planes, ledger, clusters, traffic, embeddings)
}
