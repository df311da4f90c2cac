"""k-means that chooses its number of centres, and the scale of its loss."""

import json

import numpy as np
import pytest

from corestream import InvalidInput, KMeansFit, Stream

MIDDLES = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 3], [60, 60, 0], [69, 60, 5]])


def blobs(n=1000, seed=0):
    """Five clusters in two far groups, so that 2 is a good k too."""
    rng = np.random.default_rng(seed)
    return MIDDLES[rng.choice(5, n, p=[0.4, 0.1, 0.1, 0.3, 0.1])] + rng.normal(size=(n, 3))


def stream_of(items, weights=None, **settings):
    stream = Stream(**({} if "columns" in settings else {"dim": items.shape[-1]}) | settings)
    stream.add(items, weights)
    return stream


def misses(truth, fit):
    return np.linalg.norm(truth[:, None] - np.array(fit.model.centers), axis=2).min(1)


def rays(cameras, n=1500, clutter=0.0, decoys=0, seed=0):
    """Line-sets towards nine targets, with a noise of about 0.03 there."""
    rng = np.random.default_rng(seed)
    targets = rng.uniform(-10, 10, (9, 3))
    origins = {
        "fixed": rng.normal(0, 25, (4, 3)),
        "moving": np.linspace([-30, -0.5, 0], [-30, 0.5, 0.2], 200),
    }[cameras]
    starts = origins[rng.integers(len(origins), size=(n, 1))].repeat(1 + decoys, 1)
    aims = rng.uniform(-10, 10, starts.shape)
    true = np.flatnonzero(rng.random(n) >= clutter)
    noise = 0.03 if cameras == "fixed" else 0.005
    aims[true, 0] = targets[rng.integers(9, size=len(true))] + rng.normal(0, noise, (len(true), 3))
    stream = stream_of(np.stack([starts, aims - starts], 2), kind="line_sets", set_size=1 + decoys, size=100)
    return stream, targets


@pytest.mark.parametrize("k", [range(1, 11), {"min": 5, "max": 9}, {"max": 5}, [2, 5, 10]], ids=str)
def test_the_finest_clear_number_of_clusters_is_chosen(k):
    fit = stream_of(blobs(), np.full(1000, 3)).fit({"type": "kmeans", "k": k, "n_init": 2})
    assert len(fit.model.centers) == 5
    assert misses(MIDDLES, fit).max() < 0.4
    assert [score.k for score in fit.scores] == KMeansFit(k=k).choices
    assert {score.k: score.cost for score in fit.scores}[5] == pytest.approx(fit.cost)
    assert np.all(np.diff([score.cost for score in fit.scores]) < 0)
    assert not any("stands out" in note for note in fit.notes)


@pytest.mark.parametrize("kind", ["point_sets", "colored", "incomplete_points", "reduced"])
def test_k_is_chosen_for_other_kinds_and_on_a_reduced_stream(kind):
    rng = np.random.default_rng(1)
    items = blobs(60_000 if kind == "reduced" else 1000)
    settings = {"size": 100}
    if kind in ("point_sets", "colored"):
        items = np.stack([items, rng.uniform(-300, 300, items.shape)], 1)
        settings |= {"kind": "point_sets", "set_size": 2, "colored": kind == "colored"}
    if kind == "incomplete_points":
        items[np.arange(300), rng.integers(3, size=300)] = np.nan
        settings["kind"] = kind
    fit = stream_of(items, **settings).fit({"type": "kmeans", "k": range(2, 9), "n_init": 2})
    assert len(fit.model.centers) == 5
    assert misses(MIDDLES, fit).max() < 0.5
    assert (fit.bound == "confidence") == (kind == "reduced")


def test_a_note_says_when_no_k_stands_out():
    stream = stream_of(np.random.default_rng(0).normal(size=(1000, 2)))
    fit = stream.fit({"type": "kmeans", "k": {"max": 8}})
    assert len(fit.model.centers) == 1
    assert fit.notes[0].startswith("no k from 1 to 8 stands out")


