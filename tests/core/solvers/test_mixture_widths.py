"""A component is as narrow as its items show, and no narrower."""

from pathlib import Path

import numpy as np
import pytest

from corestream import Stream

OWN_COVARIANCES = ["full", "diag", "spherical"]


def stream_of(rows, weights=None, **settings):
    rows = np.reshape(rows, (len(rows), -1))
    stream = Stream(dim=rows.shape[1], **settings)
    stream.add(rows, weights)
    return stream


def parts(stream, k, **request):
    """The weights, means and least variances of a fit, in order of the means' first column."""
    model = stream.fit({"type": "gmm", "k": k, **request}).model
    covariances = np.array(model.covariances)
    variances = np.linalg.eigvalsh(covariances) if covariances.ndim == 3 else covariances
    order = np.argsort(np.array(model.means)[:, 0])
    least = variances.reshape(len(order), -1).min(1)
    return np.array(model.weights)[order], np.array(model.means)[order], least[order]


def clusters(n, k=3, d=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + 8.0 * rng.integers(k, size=(n, 1))


@pytest.mark.parametrize("covariance_type", OWN_COVARIANCES)
@pytest.mark.parametrize(("n", "weight"), [(1000, 1), (1000, 1e-3), (40_000, 1)])
def test_a_block_of_repeated_readings_is_a_narrow_component(n, weight, covariance_type):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.r_[np.zeros(n * 6 // 10), rng.normal(2, 1, n * 4 // 10)])
    stream = stream_of(rows, np.full(n, weight), size=100)
    weights, means, variances = parts(stream, 2, covariance_type=covariance_type)
    assert weights == pytest.approx([0.6, 0.4], abs=0.005)
    assert means[:, 0] == pytest.approx([0, 2], abs=0.06)
    assert variances[0] < 1e-6
    assert variances[1] == pytest.approx(1, abs=0.1)


def test_a_tight_cluster_of_few_rows_stays_tight():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(2000, 20)), rng.normal(9, 0.01, (36, 20))])
    model = stream_of(rows).fit({"type": "gmm", "k": 2}).model
    assert np.trace(model.covariances[np.argmin(model.weights)]) / 20 == pytest.approx(1e-4, rel=0.2)


@pytest.mark.parametrize("covariance_type", OWN_COVARIANCES)
@pytest.mark.parametrize("place", [0.3, 40.0])
@pytest.mark.parametrize("weight", [50, 1e6])
def test_one_heavy_item_is_no_evidence_of_a_narrow_component(covariance_type, place, weight):
    weights = np.r_[np.random.default_rng(0).uniform(0.5, 1.5, 600), weight]
    stream = stream_of(np.vstack([clusters(600, 2, 3), np.full(3, place)]), weights)
    assert parts(stream, 4, covariance_type=covariance_type)[2].min() > 0.01


@pytest.mark.parametrize("scale", [1, "to sum to 1"])
@pytest.mark.parametrize("bins", [40, 400])
def test_a_histogram_gives_the_mixture_of_its_raw_rows(bins, scale):
    rng = np.random.default_rng(0)
    raw = np.r_[rng.normal(0, 1, 14_000), rng.normal(5, 0.6, 5000), rng.normal(9, 0.8, 1000)]
    counts, edges = np.histogram(raw, bins)
    histogram = stream_of((edges[1:] + edges[:-1]) / 2, counts if scale == 1 else counts / counts.sum())
    for theirs, ours in zip(parts(stream_of(raw), 3), parts(histogram, range(1, 6)), strict=True):
        assert ours == pytest.approx(theirs, rel=0.05, abs=0.01)


@pytest.mark.parametrize("method", ["cells", "uniform"])
@pytest.mark.parametrize("d", [1, 3])
def test_a_downloaded_coreset_does_not_collapse_onto_its_rows(d, method):
    coreset = stream_of(clusters(30_000, d=d), size=300, method=method).coreset()
    again = stream_of(coreset.points, coreset.weights)
    assert len(parts(again, range(1, 7))[0]) == 3
    assert parts(again, 8)[2].min() > 1e-3


def test_a_surveys_whole_weights_are_not_taken_for_repeated_readings():
    survey = stream_of(clusters(600), np.random.default_rng(0).integers(500, 3000, 600))
    assert len(parts(survey, range(1, 7))[0]) == 3
    assert parts(survey, 8)[2].min() > 1e-3


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_the_scale_of_the_weights_does_not_change_the_choice_of_k(criterion):
    request = {"type": "gmm", "k": range(1, 7), "criterion": criterion}
    plain = stream_of(clusters(600)).fit(request)
    for weight in (1 / 600, 1e-30, 7, 1000.5):
        scaled = stream_of(clusters(600), np.full(600, weight)).fit(request)
        assert len(scaled.model.weights) == len(plain.model.weights)
        assert criterion == "aic" or len(scaled.model.weights) == 3
        assert scaled.bic == pytest.approx(weight * plain.bic, rel=1e-6)


@pytest.mark.parametrize("distance", [1, 100], ids=["filling a grid", "far apart"])
def test_bic_takes_the_weights_of_a_counted_table_for_counts(distance):
    rows = clusters(600).round(1) + distance * (np.arange(600)[:, None] % 2)
    raw = (rows * 3).round()
    for stream in stream_of(raw), stream_of(*np.unique(raw, axis=0, return_counts=True)):
        fit = stream.fit({"type": "gmm", "k": 3})
        assert fit.bic == pytest.approx(2 * fit.cost + 17 * np.log(600))


def test_bic_counts_every_row_of_a_balanced_design():
    fit = stream_of(np.repeat([0, 1, 2, 7, 8, 9], 100)).fit({"type": "gmm", "k": 2})
    assert fit.bic == pytest.approx(2 * fit.cost + 5 * np.log(600))


