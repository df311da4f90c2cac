"""The served coreset of a stream that is read as it grows."""

import pickle
from functools import partial

import numpy as np
import pytest
from brute_sets import KINDS, case
from scipy.spatial.distance import cdist

from corestream import Stream
from corestream.cache import Cache, Scope
from corestream.data.items import Items
from corestream.methods import served
from corestream.numerics import threads
from corestream.reads.pieces import cut_into_pieces


def blobs(rng, count):
    return rng.normal(size=(count, 3)) + 6 * rng.integers(3, size=(count, 1))


def cost(rows, weights, centers):
    return (weights * cdist(rows, centers, "sqeuclidean").min(1)).sum()


def same(first, second):
    fields = ("indices", "weights", "values")
    return first.ids == second.ids and all(
        np.array_equal(getattr(first, name), getattr(second, name), equal_nan=True) for name in fields
    )


def kept_shares(stream, writes):
    """After each write, the share of the coreset's rows that the read before had too."""
    last = stream.coreset()
    shares = []
    for _ in writes:
        coreset = stream.coreset()
        shares.append(np.isin(coreset.indices, last.indices).mean())
        last = coreset
    return shares


@pytest.fixture
def pools(monkeypatch):
    """Gets an entry for each pool that is fitted."""
    fitted = []
    fit = served.fit_measure
    monkeypatch.setattr(served, "fit_measure", lambda *arguments: (fitted.append(1), fit(*arguments))[1])
    return fitted


WINDOW = {"window": {"bucket_seconds": 1, "keep_buckets": 12}}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (None, {}),
        (None, {"retain": True}),
        (None, WINDOW),
        *((None, {"method": method}) for method in ("uniform", "sensitivity", "projective")),
        *((kind, {}) for kind in KINDS),
        (next(iter(KINDS)), {"method": "dense"}),
    ],
    ids=str,
)
def test_the_coreset_depends_on_the_writes_and_never_on_the_reads(kind, settings, monkeypatch):
    rng = np.random.default_rng(0)
    data = kind and case(kind, 20_000, rng)
    values = data.values if data else blobs(rng, 20_000)
    settings = (data.settings if data else {"dim": 3}) | settings | {"size": 40, "k": 2}
    now = [0.0]
    watched, unwatched = (Stream(**settings, clock=lambda: now[0]) for _ in range(2))
    other = Stream(**settings, clock=lambda: 0)
    other.add(values[-300:])
    export = other.export()
    start = 0
    for step, count in enumerate(
        [30, *([1000] if kind else [6000, 9000]), *rng.choice([1, 7, 60, 400], 6 if kind else 12)]
    ):
        rows = np.arange(start, start := start + count)
        weights = rng.exponential(size=count)
        now[0] += 0.9
        for stream in (watched, unwatched):
            stream.add(values[rows], weights, rows)
            if step == 4:
                stream.merge(export)
            if step == 9 and "retain" in settings:
                stream.delete_items(ids=range(0, start, 50))
        coreset = watched.coreset()
        assert len(set(coreset.indices)) == len(coreset) == min(40, coreset.count)
        assert coreset.weights.min() > 0
        assert coreset.weights.sum() == pytest.approx(coreset.total_weight, rel=1e-12)
        if step % 5 == 0:
            unwatched._cache = Scope(Cache(0))
            assert same(coreset, unwatched.snapshot().coreset())
    monkeypatch.setattr(threads, "parallelism", lambda: 1)
    watched._clock = partial(float, now[0])  # A lambda cannot be pickled.
    assert same(coreset, pickle.loads(pickle.dumps(watched)).coreset())


@pytest.mark.parametrize("window", [{"bucket_seconds": 1}, None])
def test_roll_ups_of_long_segments_do_not_depend_on_earlier_reads(window):
    rng = np.random.default_rng(0)
    now = [0.0]
    create = partial(Stream, dim=3, size=20, method="uniform", window=window, clock=lambda: now[0])
    watched, unwatched = create(), create()
    for step in range(40):
        source = create()
        source.add(blobs(rng, 1500 if step % 2 else 100))
        for stream in (watched, unwatched):
            stream.merge(source)
        now[0] += 1
        watched.summary()
    assert same(watched.coreset(), unwatched.coreset())


@pytest.mark.parametrize("batches", [[3000, 50], [9000, 3000, 2000, 50], [1100] * 60])
def test_a_restored_stream_gives_the_same_coreset(batches):
    rng = np.random.default_rng(0)
    stream = Stream(dim=3, size=20, method="uniform")
    for count in batches:
        stream.add(blobs(rng, count))
    assert same(stream.coreset(), Stream.restore(stream.export()).coreset())