@pytest.mark.parametrize("distinct", [1, 2, 4])
@pytest.mark.parametrize("loss", ["squared", "tukey"])
def test_a_few_distinct_rows_get_a_centre_each(distinct, loss):
    rows = np.arange(distinct, dtype=float).repeat(9)[:, None] * [0.1, 7]
    fit = stream_of(rows).fit({"type": "kmeans", "k": range(1, 50), "loss": loss})
    assert len(fit.model.centers) == distinct
    assert fit.cost == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("loss", "k", "multiple"), [("tukey", 5, 5), ("tukey", range(2, 9), 5), ("huber", 5, 1.5)]
)
def test_an_automatic_scale_follows_the_noise_and_not_the_outliers(loss, k, multiple, unit):
    rows = blobs()
    outliers = 50 if loss == "tukey" else 8  # Under huber, more would rightly get a centre of their own.
    rows[:outliers] = np.random.default_rng(0).uniform(-30, 90, (outliers, 3))
    fit = stream_of(rows * unit).fit({"type": "kmeans", "k": k, "loss": loss, "scale": "auto", "n_init": 2})
    median = 1.54  # Of the length of three standard normal numbers.
    assert fit.model.scale == pytest.approx(multiple * median * unit, rel=0.45)
    assert len(fit.model.centers) == 5
    assert misses(MIDDLES * unit, fit).max() < 0.5 * unit


def test_a_model_as_the_start_gives_its_columns_scales_and_loss():
    rows = blobs() * [1, 1000, 1]
    request = {"type": "kmeans", "k": 5, "loss": "huber", "columns": ["y", "x"], "standardize": True}
    first = stream_of(rows, columns=["x", "y", "z"]).fit(request)
    sent = json.loads(KMeansFit(init=first.model).model_dump_json(exclude_none=True))
    later = stream_of(rows[:500], columns=["x", "y", "z"]).fit(sent).model
    assert (later.columns, later.loss, later.scale) == (["x", "y"], "huber", first.model.scale)
    assert later.column_scales == first.model.column_scales[::-1]
    assert np.array_equal(later.predict(rows[:, :2]), first.model.predict(rows[:, [1, 0]]))


def test_the_scale_is_chosen_from_a_start_too():
    fit = stream_of(blobs()).fit({"type": "kmeans", "init": MIDDLES + 2, "loss": "tukey"})
    assert fit.model.scale == pytest.approx(5 * 1.54, rel=0.1)


@pytest.mark.parametrize(
    "scene",
    [
        {"cameras": "fixed", "n": 40_000},
        {"cameras": "fixed", "clutter": 0.3, "decoys": 1},
        {"cameras": "moving", "clutter": 0.2},
    ],
    ids=str,
)
def test_targets_are_found_from_rays_without_their_number_or_noise(scene):
    stream, targets = rays(**scene)
    fit = stream.fit({"type": "kmeans", "k": {"min": 2, "max": 20}})
    assert (fit.model.loss, len(fit.model.centers), fit.notes) == ("tukey", 9, [])
    assert misses(targets, fit).max() < 0.15
    assert fit.upper < 1.2 * fit.cost


@pytest.mark.parametrize("cameras", ["fixed", "moving"])
def test_centres_on_the_cameras_get_a_note_whose_remedy_works(cameras):
    stream, targets = rays(cameras)
    note = stream.fit({"type": "kmeans", "k": 6, "n_init": 2}).notes[-1]
    assert "centres sit where the lines were sent from" in note
    assert '"tukey", the scale "auto" and a range for k' in note
    fit = stream.fit({"type": "kmeans", "k": [5, 6], "loss": "tukey", "scale": "auto"})
    assert np.count_nonzero(misses(targets, fit) < 0.15) == 6
    assert fit.notes == ["the lines meet in at least 9 places, but k does not offer that number"]


def test_lines_that_are_sent_from_their_targets_are_clustered_too():
    rng = np.random.default_rng(0)
    lines = np.stack([blobs(), rng.normal(size=(1000, 3))], 1)[:, None]
    fit = stream_of(lines, kind="line_sets", set_size=1).fit(
        {"type": "kmeans", "k": range(2, 9), "n_init": 2}
    )
    assert len(fit.model.centers) == 5
    assert misses(MIDDLES, fit).max() < 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"k": range(1, 500)}, "from 1 to 100 values"),
        ({"k": {"min": 5, "max": 2}}, "from 1 to 100 values"),
        ({"scale": "auto"}, "squared loss takes no scale"),
        ({"scale": 2, "k": [2, 3]}, "squared loss takes no scale"),
        ({"loss": "tukey", "scale": "automatic"}, "should be 'auto'"),
        ({"k": [1, 2], "init": [[0, 0, 0]]}, "init has 1 centres"),
    ],
)
def test_choices_that_cannot_be_made_are_refused(fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        stream_of(blobs(10)).fit({"type": "kmeans"} | fields)
