"""Wide points: what one scan must keep, and the bounds that it must not break."""

import numpy as np
import pytest

from corestream import Stream
from corestream.geometry.anchors import anchors_of
from corestream.geometry.flats import Geometry, sites_at
from corestream.io.rows import chunk_items
from corestream.methods.scheme import scheme_for
from corestream.numerics import threads
from corestream.settings import Settings
from corestream_client.bodies import items_per_part

DIM = 130
SCHEME = scheme_for(Settings(dim=DIM))


def topics(n, rng, count=40, spread=1.0):
    centers = np.random.default_rng(0).normal(size=(count, DIM)).astype(np.float32)
    return centers[rng.integers(count, size=n)] + spread * rng.standard_normal((n, DIM), np.float32)


def leaf_of(rows, size, weights=None, scheme=SCHEME, **more):
    return scheme.leaf(scheme.batch(rows, weights, **more).items, size)


def test_a_handful_of_odd_rows_among_a_million_are_retained_with_their_own_weight():
    rng = np.random.default_rng(0)
    usual = topics(10_000, rng)
    usual[:, 0] *= 1e-4
    usual[:, 1] = 0
    stream = Stream(dim=DIM, size=200)
    odd = []
    for number in range(100):
        batch = np.roll(usual, number, 0) * np.float32(1 + number / 1e4)
        if number == 2:  # Far, and so alike that they could get a centre of their own.
            batch[:5] = 30 + batch[0]
        elif number == 30:  # A sentinel, which overflows float32 when it is squared.
            batch[:5, 7] = -3e38
        elif number == 55:  # In no topic, though each value is an ordinary one.
            batch[:5] = rng.choice([-1.5, 1.5], (5, DIM)) * usual.std(0)
        elif number == 71:  # Odd only in a column of small units.
            batch[:5, 0] = 0.01
        elif number == 98:  # A rare flag.
            batch[:5, 1] = 0.01
        else:
            stream.add(batch)
            continue
        odd += range(number * 10_000, number * 10_000 + 5)
        stream.add(batch)
    kept = stream.snapshot().items()
    assert len(kept) < 20_000
    assert set(odd) <= set(kept.indices.tolist())
    np.testing.assert_allclose(kept.weights[np.isin(kept.indices, odd)], 1, rtol=1e-9)


def test_the_sample_keeps_the_total_and_has_nearly_equal_weights():
    weights = leaf_of(topics(8000, np.random.default_rng(1)), 1000).items.weights
    assert (len(weights), weights.sum()) == (1000, pytest.approx(8000, rel=1e-12))
    assert weights.sum() ** 2 / (weights @ weights) > 900


def test_costs_are_unbiased_and_nearer_than_those_of_a_uniform_sample():
    rng = np.random.default_rng(2)
    rows = topics(2000, rng, count=12) * rng.lognormal(0, 0.3, (2000, 1))
    weights = rng.lognormal(size=2000)
    costs = ((rows[:, None] - rows[:3]) ** 2).sum(2).min(1)
    errors = {}
    for method in "cells", "uniform":
        schemes = [scheme_for(Settings(dim=DIM, method=method, seed=seed)) for seed in range(30)]
        kept = [leaf_of(rows, 200, weights, scheme).items for scheme in schemes]
        errors[method] = (
            np.array([each.weights @ costs[each.indices] for each in kept]) / (weights @ costs) - 1
        )
    assert abs(errors["cells"].mean()) < 3 * errors["cells"].std() / 30**0.5
    assert errors["cells"].std() < errors["uniform"].std() / 2


HARD = {
    "plain": lambda rows: rows,
    "far origin": lambda rows: rows.astype(float) + 1e12,
    "tiny": lambda rows: rows.astype(float) * 1e-120,
    "huge": lambda rows: rows.astype(float) * 1e95,
    "tight clusters": lambda rows: rows + 1e7 * np.sign(rows[:, :1]),
    "heavy tails": lambda rows: rows.astype(float) * np.exp(20 * rows[:, :1].astype(float)),
    "mostly one row": lambda rows: np.where(rows[:, :1] > 4, rows.astype(float) * 1e-30, 0),
    "largest float32": lambda rows: np.sign(rows) * np.float32(3.4e38),
    "few rows": lambda rows: rows[:1],
}


@pytest.mark.parametrize("name", HARD)
def test_every_row_lies_in_a_ball_and_the_statistics_are_exact(name):
    rows = HARD[name](topics(1500, np.random.default_rng(3)))
    node = leaf_of(rows, 100)
    exact = rows.astype(np.longdouble)
    slack = [np.sqrt(((exact - ball[1:]) ** 2).sum(1)) - ball[0] for ball in node.cover.radii]
    assert np.min(slack, 0).max() <= 0 or np.min(slack, 0).max() < 1e-14 * node.cover.radii[:, 0].max()
    assert len(node.cover) <= 112
    assert SCHEME.kind.is_valid_cover(node.cover)
    assert np.array_equal(node.cover.items.values, rows[node.cover.items.indices])
    assert node.items.weights.sum() == pytest.approx(len(rows))
    np.testing.assert_allclose(node.statistics.variance, (exact - exact[0]).var(0).astype(float), rtol=1e-11)


@pytest.mark.parametrize("count", [10, 30])
def test_separate_clusters_get_balls_of_their_own_size(count):
    node = leaf_of(topics(4000, np.random.default_rng(4), count, spread=0.01), 100)
    assert node.cover.radii[:, 0].max() < 2 * 0.01 * DIM**0.5


