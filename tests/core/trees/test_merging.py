"""Merging keeps what a single stream would, and never counts an item twice."""

import copy
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
from brute_sets import KINDS, case
from forests import (
    LEAF,
    QUICK,
    SMALL,
    Clock,
    assert_holds,
    assert_tight,
    export_with,
    records_in,
    rows,
    worst_error,
)

from corestream import Incompatible, InvalidInput, Stream
from corestream.trees import codec, lineage, numbering

GOLDEN = Path(__file__).parent / "golden"


def filled(points, settings=QUICK, **more):
    stream = Stream(**settings | more)
    stream.add(points)
    return stream


def test_a_merge_keeps_weights_ids_statistics_and_bounds_and_numbers_items_after_the_existing_ones():
    points, weights = rows(40_000) * np.linspace(1, 3, 40_000)[:, None], np.arange(40_000) % 4 / 2
    centre, north, south = (Stream(**QUICK, seed=seed) for seed in range(3))
    for stream, part in ((centre, np.r_[:100]), (north, np.r_[100:30_000]), (north, np.r_[30_000:30_500])):
        stream.add(points[part], weights[part], [f"item-{i}" for i in part])
    south.add(points[30_500:39_000], weights[30_500:39_000], [f"item-{i}" for i in range(30_500, 39_000)])
    receipt = centre.merge(north, south.export())
    assert (receipt.version, receipt.accepted, receipt.count) == (2, 38_900, 39_000)
    centre.add(points[39_000:], weights[39_000:], [f"item-{i}" for i in range(39_000, 40_000)])
    assert_holds(centre, points, weights)
    assert_tight(centre)
    coreset = centre.coreset()
    assert coreset.ids == [f"item-{i}" for i in coreset.indices]


@pytest.mark.parametrize("retain", [False, True])
def test_a_restored_backup_gives_the_same_reads(retain):
    stream = filled(rows(3 * LEAF), SMALL, retain=retain)
    stream.add(rows(3000, 1))
    restored, query = Stream.restore(stream.export()), {"type": "kmeans", "centers": [[0, 1], [1, 0]]}
    assert restored.settings == stream.settings
    np.testing.assert_array_equal(restored.coreset().indices, stream.coreset().indices)
    np.testing.assert_array_equal(restored.coreset().weights, stream.coreset().weights)
    assert restored.summary().covariance == stream.summary().covariance
    assert restored.evaluate(query).cost == stream.evaluate(query).cost


def test_small_and_empty_streams_merge_exactly():
    centre = Stream(**QUICK)
    assert centre.merge(Stream(**QUICK)).version == 0
    centre.merge(filled(rows(3)), filled(rows(4, 1)))
    assert centre.coreset().exact
    np.testing.assert_array_equal(centre.coreset().points, np.vstack([rows(3), rows(4, 1)]))


def test_a_newer_export_replaces_the_earlier_one_and_an_older_one_changes_nothing():
    first, other, later = rows(10_000), rows(500, 1, 5), rows(20_000, 2, -5)
    edge, centre = filled(first), Stream(**QUICK)
    centre.merge(old := edge.export(), filled(other))
    edge.add(later)
    version = centre.merge(edge).version
    for repeat in (old, edge):
        assert centre.merge(repeat).model_dump(exclude_none=True) == {
            "version": version,
            "accepted": 0,
            "count": 30_500,
        }
    assert_holds(centre, np.vstack([first, other, later]))
    assert_tight(centre)


def test_items_that_come_by_two_ways_or_come_back_count_once():
    a, b, c = (filled(rows(100 * (i + 1), i)) for i in range(3))
    b.merge(a)
    a.add(rows(7, 9))
    assert c.merge(a, b).count == 607
    assert a.merge(c).count == 607
    assert b.merge(a).count == 607
    assert a.summary().mean == pytest.approx(b.summary().mean)


