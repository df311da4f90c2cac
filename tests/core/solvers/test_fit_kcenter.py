from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from corestream import InvalidInput, Stream


def test_as_many_centres_as_rows_give_radius_zero():
    stream = Stream(dim=1)
    stream.add([[0], [100], [200]], ids=["a", "b", "c"])
    fit = stream.fit({"type": "kcenter", "k": 3})
    assert (fit.cost, fit.notes) == (0, [])
    assert sorted(zip(fit.model.centers, fit.indices, fit.ids, strict=True)) == [
        ([0], 0, "a"),
        ([100], 1, "b"),
        ([200], 2, "c"),
    ]


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_small_inputs_get_their_optimum(seed, k):
    rows = np.random.default_rng(seed).normal(size=(30, 2))
    stream = Stream(dim=2)
    stream.add(rows)
    table = cdist(rows, rows)
    optimum = min(table[list(chosen)].min(0).max() for chosen in combinations(range(30), k))
    assert stream.fit({"type": "kcenter", "k": k}).cost == pytest.approx(optimum, rel=2e-3)


def test_centres_of_a_long_stream_are_its_items_and_beat_farthest_first():
    rows = np.random.default_rng(0).uniform(size=(40_000, 3))
    stream = Stream(dim=3, size=200)
    stream.add(rows, ids=np.arange(40_000) + 7)
    fit = stream.fit({"type": "kcenter", "k": 8})
    assert np.array_equal(fit.model.centers, rows[fit.indices])
    assert fit.ids == [index + 7 for index in fit.indices]
    greedy = cdist(rows, rows[:1])[:, 0]
    for _ in range(7):
        greedy = np.minimum(greedy, cdist(rows, rows[[greedy.argmax()]])[:, 0])
    radius = cdist(rows, fit.model.centers).min(1).max()
    assert fit.lower <= radius <= min(fit.upper, 0.8 * greedy.max())


def test_fixed_centres_stay_and_new_ones_go_elsewhere():
    stream = Stream(dim=1)
    stream.add([[0], [1], [2], [50], [51], [52], [100], [101], [102]])
    fit = stream.fit({"type": "kcenter", "k": 1, "fixed": [[1.5], [100.5]]})
    assert (fit.model.centers, fit.cost) == ([[1.5], [100.5], [fit.model.centers[2][0]]], 1.5)
    assert fit.indices == [None, None, 4]


def test_fixed_centres_on_every_item_leave_nothing_to_choose():
    stream = Stream(dim=1)
    stream.add([[0], [1]])
    fit = stream.fit({"type": "kcenter", "k": 2, "fixed": [[0], [1]]})
    assert (fit.model.centers, fit.cost, len(fit.notes)) == ([[0], [1]], 0, 1)


@pytest.mark.parametrize(("outliers", "radius"), [(5, 1), (4.9, 50)])
def test_outliers_are_ignored_up_to_their_weight(outliers, radius):
    stream = Stream(dim=1)
    stream.add([[0], [1], [2], [50], [51], [52], [1000], [-1000]], [9, 9, 9, 9, 9, 9, 2, 3])
    fit = stream.fit({"type": "kcenter", "k": 2, "outliers": outliers})
    assert fit.inlier_radius == radius
    assert fit.cost > 900


def test_outliers_of_a_long_stream_take_no_centres():
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(30_000, 2)) + 20 * rng.integers(3, size=(30_000, 1))
    rows[::300] = rng.normal(0, 1e4, (100, 2))
    stream = Stream(dim=2, size=200)
    stream.add(rows)
    fit = stream.fit({"type": "kcenter", "k": 3, "outliers": 300})
    assert fit.inlier_radius < 0.8
    assert np.sum(-fit.model.score_samples(rows) > 0.8) == 100


def test_free_centres_move_between_items():
    stream = Stream(dim=2)
    stream.add([[-1, 0], [1, 0], [0, 1]])
    fit = stream.fit({"type": "kcenter", "k": 1, "on_items": False})
    assert fit.cost == pytest.approx(1, rel=0.02)
    assert fit.indices is None


def test_lines_get_centres_where_they_cross():
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(200, 3))
    points = 30 * np.eye(3)[rng.integers(2, size=200)] + 5 * directions
    stream = Stream(kind="line_sets", dim=3, set_size=1)
    stream.add(np.stack([points, directions], 1)[:, None])
    assert stream.fit({"type": "kcenter", "k": 2}).cost < 1e-3


@pytest.mark.parametrize("options", [{}, {"outliers": 1}, {"fixed": [[9]], "colors": [1]}])
def test_every_coloured_set_gets_a_centre_of_a_colour_that_it_has(options):
    stream = Stream(kind="point_sets", dim=1, set_size=2, colored=True)
    stream.add([[[0], [9]], [[500], [9]], [[-500], [9]], [[3]]])
    fit = stream.fit({"type": "kcenter", "k": 2 - len(options.get("fixed", [])), **options})
    assert 0 in fit.model.colors
    assert (fit.inlier_radius if "outliers" in options else fit.cost) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outliers": 2}, "below the total weight, 2"),
        ({"fixed": [[1, 2]]}, r"fixed\[0\] has 2 values"),
        ({"colors": [0]}, "fixed has 0 centres"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    stream = Stream(dim=1)
    stream.add([[0], [1]])
    with pytest.raises(InvalidInput, match=cause):
        stream.fit({"type": "kcenter", **options})