def test_repeated_rows_are_joined_and_rows_that_only_look_alike_are_not():
    rows = np.eye(DIM)[np.arange(DIM * 20) % DIM]
    kept = leaf_of(rows, 200).items
    assert sorted(kept.values.argmax(1)) == list(range(DIM))
    assert (kept.weights == 20).all()


def test_a_small_group_keeps_its_rows():
    rows = topics(8000, np.random.default_rng(5))
    tags = {"site": np.where(np.arange(8000) % 400, "large", "small")}
    kept = leaf_of(rows, 200, scheme=scheme_for(Settings(dim=DIM, tags=["site"])), tags=tags).items
    assert (kept.indices % 400 == 0).sum() == 20
    assert np.array_equal(kept.values, rows[kept.indices])
    assert kept.tag("site").tolist() == tags["site"][kept.indices].tolist()


def test_parts_of_both_widths_give_the_rows_as_sent_on_any_number_of_cores(monkeypatch):
    rows = topics(20_000, np.random.default_rng(6)).astype(float)
    rows[10_000:] /= 3
    raw = SCHEME.batch(rows[10_000:]).items.shifted(10_000)
    nodes = []
    for cores in 1, 3:
        monkeypatch.setattr(threads, "parallelism", lambda cores=cores: cores)
        nodes.append(SCHEME.combined([leaf_of(rows[:10_000].astype(np.float32), 8000), raw], 9000))
    assert np.array_equal(nodes[0].items.values, rows[nodes[1].items.indices])
    assert np.array_equal(nodes[0].items.weights, nodes[1].items.weights)
    np.testing.assert_allclose(nodes[0].statistics.mean, rows.mean(0), atol=1e-12)


def other_kind(kind, rng, n=1200):
    """Settings, and items near a few topics, of which the first three are near none."""
    points = topics(n, rng, count=8, spread=0.1)
    points[:3] = 1.5 * rng.normal(size=(3, DIM))
    if kind == "incomplete_points":
        points[:, 0] = points[:, 0] > 0
        return {"levels": {0: [0, 1]}}, np.where(rng.random(points.shape) < 0.1, np.nan, points)
    if kind == "point_sets":
        sets = np.stack([points, 3 * rng.normal(size=points.shape)], 1)
        sets[::2] = sets[::2, ::-1]
        sets[1::4, 1] = np.nan
        return {"set_size": 2}, sets
    directions = rng.normal(size=(n, 2, DIM))
    sets = np.stack([points[:, None] + rng.normal(0, 1e3, (n, 2, 1)) * directions, 1e-40 * directions], 2)
    sets[::3, 1] = np.nan
    return {"set_size": 2}, sets


@pytest.mark.parametrize("kind", ["incomplete_points", "point_sets", "line_sets"])
def test_other_kinds_keep_their_odd_items_and_a_close_certain_bound(kind):
    settings, values = other_kind(kind, np.random.default_rng(7))
    scheme = scheme_for(Settings(dim=DIM, kind=kind, **settings))
    node = scheme.merged([leaf_of(values, 300, scheme=scheme)], 200)
    assert {0, 1, 2} <= set(node.items.indices.tolist())
    assert scheme.kind.is_valid_cover(node.cover)
    good = np.random.default_rng(0).normal(size=(8, DIM))
    for centers in good, good[:1], 100 * good:
        costs = scheme.kind.nearest(values, centers)[1]
        assert node.items.weights @ costs[node.items.indices] == pytest.approx(costs.sum(), rel=0.05)
        for cover in node.cover, scheme.kind.thin_cover(node.cover, 6):
            assert scheme.kind.radius_bound(cover, centers) >= costs.max() ** 0.5
        assert scheme.kind.radius_bound(node.cover, centers) < 3 * costs.max() ** 0.5


def test_the_anchor_of_a_line_far_from_the_origin_is_within_its_error_of_the_line():
    rng = np.random.default_rng(0)
    lines = rng.normal(size=(200, 1, 2, DIM))
    lines[:, :, 0] += 1e12
    geometry = Geometry(DIM, lines=True)
    anchors = anchors_of(geometry, lines, np.full(DIM, 1e12))
    gaps = geometry.flats(lines).squared(sites_at(anchors.points)).diagonal() ** 0.5
    assert (gaps <= anchors.errors).all()
    assert anchors.errors.max() < 0.01


def test_deleting_wide_items_leaves_the_others_summary_and_bounds():
    rows = topics(3000, np.random.default_rng(8))
    rows[5] += 100
    stream = Stream(dim=DIM, size=20, retain=True)
    stream.add(np.vstack([rows, -rows, 2 * rows]))
    assert not stream.snapshot().exact
    stream.delete_items(indices=[5, 3005, 6005])
    left = np.delete(np.vstack([rows, -rows, 2 * rows]), [5, 3005, 6005], 0).astype(float)
    np.testing.assert_allclose(stream.summary().variance, left.var(0), rtol=1e-12)
    radius = stream.evaluate({"type": "kcenter", "centers": np.zeros((1, DIM))})
    farthest = np.linalg.norm(left, axis=1).max()
    assert radius.lower <= farthest <= radius.upper < 3 * farthest


@pytest.mark.parametrize("dim", [100, 384, 1536, 4096])
def test_a_chunk_of_a_file_and_a_part_of_a_request_are_never_buffered(dim):
    scheme = scheme_for(Settings(dim=dim, k=256))
    assert scheme.schedule.leaf <= min(chunk_items(scheme.settings), items_per_part(scheme.kind))