def test_a_restored_backup_that_goes_on_neither_doubles_nor_hides_what_the_original_sent():
    edge, centre = filled(rows(100)), Stream(**QUICK)
    backup = edge.export()
    edge.add(rows(20, 1))
    centre.merge(edge)
    restored = Stream.restore(backup)
    restored.add(rows(3, 2))
    centre.merge(restored)
    assert_holds(centre, np.vstack([rows(100), rows(20, 1), rows(3, 2)]))


def test_a_stream_that_was_rolled_back_and_went_on_replaces_its_lost_state_only_if_told_to():
    edge, centre = filled(rows(100)), Stream(**QUICK)
    checkpoint = pickle.dumps(edge)
    edge.merge(filled(rows(5, 3)))
    edge.add(rows(20, 1))
    centre.merge(edge)
    edge = pickle.loads(checkpoint)
    assert centre.merge(edge).accepted == 0
    edge.add(rows(8, 2))
    with pytest.raises(Incompatible, match=r"from index 100.*overwrite"):
        centre.merge(edge)
    assert centre.info().count == 125
    centre.merge(edge, overwrite=True)
    expected = np.vstack([rows(100), rows(5, 3), rows(8, 2)])
    assert_holds(centre, expected, indices=[*range(105), *range(125, 130), *range(105, 108)])


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_that_went_different_ways_are_refused_in_any_order_and_by_any_route(copied):
    one = filled(rows(100), clock=Clock())  # Their stamps are then equal too.
    other, relay = copied(one), Stream(**QUICK)
    one.add(rows(5, 1))
    other.add(rows(5, 2))
    relay.merge(other)
    for sources in ((one, other), (other, one), (one, relay), (relay, one)):
        with pytest.raises(Incompatible, match="copies"):
            (centre := Stream(**QUICK)).merge(*sources)
        assert centre.info().version == 0
    with pytest.raises(Incompatible, match="another copy of this stream"):
        one.merge(relay)
    assert one.merge(relay, overwrite=True).count == 105


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_has_a_copy():
    edge, (ours, theirs) = filled(rows(100)), multiprocessing.Pipe()

    def go_on():
        edge.add(rows(5, 1))
        theirs.send(edge.export())

    (child := multiprocessing.get_context("fork").Process(target=go_on)).start()
    assert ours.poll(60)
    forked = ours.recv()
    child.join()
    edge.add(rows(5, 2))
    with pytest.raises(Incompatible, match="copies"):
        Stream(**QUICK).merge(forked, edge)


def test_a_stream_that_goes_on_from_pickle_to_pickle_stays_one_source_as_far_as_it_remembers(monkeypatch):
    monkeypatch.setattr(lineage, "_MOST_BRANCHES", 4)
    edge, often, seldom = filled(rows(1)), Stream(**QUICK), Stream(**QUICK)
    seldom.merge(edge)
    for turn in range(1, 10):
        (edge := pickle.loads(pickle.dumps(edge))).add(rows(1, turn))
        assert turn % 3 or often.merge(edge).count == turn + 1
    with pytest.raises(Incompatible, match="copies"):
        seldom.merge(edge)


def test_what_was_deleted_from_one_copy_does_not_delete_other_items_of_the_next():
    one, centre = filled(rows(3), retain=True), Stream(**QUICK, retain=True)
    other = copy.copy(one)
    other.add(rows(2, 2))
    one.add(rows(2, 1))
    centre.merge(one)
    centre.delete_items(indices=[0, 3])
    centre.merge(other, overwrite=True)
    assert_holds(centre, np.vstack([rows(3)[1:], rows(2, 2)]), indices=range(1, 5))
    assert_tight(centre)


def test_copies_of_an_unused_stream_are_separate_sources_even_with_equal_rows():
    template, centre = Stream(**QUICK), Stream(**QUICK)
    for shard in (copy.deepcopy(template) for _ in range(3)):
        shard.add(rows(LEAF))
        centre.merge(shard)
    shard.add(rows(LEAF, 1))
    centre.merge(shard)
    assert_holds(centre, np.vstack([*[rows(LEAF)] * 3, rows(LEAF, 1)]))
    assert_tight(centre)


