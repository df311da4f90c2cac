"""Generated inputs for the kinds that are not points. Each gives a stream's settings and its items."""

from collections.abc import Callable
from typing import Any

import numpy as np

from corestream.arrays import Floats

Input = tuple[dict[str, Any], Floats]


def _around_targets(n: int, dim: int, noise: float, rng: np.random.Generator) -> Floats:
    """Twelve groups of unequal spread, each half as large as the one before."""
    popularity = 0.5 ** np.arange(12)
    group = rng.choice(12, n, p=popularity / popularity.sum())
    spread = noise * rng.uniform(0.5, 2, (12, dim))
    return np.asarray(rng.normal(0, 5, (12, dim))[group] + spread[group] * rng.normal(size=(n, dim)))


def _shortened(sets: Floats, rng: np.random.Generator) -> Floats:
    sets[np.arange(sets.shape[1]) >= rng.integers(1, sets.shape[1] + 1, (len(sets), 1))] = np.nan
    return sets


def points(n: int, dim: int, rng: np.random.Generator) -> Input:
    """Plain points of the same sort, to compare speeds with."""
    return {"dim": dim}, _around_targets(n, dim, 1, rng)


def sightings(n: int, rng: np.random.Generator) -> Input:
    """One to four rays from a ring of cameras. One ray of each set is aimed at a target."""
    angles = rng.integers(60, size=n) * np.pi / 30
    cameras = np.stack([30 * np.cos(angles), 30 * np.sin(angles), np.full(n, 8.0)], 1)[:, None].repeat(4, 1)
    aims = rng.normal(0, 6, (n, 4, 3))
    aims[:, 0] = _around_targets(n, 3, 0.1, rng)
    lines = _shortened(np.stack([cameras, aims - cameras], 2), rng)
    return {"kind": "line_sets", "dim": 3, "set_size": 4}, lines


def bearings(n: int, rng: np.random.Generator) -> Input:
    """Single lines in the plane, with heavy-tailed errors."""
    points = _around_targets(n, 2, 0.05, rng) + 0.1 * rng.standard_t(2.5, (n, 2))
    directions = rng.normal(size=(n, 2))
    lines = np.stack([points - 20 * directions, directions], 1)[:, None]
    return {"kind": "line_sets", "dim": 2, "set_size": 1}, lines


def addresses(n: int, rng: np.random.Generator) -> Input:
    """A home in a wide district, and a place of work in a tight one."""
    sets = np.stack([_around_targets(n, 2, 1.5, rng), _around_targets(n, 2, 0.3, rng)], 1)
    return {"kind": "point_sets", "dim": 2, "set_size": 2}, sets


def documents(n: int, rng: np.random.Generator) -> Input:
    """One to three coloured vectors, each colour with its own topics."""
    sets = _shortened(np.stack([_around_targets(n, 8, 1, rng) for _ in range(3)], 1), rng)
    return {"kind": "point_sets", "dim": 8, "set_size": 3, "colored": True}, sets


def survey(n: int, rng: np.random.Generator) -> Input:
    """Ten columns, two of them discrete, with a quarter of the values missing."""
    table = _around_targets(n, 10, 1, rng)
    table[:, :2] = (table[:, :2] / 4).round().clip(-2, 2) * 4
    table[rng.random(table.shape) < 0.25] = np.nan
    levels = [-8, -4, 0, 4, 8]
    return {"kind": "incomplete_points", "dim": 10, "levels": {0: levels, 1: levels}}, table


INPUTS: dict[str, Callable[[int, np.random.Generator], Input]] = {
    "sightings": sightings,
    "bearings": bearings,
    "addresses": addresses,
    "documents": documents,
    "survey": survey,
}