@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize("sizes", ["1 to 5", "long-tailed"])
def test_whole_weights_of_rows_that_cannot_repeat_by_chance_are_not_counts(sizes, decimals):
    rng = np.random.default_rng(1)
    weights = rng.integers(1, 6, 600) if sizes == "1 to 5" else np.ceil(rng.lognormal(1, 1.5, 600))
    _, means, variances = parts(stream_of(clusters(600).round(decimals), weights), range(1, 7))
    assert means[:, 0] == pytest.approx([0, 8, 16], abs=0.5)
    assert variances.min() > 0.3


def test_rows_that_were_sent_a_few_times_add_no_components_but_a_block_does():
    rows = clusters(600)[np.random.default_rng(1).integers(600, size=3000)]
    assert len(parts(stream_of(rows), range(1, 7))[0]) == 3
    assert parts(stream_of(np.r_[rows, np.full((200, 2), 4.5)]), 4)[2][1] < 1e-6


def test_a_counted_block_among_continuous_rows_is_a_narrow_component():
    rows = np.r_[0, np.random.default_rng(0).normal(2, 1, 400)]
    weights, _, variances = parts(stream_of(rows, np.r_[600, np.ones(400)]), 2)
    assert weights == pytest.approx([0.6, 0.4], abs=0.005)
    assert variances[0] < 1e-6


def test_on_a_reduced_stream_with_uneven_weights_only_a_block_is_narrow():
    rng = np.random.default_rng(0)
    rows = clusters(30_000)
    weights = rng.lognormal(0, 2.5, 30_000)
    assert parts(stream_of(rows, weights, size=100), 6)[2].min() > 1e-3
    rows[::2] = 4
    assert parts(stream_of(rows, weights, size=100), 4)[2][1] < 1e-6


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize(("step", "start"), [(1, 0), (5, 0), (0.1, 0), (0.37, -1.2)])
def test_a_discrete_column_does_not_capture_the_mixture(step, start, covariance_type):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=4000)
    corners = 8.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    rows = np.c_[rng.normal(size=(4000, 2)) + corners[labels], start + step * rng.poisson(1.5, 4000)]
    model = stream_of(rows).fit({"type": "gmm", "k": 4, "covariance_type": covariance_type}).model
    assert np.sort(np.bincount(4 * labels + model.predict(rows)))[-4:].sum() > 3990


@pytest.mark.parametrize("other", ["five flags", "one-hot", "filled count", "filled flag"])
def test_flags_and_filled_blanks_do_not_hide_clusters(other):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=4000)
    corners = 5.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    flags = rng.integers(2, size=(4000, 5))
    counts = rng.integers(1, 6, 4000)
    blank = rng.random(4000) < 0.05
    columns = {
        "five flags": flags,
        "one-hot": np.eye(8)[rng.integers(8, size=4000)],
        "filled count": np.where(blank, counts.mean(), counts),
        "filled flag": np.where(blank, flags[:, 0].mean(), flags[:, 0]),
    }
    rows = np.c_[rng.normal(size=(4000, 2)) + corners[labels], columns[other]]
    model = stream_of(rows).fit({"type": "gmm", "k": 4}).model
    assert np.sort(np.bincount(4 * labels + model.predict(rows)))[-4:].sum() > 3900
    assert len(set(model.predict(rows))) == 4


@pytest.fixture(scope="module")
def trips():
    path = Path(__file__).parents[3] / "docs/trips.csv"
    return stream_of(np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3)))


@pytest.mark.parametrize("k", [4, 8])
def test_a_new_value_of_a_count_is_unusual_but_not_impossible(trips, k):
    model = trips.fit({"type": "gmm", "k": k}).model
    assert np.min(np.array(model.covariances)[:, 2, 2]) > 1 / 12.001
    usual, new = model.score_samples([[4, 13, 1], [4, 13, 5]])
    assert -100 < new < usual - 2


def test_a_variance_floor_that_is_given_decides(trips):
    model = trips.fit({"type": "gmm", "k": 4, "variance_floor": 1e-12}).model
    assert np.min(np.array(model.covariances)[:, 2, 2]) < 1e-9


def test_a_constant_count_may_change_later():
    model = stream_of(np.c_[clusters(300), np.full(300, 2)]).fit({"type": "gmm", "k": 3}).model
    assert model.score_samples([[0, 0, 3]])[0] > -20


def hostile_column(rng, n):
    normal = rng.normal(size=n)
    column = rng.choice(
        [
            normal,
            rng.poisson(1, n),
            np.full(n, normal[0]),
            rng.standard_cauchy(n) ** 3,
            normal * (rng.random(n) < 0.3),
            np.arange(n) + 1.7e15,
            np.where(rng.random(n) < 0.02, 10.0 ** rng.integers(5, 90), normal),
        ]
    )
    return column * 10.0 ** (rng.integers(-100, 8) * (rng.random() < 0.2))


@pytest.mark.parametrize("seed", range(40))
def test_any_table_and_weights_give_k_components_and_a_finite_cost(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([5, 30, 200, 9000], p=[0.3, 0.3, 0.3, 0.1])
    rows = np.column_stack([hostile_column(rng, n) for _ in range(rng.choice([1, 2, 6, 15]))])
    weights = rng.choice([np.ones(n), rng.integers(1, 9, n), 10.0 ** rng.uniform(-200, 40, n)])
    request = {"type": "gmm", "k": 3, "covariance_type": rng.choice([*OWN_COVARIANCES, "tied"])}
    fit = stream_of(rows, weights, size=20).fit(request)
    assert np.isfinite([fit.lower, fit.upper, fit.bic]).all()
    assert len(fit.shares) == min(3, len(np.unique(rows, axis=0)))
