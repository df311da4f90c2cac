"""Distances that are screened in float32 are those that differences in float64 give."""

import numpy as np
import pytest

from corestream.geometry.flats import Geometry, sites_at
from corestream.numerics.distances import nearest_centers
from corestream.numerics.screening import repays_screening

DIM = 40
K = 48
GEOMETRIES = {
    "points": Geometry(DIM),
    "incomplete": Geometry(DIM, incomplete=True, levels={3: np.array([-1.0, 0, 1])}),
    "point sets": Geometry(DIM, 3),
    "coloured": Geometry(DIM, 3, colored=True),
    "lines": Geometry(DIM, 2, lines=True),
}
PLACINGS = {
    "plain": lambda points, _: points,
    "far from the origin": lambda points, _: points + 1e9,
    "as far as Unix microseconds": lambda points, _: points + 2e15,
    "tight clusters far apart": lambda points, rng: points + 1e7 * rng.integers(3, size=(len(points), 1)),
    "tiny": lambda points, _: points * 1e-90,
    "huge": lambda points, _: points * 1e90,
    "some fill values": lambda points, rng: np.where(rng.random(points.shape) < 0.002, 9.97e36, points),
    "mostly fill values": lambda points, rng: points * np.where(rng.random((len(points), 1)) < 0.7, 1e37, 1),
    "ties": lambda points, _: (points > 1.5) * 1.0,
}


def items_and_centers(geometry, placing):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, geometry.set_size, 1 + geometry.lines, DIM))
    rows[:, :, 0] = placing(rows[:, :, 0].reshape(-1, DIM), rng).reshape(600, -1, DIM)
    centers = rows[:K, 0, 0].copy()
    rows[::3, 1:] = np.nan
    if geometry.incomplete:
        rows[rng.random(rows.shape) < 0.2] = np.nan
    colors = rng.integers(geometry.set_size, size=K) if geometry.colored else None
    return geometry.flats(rows), sites_at(centers, colors)


@pytest.mark.parametrize("placing", PLACINGS.values(), ids=PLACINGS)
@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_nearest_centres_are_exact_and_estimates_are_close(geometry, placing):
    assert repays_screening(K, DIM)
    flats, sites = items_and_centers(geometry, placing)
    table = flats.squared(sites)
    nearest = flats.nearest(sites)
    np.testing.assert_allclose(nearest.squared, table.min(0), rtol=1e-12)
    np.testing.assert_allclose(table[nearest.labels, np.arange(len(flats))], table.min(0), rtol=1e-12)
    np.testing.assert_allclose(flats.estimates(sites), table, rtol=0.011)


def test_the_first_of_equal_centres_serves_rows_of_either_precision():
    rows = np.random.default_rng(0).normal(size=(30_000, DIM)).astype(np.float32)
    centers = np.tile(rows[:K].astype(float), (2, 1))
    labels, squared = nearest_centers(rows, centers)
    assert labels.max() < K
    assert np.array_equal(nearest_centers(rows.astype(float), centers), (labels, squared))