@pytest.mark.parametrize(("before", "batch"), [(190, 1), (5000, 3), (100_000, 300)])
@pytest.mark.parametrize("method", ["cells", "sensitivity", "uniform"])
def test_most_rows_stay_from_one_read_to_the_next(before, batch, method):
    rng = np.random.default_rng(1)
    stream = Stream(dim=3, size=200, k=3, method=method)
    stream.add(blobs(rng, before))
    assert np.mean(kept_shares(stream, (stream.add(blobs(rng, batch)) for _ in range(30)))) > 0.9


@pytest.mark.parametrize("batch", [40, 1100])
def test_most_rows_stay_while_a_window_slides(batch):
    rng = np.random.default_rng(2)
    now = [0]
    window = {"bucket_seconds": 1, "keep_buckets": 100}
    stream = Stream(dim=3, size=100, k=3, window=window, clock=lambda: now[0])

    def ticks(count):
        for _ in range(count):
            now[0] += 1
            yield stream.add(blobs(rng, batch))

    list(ticks(110))
    assert np.median(kept_shares(stream, ticks(16))) > 0.75
    assert stream.coreset().indices.min() >= 26 * batch


def test_reads_of_two_sizes_and_ranges_each_keep_their_pool(pools):
    rng = np.random.default_rng(3)
    stream = Stream(dim=3, size=100, k=3, window={"bucket_seconds": 10, "keep_buckets": 9}, clock=lambda: 85)
    stream.add(blobs(rng, 90_000), time=np.linspace(0, 85, 90_000))
    for _ in range(5):
        stream.add(blobs(rng, 10))
        for read in ({}, {"size": 50}, {"since": 60}, {"since": 10, "until": 30}, {"since": 30, "until": 50}):
            stream.coreset(**read)
    assert len(pools) == 5


def test_filtered_reads_keep_their_pools_and_their_rows(pools):
    rng = np.random.default_rng(9)
    stream = Stream(dim=3, size=100, k=3, tags=["side"])
    sent = []

    def add(count):
        sent.append((blobs(rng, count), rng.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1])))
        stream.add(sent[-1][0], tags={"side": sent[-1][1]})

    add(60_000)
    last = stream.coreset(where={"side": ["b", "c"]})
    for _ in range(5):
        add(100)
        stream.coreset()
        stream.coreset(where={"side": "a"})
        coreset = stream.coreset(where={"side": ["b", "c"]})
        assert np.isin(coreset.indices, last.indices).mean() > 0.9
        last = coreset
    assert len(pools) == 3
    rows, sides = map(np.concatenate, zip(*sent, strict=True))
    assert coreset.weights.sum() == pytest.approx((sides != "a").sum(), rel=1e-12)
    found = cost(coreset.points, coreset.weights, rows[:3])
    assert found == pytest.approx(cost(rows[sides != "a"], 1, rows[:3]), rel=0.05)


