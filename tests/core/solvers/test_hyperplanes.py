"""Hyperplane queries and fits."""

import numpy as np
import pytest

from corestream import HyperplanesFit, InvalidInput, Stream, TooLarge
from corestream.work import Work


def stream_of(rows, weights=None, **settings):
    stream = Stream(dim=np.shape(rows)[1], **settings)
    stream.add(rows, weights)
    return stream


def planes(normals, offsets):
    return {"type": "hyperplanes", "normals": normals, "offsets": offsets}


def squared_distances(rows, normals, offsets):
    return (rows @ np.transpose(normals) - offsets) ** 2 / np.square(normals).sum(1)


def near_planes(rng, n, d, k):
    normals, offsets = rng.normal(size=(k, d)), rng.normal(size=k)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    rows, labels = rng.normal(0, 3, (n, d)), rng.integers(k, size=n)
    heights = (rows * normals[labels]).sum(1) - offsets[labels] - rng.normal(0, 0.01, n)
    return rows - heights[:, None] * normals[labels], normals, offsets


@pytest.mark.parametrize("k", [1, 4, 3000])
def test_the_cost_and_shares_equal_brute_force(k):
    rng = np.random.default_rng(k)
    rows, weights = rng.normal(size=(300, 3)), rng.uniform(0, 5, 300)
    normals, offsets = rng.normal(size=(k, 3)), rng.normal(size=k)
    reply, table = (
        stream_of(rows, weights).evaluate(planes(normals, offsets)),
        squared_distances(rows, normals, offsets),
    )
    assert reply.bound == "exact"
    assert reply.cost == pytest.approx(weights @ table.min(1), rel=1e-9)
    assert reply.shares == pytest.approx(np.bincount(table.argmin(1), weights, k) / weights.sum())


@pytest.mark.parametrize("length", [1, -2, 1e-300, 1e90])
def test_a_normal_may_have_any_length_or_sign(length):
    assert stream_of([[5.0, 3]]).evaluate(planes([[0, length]], [length])).cost == pytest.approx(4)


def test_a_far_origin_costs_no_precision():
    assert stream_of([[1e9, 0]]).evaluate(planes([[1, 0]], [1e9 + 1])).cost == 1


def test_an_empty_stream_costs_nothing():
    assert Stream(dim=2).evaluate(planes([[1, 0]], [1])).cost == 0


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (planes([[1, 0], [0, 0]], [0, 0]), r"normals\[1\] is all zeros"),
        (planes([[1, 0]], [0, 1]), "offsets has 2 values; normals has 1"),
        (planes([[1, 0, 0]], [0]), r"normals\[0\] has 3 values"),
        (planes([], []), "normals"),
        (planes([[1, 0]], [np.nan]), r"offsets\[0\]"),
        (planes([[1e-300, 0]], [1e300]), "overflows"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(query, message):
    with pytest.raises(InvalidInput, match=message):
        stream_of([[1.0, 2.0]]).evaluate(query)


def test_other_kinds_refuse_hyperplanes():
    stream = stream_of([[1.0, np.nan]], kind="incomplete_points")
    with pytest.raises(InvalidInput, match="needs a stream of points"):
        stream.evaluate(planes([[1, 0]], [0]))
    with pytest.raises(InvalidInput, match="needs a stream of points"):
        stream.fit({"type": "hyperplanes"})


def test_one_plane_is_total_least_squares_and_a_weight_is_so_many_copies():
    rng = np.random.default_rng(0)
    rows, copies = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)), rng.integers(1, 4, 200)
    repeated = np.repeat(rows, copies, 0)
    least = np.linalg.svd(repeated - repeated.mean(0), compute_uv=False)[-1] ** 2
    assert stream_of(rows, copies).fit({"type": "hyperplanes", "k": 1}).cost == pytest.approx(least, rel=1e-9)


def test_a_column_of_unix_times_does_not_hide_a_thin_plane():
    rng = np.random.default_rng(0)
    small, noise = rng.normal(0, 1e-3, 500), rng.normal(0, 1e-8, 500)
    rows = np.c_[small, 1.8e9 + rng.uniform(0, 1e8, 500), small + noise]
    assert stream_of(rows).fit({"type": "hyperplanes", "k": 1}).cost <= (noise**2).sum() / 2


@pytest.mark.parametrize(("d", "k"), [(1, 3), (2, 5), (3, 4), (10, 3)])
def test_a_fit_finds_planted_planes(d, k):
    rows, normals, offsets = near_planes(np.random.default_rng(d), 1500, d, k)
    stream = stream_of(rows)
    fitted = stream.fit({"type": "hyperplanes", "k": k, "n_init": 4})
    assert fitted.converged
    assert fitted.cost <= 1.01 * squared_distances(rows, normals, offsets).min(1).sum()
    assert stream.evaluate(fitted.model).cost == fitted.cost


def test_a_fit_on_a_reduced_stream_is_good_on_all_rows():
    rows, normals, offsets = near_planes(np.random.default_rng(0), 30_000, 3, 3)
    fitted = stream_of(rows, size=250, method="projective").fit({"type": "hyperplanes", "k": 3, "n_init": 4})
    cost = squared_distances(rows, fitted.model.normals, fitted.model.offsets).min(1).sum()
    assert fitted.bound == "confidence"
    assert cost <= 1.05 * squared_distances(rows, normals, offsets).min(1).sum()


@pytest.mark.parametrize(
    "rows",
    [
        np.ones((20, 3)),
        np.c_[np.random.default_rng(0).normal(size=(20, 2)), np.full(20, 0.1)],
        np.random.default_rng(0).normal(size=(20, 2))[:, [0, 1, 0]],
        np.random.default_rng(0).normal(size=(3, 8)),
        np.random.default_rng(0).normal(size=(1, 2)) * 1e99,
    ],
    ids=["all equal", "constant column", "equal columns", "more columns than rows", "one huge row"],
)
def test_rows_on_one_plane_get_one_plane_and_a_note(rows):
    fitted = stream_of(rows).fit({"type": "hyperplanes", "k": 5})
    assert len(fitted.model.normals) == 1
    assert fitted.cost <= 1e-25 * (rows**2).sum()
    assert "k is 5, but 1" in fitted.notes[0]


@pytest.mark.parametrize("scale", [1e-170, 1e99])
def test_extreme_units_and_weights_give_a_finite_fit(scale):
    rng = np.random.default_rng(0)
    stream = stream_of(rng.normal(size=(60, 2)) * scale, 10.0 ** rng.choice([-300, 0, 49], 60))
    assert np.isfinite(stream.fit({"type": "hyperplanes", "k": 3, "n_init": 2}).cost)


def test_a_fit_that_could_not_finish_is_refused_at_once():
    with pytest.raises(TooLarge, match="lower k"):
        stream_of(np.eye(3, 4096)).fit({"type": "hyperplanes", "k": 100})


@pytest.mark.parametrize("n", [5, 200])
def test_rows_that_one_plane_serves_need_no_search(n):
    rows = np.random.default_rng(0).normal(size=(n, 40))
    if n > 40:
        rows[:, 0] = 3
    stream, work = Stream(dim=40), Work()
    stream.add(rows)
    fit = HyperplanesFit(k=4).run(stream.snapshot(), work)
    assert len(fit.model.normals) == 1
    assert fit.cost < 1e-20
    assert work.spent < 1e7
