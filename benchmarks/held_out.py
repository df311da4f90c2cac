"""Generated inputs that are looked at only to confirm a result. No constant may be chosen by them."""

import numpy as np
from set_inputs import Input


def orbits(rng, n):
    """3 columns: six thin rings that cross, and a few rows just off them."""
    ring, angle = rng.choice(6, n, p=rng.dirichlet(np.full(6, 2.0))), rng.uniform(0, 2 * np.pi, n)
    flat = np.column_stack([np.cos(angle), np.sin(angle), np.zeros(n)]) * rng.uniform(5, 20, 6)[ring, None]
    noise = rng.normal(size=(n, 3)) * [0.3, 0.3, 0.01] * np.where(rng.random((n, 1)) < 3e-4, 40, 1)
    turns = np.linalg.qr(rng.normal(size=(6, 3, 3)))[0]
    return np.einsum("nij,nj->ni", turns[ring], flat + noise)


def plant(rng, n):
    """11 columns: gauges that follow three hidden causes in seven regimes, and at times stick or saturate."""
    regime = np.repeat(rng.choice(7, n // 200 + 1, p=rng.dirichlet(np.ones(7))), 200)[:n]
    readings = np.einsum("nij,nj->ni", rng.normal(size=(7, 11, 3))[regime], rng.logistic(size=(n, 3)))
    readings += 4 * rng.normal(size=(7, 11))[regime] + 0.05 * rng.normal(size=(n, 11))
    readings[rng.random((n, 11)) < 2e-4] = 0
    return readings.clip(-14, 14) * 10.0 ** rng.uniform(-1, 2, 11)


def baskets(rng, n):
    """22 columns of counts: what eight kinds of customer buy, mostly nothing."""
    rates = rng.gamma(0.25, 2, (8, 22))[rng.choice(8, n, p=rng.dirichlet(np.ones(8)))]
    return rng.poisson(rates * rng.gamma(2, 0.5, (n, 1))).astype(float)


def strokes(rng, n):
    """64 columns: noisy 8 × 8 pictures of a blurred bar, at twelve poses with jitter."""
    poses = rng.uniform([2, 2, 0], [5, 5, np.pi], (12, 3))[rng.integers(12, size=n)]
    x, y, angle = (poses + rng.normal(size=(n, 3)) * [0.6, 0.6, 0.25]).T[:, :, None]
    across, down = np.divmod(np.arange(64), 8)
    along = (across - x) * np.cos(angle) + (down - y) * np.sin(angle)
    beside = (down - y) * np.cos(angle) - (across - x) * np.sin(angle)
    return np.exp(-(along**2) / 12 - beside**2) + 0.03 * rng.normal(size=(n, 64))


def tracks(n: int, rng: np.random.Generator) -> Input:
    """Pairs of lines in space: a track from one of nine vertices, and its mirror image."""
    vertices = rng.normal(0, 4, (9, 3))[rng.choice(9, n, p=rng.dirichlet(np.ones(9)))]
    lines = np.stack([vertices + 0.1 * rng.laplace(size=(n, 3)), rng.normal(size=(n, 3))], 1)
    return {"kind": "line_sets", "dim": 3, "set_size": 2}, np.stack([lines, lines * [1, 1, -1]], 1)


def outages(n: int, rng: np.random.Generator) -> Input:
    """Eight skewed columns, which go missing two at a time."""
    table = rng.gamma(rng.uniform(1, 9, (10, 8))[rng.geometric(0.3, n).clip(max=10) - 1])
    table[np.repeat(rng.random((n, 4)) < [0, 0.1, 0.2, 0.4], 2, 1)] = np.nan
    return {"kind": "incomplete_points", "dim": 8}, table


HELD_OUT = {make.__name__: make for make in (orbits, plant, baskets, strokes)}
HELD_OUT_SETS = {make.__name__: make for make in (tracks, outages)}
