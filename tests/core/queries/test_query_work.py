"""The limit on a query's work."""

import numpy as np
import pytest

from corestream import KernelKMeansQuery, KMeansQuery, MixtureQuery, Stream, TooLarge
from corestream.queries import QUERIES, parse_query
from corestream.work import MAX_QUERY_WORK

EXAMPLES = [parse_query({"type": name, **query.example}) for name, query in QUERIES.classes.items()]


def stream_of(count):
    stream = Stream(dim=2, window={"bucket_seconds": 60, "keep_buckets": 10}, clock=lambda: 1e9)
    stream.add(np.random.default_rng(0).normal(size=(count, 2)))
    return stream


@pytest.mark.parametrize("query", EXAMPLES, ids=QUERIES.classes)
def test_every_use_of_a_query_is_refused_past_the_limit_before_any_cost(query, monkeypatch):
    monkeypatch.setattr("corestream.queries.base.MAX_QUERY_WORK", query.work(100, 2))
    assert stream_of(100).evaluate(query).count == len(query.predict(np.ones((100, 2))))
    monkeypatch.setattr(type(query), "cost_function", lambda *_: pytest.fail("evaluated"))
    with pytest.raises(TooLarge, match=r"units of work; the limit is .*smaller model"):
        stream_of(101).evaluate(query)
    for use in (query.predict, query.score_samples):
        with pytest.raises(TooLarge, match="fewer items at a time"):
            use(np.ones((101, 2)))


def test_a_trend_counts_the_items_of_all_its_buckets(monkeypatch):
    query, stream = KMeansQuery(centers=[[0, 0]]), stream_of(60)
    stream.add(np.ones((60, 2)), time=1e9 - 120)
    monkeypatch.setattr("corestream.queries.base.MAX_QUERY_WORK", query.work(100, 2))
    with pytest.raises(TooLarge, match="a shorter range"):
        stream.trend(query)
    assert len(stream.trend(query, since=1e9).buckets) == 1


def test_millions_of_rows_against_thousands_of_landmarks_are_refused():
    query = KernelKMeansQuery(gamma=1, landmarks=np.zeros((4096, 1)), coefficients=np.ones((1, 4096)))
    with pytest.raises(TooLarge, match=r"the limit is 5e\+11"):
        query.predict(np.zeros((8_000_000, 1)))


def test_a_long_stream_of_embeddings_is_within_the_limit():
    full = MixtureQuery.model_construct(means=[[]] * 5, covariance_type="full")
    for query in (full, KMeansQuery.model_construct(centers=[[]] * 1000)):
        assert query.work(200_000, 1536) < MAX_QUERY_WORK
