"""k-center's bounds hold for sets, lines and incomplete rows."""

import numpy as np
import pytest
from brute_sets import KINDS, Case, case

from corestream import Stream
from corestream.geometry.bundles import bundle_items, bundle_radius_bound, merge_bundles
from corestream.geometry.flats import sites_at
from corestream.methods import scheme


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_bundles_contain_every_item_through_many_merges(kind, seed):
    rng = np.random.default_rng(seed)
    data = case(kind, 40, rng, dim=1 + seed % 4)
    geometry = Stream(**data.settings).snapshot().scheme.kind.geometry
    flats = geometry.flats(data.values)
    rows, bundles = bundle_items(flats, 3, 32)
    for count in (20, 8, 3):
        for _ in range(15):
            query = data.query(rng, int(rng.integers(1, 6)), type="kcenter")
            query["centers"] = np.array(query["centers"]) * 10 ** rng.uniform(-1, 2)
            sites = sites_at(query["centers"], np.array(query["colors"]) if "colors" in query else None)
            factors = np.array(query.get("center_weights", [1.0] * len(sites)))
            assert (
                data.cost(query)
                <= bundle_radius_bound(geometry, bundles, sites, factors) * (1 + 1e-12) + 1e-12
            )
        kept, bundles = merge_bundles(geometry, bundles, flats.lengths[rows], 3, count)
        rows = rows[kept]


def radii(data, queries):
    stream = Stream(**data.settings, size=10, k=5, method="uniform")
    stream.add(data.values)
    for query in queries(stream):
        reply, true = stream.evaluate(query), data.cost(query)
        assert reply.bound == "certain"
        assert reply.lower <= true <= reply.upper
        yield reply.lower / true, reply.upper / true


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_hold_and_are_near_the_true_radius(kind, monkeypatch):
    monkeypatch.setattr(scheme, "_MOST_PER_LEAF_COVER", 3)
    rng = np.random.default_rng(1)
    data = case(kind, 60_000, rng)
    lower, upper = np.transpose([*radii(data, lambda _: [data.query(rng, type="kcenter") for _ in range(8)])])
    assert np.median(lower) > 0.85
    assert np.median(upper) < 2


def test_missing_values_do_not_loosen_the_bound_of_well_placed_centres():
    rng = np.random.default_rng(2)
    centers = np.array([[0.0, 0, 1000], [100, 100, 1000]])
    table = centers[rng.integers(2, size=30_000)] + rng.normal(size=(30_000, 3))
    table[rng.random(table.shape) < 0.2] = table[:20_000, 2] = np.nan
    data = Case({"kind": "incomplete_points", "dim": 3}, table)
    ((_, upper),) = radii(data, lambda _: [{"type": "kcenter", "centers": centers}])
    assert upper < 1.6


def test_bounds_allow_for_rounding_when_lines_meet_exactly():
    directions = np.random.default_rng(3).normal(size=(20_000, 1, 3))
    lines = np.stack([1e6 * directions, directions], 2)
    data = Case({"kind": "line_sets", "dim": 3, "set_size": 1}, lines)
    ((_, upper),) = radii(data, lambda _: [{"type": "kcenter", "centers": [[0, 0, 1e-3]]}])
    assert upper < 3
