"""Coresets of sets, lines and incomplete rows."""

import numpy as np
import pytest
from brute_sets import KINDS, Case, case

from corestream import Stream

N = 20_000


def coreset_of(data, weights=None, size=100, **settings):
    """The served coreset, checked against what every coreset promises."""
    stream = Stream(**data.settings, size=size, **{"k": 5} | settings)
    stream.add(data.values, weights)
    coreset = stream.coreset()
    assert len(set(coreset.indices)) == len(coreset) <= size
    assert (coreset.weights > 0).all()
    assert coreset.weights.sum() == pytest.approx(stream.info().total_weight, rel=1e-12)
    np.testing.assert_array_equal(coreset.values, data.values[coreset.indices])
    return coreset


def costs_on(coreset, data, queries):
    return np.array([Case(data.settings, coreset.values).cost(query, coreset.weights) for query in queries])


def errors(data, coreset, queries, weights=1):
    return costs_on(coreset, data, queries) / [data.cost(query, weights) for query in queries] - 1


def moved(data, offsets, rows=slice(None)):
    """Shifts the items in place. A discrete column stays as it is."""
    points = data.values[:, :, 0] if data.settings["kind"] == "line_sets" else data.values
    points[rows, ..., 1:] += offsets


def fitted_queries(data, rng, count=6):
    queries = []
    for _ in range(count):
        small = Stream(**data.settings)
        small.add(data.values[rng.choice(len(data.values), 150)])
        queries.append(small.fit({"type": "kmeans", "k": 5, "n_init": 1}).model.model_dump(exclude_none=True))
    return queries


@pytest.mark.parametrize("kind", KINDS)
def test_cells_is_more_accurate_than_the_samplers(kind):
    rng = np.random.default_rng(0)
    data, weights = case(kind, N, rng), rng.exponential(size=N)
    queries = [data.query(rng, **loss) for loss in [{}, {"loss": "distance"}] * 6] + fitted_queries(data, rng)
    truths = np.array([data.cost(query, weights) for query in queries])

    def error(method, seed):
        coreset = coreset_of(data, weights, 200, method=method, seed=seed)
        return np.linalg.norm(costs_on(coreset, data, queries) / truths - 1)

    # One draw of a sampler can be three times luckier than another.
    samplers = [np.mean([error(method, seed) for seed in range(3)]) for method in ("sensitivity", "uniform")]
    assert error("cells", 0) < min(samplers) / 1.5


@pytest.mark.parametrize("kind", KINDS)
def test_rare_groups_at_two_distances_keep_their_weight(kind):
    data = case(kind, N, np.random.default_rng(1))
    known = np.flatnonzero(~np.isnan(data.values.reshape(N, -1)[:, :3]).any(1))
    groups = {1e4: known[100:105], 1e11: known[3000:3040]}
    for distance, rows in groups.items():
        moved(data, distance, rows)
    coreset = coreset_of(data)
    for rows in groups.values():
        assert coreset.weights[np.isin(coreset.indices, rows)].sum() == pytest.approx(len(rows), rel=0.35)


@pytest.mark.parametrize("kind", KINDS)
def test_groups_that_are_far_apart_for_single_precision_stay_accurate(kind):
    rng = np.random.default_rng(2)
    data = case(kind, N, rng)
    queries = fitted_queries(data, rng, 3)
    moved(data, 1e9, slice(N // 2))
    for query in queries:
        query["centers"] = np.vstack([query["centers"], np.array(query["centers"]) + np.array([0, 1e9, 1e9])])
        query |= {"colors": query["colors"] * 2} if "colors" in query else {}
    assert np.abs(errors(data, coreset_of(data, size=400, k=10), queries)).max() < 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_repeated_items_lose_nothing(kind):
    rng = np.random.default_rng(3)
    data = case(kind, 60, rng)
    data.values = data.values[rng.integers(60, size=N)]
    assert np.abs(errors(data, coreset_of(data), [data.query(rng)])).max() < 1e-12


@pytest.mark.parametrize(
    "trouble", ["huge", "tiny", "weights", "one place", "one column", "wide", "size 1", "k 200"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_streams_give_a_sound_coreset(kind, trouble):
    rng = np.random.default_rng(4)
    data = case(kind, 8300, rng, {"one column": 1, "wide": 40}.get(trouble, 3))
    data.settings.pop("levels", None)
    data.values *= {"huge": 1e97, "tiny": 1e-200}.get(trouble, 1)
    if trouble == "one place":
        (data.values[:, :, 0] if kind == "line_sets" else data.values)[:] *= 0
    weights = 10 ** rng.uniform(-200, 50, 8300) if trouble == "weights" else None
    settings = {"size 1": {"size": 1}, "k 200": {"k": 200}}.get(trouble, {"k": 2})
    coreset = coreset_of(data, weights, **settings)
    if trouble in ("huge", "weights", "wide"):
        assert abs(errors(data, coreset, [data.query(rng)], 1 if weights is None else weights)[0]) < 0.4