def test_a_pool_lasts_while_the_stream_grows_by_a_tenth_and_only_the_newest_is_cached(pools):
    rng = np.random.default_rng(4)
    stream = Stream(dim=3, size=100, k=3)
    stream.add(blobs(rng, 2000))
    sizes = []
    for _ in range(40):
        stream.add(blobs(rng, stream.info().count // 50))
        stream.coreset()
        sizes.append(stream._cache.cache._entries.currsize)
    assert 3 <= len(pools) <= np.log(1.02**40) / np.log(1.1) + 1
    assert max(sizes) < 1.5 * min(sizes)


@pytest.mark.parametrize(("count", "distance"), [(1, 1e4), (20, 300), (20, 1e40), (150, 300), (3000, 300)])
def test_far_rows_show_in_the_next_read_and_stay(count, distance, pools):
    rng = np.random.default_rng(5)
    rows = np.r_[blobs(rng, 60_000), distance * rng.normal(1, 0.01, (count, 3)), blobs(rng, 10)]
    stream = Stream(dim=3, size=200, k=3)
    stream.add(rows[:60_000])
    stream.coreset()
    centers = [[0, 0, 0], [6, 6, 6], [12, 12, 12]]
    for end in range(60_000 + count, len(rows) + 1, 2):
        stream.add(rows[stream.info().count : end])
        coreset = stream.coreset()
        for query in (centers, [*centers, [distance] * 3])[: 1 + (distance < 1e10)]:
            found = cost(coreset.points, coreset.weights, query)
            assert found == pytest.approx(cost(rows[:end], 1, query), rel=0.01 if query is centers else 0.06)
    assert len(pools) <= 4, "the rows that followed had the pool fitted again and again"


def test_later_items_leave_the_coreset_about_as_accurate_as_one_made_afresh():
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(4096 + 511, 3)) ** 3
        stream = Stream(dim=3, size=300, k=4, seed=seed)
        stream.add(rows)
        live = stream.coreset()
        assert 0.05 < (live.indices >= 4096).mean() < 0.2
        afresh = served.served_items(served.first_choice(stream._scheme, stream.snapshot().items(), 300))
        for centers in rng.choice(rows, (40, 4)):
            exact = cost(rows, 1, centers)
            errors.append([cost(each.values, each.weights, centers) / exact - 1 for each in (live, afresh)])
    live, afresh = np.abs(errors).mean(0)
    assert live < 1.4 * afresh


@pytest.mark.parametrize("size", [1, 3, 30])
def test_weights_keep_their_sum_when_the_farthest_rows_are_the_lightest(size):
    rng = np.random.default_rng(10)
    exponents = rng.uniform(-40, 40, 300)
    stream = Stream(dim=1, size=size, k=1)
    for part in np.split(exponents, [256, 280, 299]):
        stream.add(10 ** part[:, None], 10 ** (-1.5 * part - 20))
        assert stream.coreset().weights.sum() == pytest.approx(stream.info().total_weight, rel=1e-12)


def test_a_heavy_piece_of_new_clusters_is_chosen_afresh_with_the_others():
    rng = np.random.default_rng(11)
    stream = Stream(dim=3, size=100, k=3)
    stream.add(np.r_[blobs(rng, 4096), blobs(rng, 256) + 40])
    afresh = served.served_items(served.first_choice(stream._scheme, stream.snapshot().items(), 100))
    assert np.array_equal(stream.coreset().indices, np.sort(afresh.indices))


def test_few_distinct_rows_keep_their_exact_weights_in_a_trickle():
    rng = np.random.default_rng(6)
    rows = rng.permutation(np.r_[np.arange(99), rng.integers(99, size=1000)])[:, None]
    rows = np.r_[rows, rng.integers(99, size=(30, 1))]
    stream = Stream(dim=1, size=100)
    stream.add(rows[:-30])
    for end in range(len(rows) - 29, len(rows) + 1):
        stream.add(rows[end - 1 : end])
        coreset = stream.coreset()
        assert np.allclose(coreset.weights[coreset.points[:, 0].argsort()], np.bincount(rows[:end, 0]))


def test_later_copies_of_a_chosen_row_take_no_place():
    rng = np.random.default_rng(7)
    rows = np.where(rng.random((4096 + 511, 1)) < 0.5, 0, blobs(rng, 4096 + 511))
    stream = Stream(dim=3, size=100, k=3)
    stream.add(rows)
    coreset = stream.coreset()
    assert coreset.weights[~coreset.points.any(1)] == pytest.approx([(~rows.any(1)).sum()], rel=1e-9)


def test_streams_that_share_a_cache_and_their_values_each_get_their_own_ids_and_tags():
    rows = blobs(np.random.default_rng(8), 500)
    cache = Scope(Cache(2**26))
    for name, tag in ("ax", "bx", "by"):
        stream = Stream(dim=3, size=20, k=2, tags=["tag"])
        stream._cache = cache
        stream.add(rows, ids=[name] * 500, tags={"tag": [tag] * 500})
        coreset = stream.coreset()
        assert {*coreset.ids, *coreset.tags["tag"]} == {name, tag}


@pytest.mark.parametrize("sliding", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_pieces_hold_each_item_once_and_few_are_steps(seed, sliding):
    rng = np.random.default_rng(seed)
    ends = np.cumsum(rng.integers(0, 3000, rng.integers(2, 60)))
    weights = np.repeat(10 ** rng.uniform(-seed, seed, len(ends)), np.diff(ends, prepend=0))
    items = Items(np.zeros((len(weights), 1)), weights, np.arange(len(weights)) + seed * 1000)
    *nodes, raw = (items.take(rows) for rows in np.split(np.arange(len(items)), ends[:-1]))
    pieces = cut_into_pieces(nodes, raw, sliding)
    parts = [part for piece in (pieces.base, *pieces.steps, *pieces.newest) for part in piece]
    assert all(map(len, parts))
    assert np.array_equal(np.sort(np.concatenate([part.indices for part in parts])), items.indices)
    assert len(pieces.steps) <= 10
