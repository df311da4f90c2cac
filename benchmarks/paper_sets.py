"""The line-set paper's inputs and queries, made from its description."""

import numpy as np

from corestream.geometry.flats import sites_at
from corestream.geometry.lloyd import pilot_centers
from corestream.kinds import kind_for
from corestream.settings import parse_settings


def _slot(n, rng):
    """Two overlapping Gaussians, and 1% of the points in a far one, which come first."""
    spreads = rng.uniform(1, 4, (2, 2))[rng.integers(2, size=n)]
    points = rng.normal(size=(n, 2)) * spreads
    far, angle = n // 100, rng.uniform(0, 2 * np.pi)
    points[:far] = rng.normal(size=(far, 2)) + 80 * np.array([np.cos(angle), np.sin(angle)])
    return points


def colored_pairs(n, rng):
    sets = np.stack([_slot(n, rng) + rng.normal(0, 20, 2) for _ in range(2)], 1)
    return {"kind": "point_sets", "dim": 2, "set_size": 2, "colored": True}, rng.permutation(sets)


def line_pairs(n, rng):
    """The same points with directions from a like mixture, so that the far lines are nearly parallel."""
    sets = np.stack([np.stack([_slot(n, rng) + rng.normal(0, 20, 2), _slot(n, rng)], 1) for _ in range(2)], 1)
    return {"kind": "line_sets", "dim": 2, "set_size": 2}, rng.permutation(sets)


def housing(folder, rng):
    """California housing in standard units. Each row loses a continuous value and a discrete one.

    The discrete columns are the distance to the ocean, and the houses' age in decades.
    """
    with np.load(folder / "california_missing.npz") as file:
        table, ocean, age = (
            file["X"].astype(float),
            file["category"],
            list(file["columns"]).index("housing_median_age"),
        )
    table = np.column_stack([ocean, table[:, age] // 10, np.delete(table, age, 1)])
    table = (table - np.nanmean(table, 0)) / np.nanstd(table, 0)
    levels, (n, d) = {column: np.unique(table[:, column]) for column in (0, 1)}, table.shape
    table[np.arange(n), rng.integers(2, size=n)] = np.nan
    whole = np.flatnonzero(~np.isnan(table[:, 2:]).any(1))
    table[whole, rng.integers(2, d, len(whole))] = np.nan
    return {"kind": "incomplete_points", "dim": d, "levels": levels}, table


def flats_of(settings, items):
    return kind_for(parse_settings(settings)).geometry.flats(items)


def query_costs(flats, k, queries, rng):
    """(queries, n) squared costs. Half of the queries are fitted, and half uniform in the bounding box."""
    points, costs = flats.rows[:, :, 0], []
    low, high = np.nanmin(points, (0, 1)), np.nanmax(points, (0, 1))
    for _ in range(queries // 2):
        colors = (
            np.r_[0, rng.integers(flats.geometry.set_size, size=k - 1)] if flats.geometry.colored else None
        )
        fitted = pilot_centers(flats, np.ones(len(flats)), k, rng)
        for sites in (fitted, sites_at(rng.uniform(low, high, (k, len(low))), colors)):
            costs.append(flats.nearest(sites).squared)
    return np.array(costs)