def test_sources_that_take_turns_for_long_are_renumbered_so_that_the_manifest_stays_small(monkeypatch):
    monkeypatch.setattr(numbering, "MOST_RUNS", 4)
    edges, centre = [Stream(**QUICK), Stream(**QUICK)], Stream(**QUICK)
    for turn in range(40):
        edges[turn % 2].add([[turn, 0]])
        centre.merge(edges[turn % 2])
        coreset = centre.coreset()
        assert sorted(coreset.points[:, 0]) == list(range(turn + 1))
        assert len(set(coreset.indices)) == turn + 1
    assert max(len(origin.runs) for origin in centre._view().forest.origins.values()) <= 4


@pytest.mark.parametrize("apart", [0, 6])
def test_sixteen_shards_are_about_as_accurate_as_one_stream(apart):
    rng, errors = np.random.default_rng(0), []
    middles = rng.normal(size=(16, 2)) * apart
    shards = [rows(3 * LEAF // 2 + 500, i, middle) for i, middle in enumerate(middles)]
    points = np.vstack(shards)
    queries = [rng.choice(points, 3) for _ in range(8)]
    for seed in range(5):
        one, centre = Stream(**SMALL, seed=seed), Stream(**SMALL, seed=seed)
        for shard in shards:
            edge = Stream(**SMALL, seed=seed)
            for batch in np.split(shard, [LEAF + 100]):
                edge.add(batch)
                one.add(batch)
            centre.merge(edge)
        errors.append([worst_error(each.coreset(), points, queries) for each in (centre, one)])
    merged, single = np.mean(errors, 0)
    assert merged <= 1.5 * single


def test_many_sources_are_read_through_few_nodes():
    parts, centre = [rows(300, i, i / 10) for i in range(70)], Stream(**QUICK)
    centre.merge(*map(filled, parts))
    assert len(centre.snapshot().nodes) == 1
    assert len(centre.snapshot().unreduced) == 6 * 300
    assert_holds(centre, np.vstack(parts))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_merges_with_certain_bounds(kind):
    data = case(kind, 2 * LEAF + 500, rng := np.random.default_rng(0))
    settings = data.settings | {"size": 50, "k": 3, "method": "uniform"}
    centre = Stream(**settings)
    centre.merge(filled(data.values[:500], settings), filled(data.values[500:], settings))
    coreset, query = centre.coreset(), data.query(rng, type="kcenter")
    np.testing.assert_array_equal(coreset.values, data.values[coreset.indices])
    assert centre.evaluate(query).lower <= data.cost(query) <= centre.evaluate(query).upper
    assert centre.summary().mean == pytest.approx(filled(data.values, settings).summary().mean)


@pytest.mark.parametrize(
    ("theirs", "fault"),
    [
        ({"dim": 3}, "dim is 3"),
        ({"size": 60}, "size is 60"),
        ({"columns": ["x", "y"]}, "columns"),
        ({"window": {"bucket_seconds": 5}}, "bucket_seconds is 5"),
        ({"retain": False}, "retain"),
    ],
)
def test_other_settings_are_refused_by_name_and_nothing_is_merged(theirs, fault):
    centre = Stream(**QUICK, retain=True)
    with pytest.raises(Incompatible, match=fault):
        centre.merge(filled(rows(5), retain=True), Stream(**QUICK | {"retain": True} | theirs))
    assert centre.info().count == 0


def test_a_stream_is_not_merged_into_itself():
    stream = filled(rows(5))
    with pytest.raises(Incompatible, match="itself"):
        stream.merge(stream.export())


def test_damaged_bytes_are_refused():
    data = filled(rows(5)).export()
    for bad in (
        b"",
        data[:-1],
        data[:50] + b"?" + data[51:],
        data + b"\0",
        codec.encode_settings(Stream(**QUICK).settings),
        "text",
    ):
        with pytest.raises(InvalidInput, match="export"):
            Stream(**QUICK).merge(bad)


def test_an_export_that_is_cut_anywhere_or_has_an_item_twice_is_refused():
    data = filled(rows(5), retain=True).export()
    for end in range(len(data)):
        with pytest.raises(InvalidInput, match="cut off"):
            Stream(**QUICK).merge(data[:end])
    first, origin, tree, segment = records_in(data)
    origin["runs"] = [[0, 0, 10]]
    twice = export_with([first | {"trees": 2}, origin, tree | {"loose": True}, segment, tree, segment])
    for retain in (False, True):
        with pytest.raises(InvalidInput, match="an item is there twice"):
            Stream(**QUICK, retain=retain).merge(twice)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_golden_export_keeps_its_meaning(version):
    stream = Stream.restore((GOLDEN / version / "export.bin").read_bytes(), Clock())
    coreset = stream.coreset(since="-1m")
    assert (stream.info().count, stream.settings.retain) == (3, True)
    assert (coreset.points.tolist(), coreset.weights.tolist()) == ([[3, 4], [7, 8]], [2, 0.5])
    assert (coreset.indices.tolist(), coreset.ids) == ([1, 3], [7, "größe"])


def _forgeries(value, rng):
    """Copies of decoded records, each with one value changed."""
    if isinstance(value, list) and len(value) == 2 and isinstance(value[1], bytes):
        shape, data = value
        yield from ([[*shape, 1], data], [shape[::-1], data], [[], data[:8]], [[0, *shape[1:]], b""])
        yield [[*shape[:-1], 0], b""]
        width = len(data) // max(np.prod(shape), 1)
        for number in (np.nan, np.inf, -1.0, 0.0, 1e300 if width == 8 else 1e38) if data else ():
            at = width * rng.integers(len(data) // width)
            forged = np.array(number, f"f{max(width, 4)}").tobytes()[-width:]
            yield [shape, data[:at] + forged + data[at + width :]]
    elif isinstance(value, list | dict):
        yield type(value)()
        for key in range(len(value)) if isinstance(value, list) else value.keys() - {"settings"}:
            for forged in _forgeries(value[key], rng):
                yield (changed := copy.copy(value), changed.__setitem__(key, forged))[0]
        if isinstance(value, list) and value:
            yield [*value, value[-1]]
    else:
        yield from (None, -1, 0, 2**64 - 1, np.nan, "x" * 300)


@pytest.mark.parametrize(
    ("kind", "retain"), [("points", True), *((kind, False) for kind in ["points", *KINDS])]
)
def test_a_forged_export_is_refused_or_else_gives_a_stream_that_works(kind, retain):
    rng = np.random.default_rng(0)
    data = case("line_sets" if kind == "points" else kind, 6, rng)
    settings = (QUICK if kind == "points" else data.settings | {"size": 50}) | {"retain": retain}
    values = rows(6) if kind == "points" else data.values
    query = {"type": "kcenter", "centers": [[0, 0]]} if kind == "points" else data.query(rng, type="kcenter")
    refused = 0
    source = filled(values, settings)
    records = records_in(source.export())
    if not retain:  # The same items again, as a node that stands for more than it has.
        scheme, items = source.snapshot().scheme, source.snapshot().items()
        node = codec.encode_part(scheme.leaf(items.shifted(6), 4))
        records[1] |= {"runs": [[0, 0, 12]]}
        records[2] |= {"count": 12, "nodes": [[1, 0]]}
        records.insert(3, records_in(codec.label_for(node) + node)[0])
    assert Stream.restore(export_with(records)).info().count == (6 if retain else 12)
    for forged in map(export_with, _forgeries(records, rng)):
        centre = Stream(**settings)
        try:
            centre.merge(forged)
        except InvalidInput:
            refused += 1
            assert centre.info().version == 0
            continue
        centre.add(values)
        held = centre.snapshot()
        for node in held.nodes:
            held.scheme.merged([node, node], 100)
        assert held.coreset().weights.sum() == pytest.approx(held.head.total_weight)
        assert len(set(held.coreset().indices)) == len(held.coreset())
        assert np.isfinite([*held.summary().variance, held.evaluate(query).upper]).all()
        centre.export()
    assert refused > 100
