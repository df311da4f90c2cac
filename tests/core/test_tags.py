"""Tags travel with their items through every kind of write."""

import pickle
from collections import Counter
from contextlib import suppress

import dask.array
import dask.dataframe
import msgspec
import numpy as np
import pandas as pd
import pytest
from tagged import ROWS, assert_own_tags, filled, tagged_rows

from corestream import DamagedData, Incompatible, InvalidInput, Stream
from corestream.dask import reduce
from corestream.data.items import Items
from corestream.data.tags import Tag
from corestream.trees.codec import encode_items, encode_outline, label_for, labelled_size, payload_of
from corestream.trees.export_reader import reader_of


def counts_of(stream, name):
    return {each.value: each.count for each in stream.summary().tags[name]}


@pytest.mark.parametrize("method", ["cells", "uniform", "sensitivity", "projective"])
def test_items_keep_their_tags_and_a_rare_value_keeps_its_items(method):
    rows, tags = tagged_rows()
    stream = filled(rows, tags, method=method)
    for copy in (stream, pickle.loads(pickle.dumps(stream)), Stream.restore(stream.export())):
        assert not copy.snapshot().exact
        assert_own_tags(copy.coreset(), tags)
        assert counts_of(copy, "shop") == Counter(tags["shop"].tolist())
        assert copy.summary().tags["title"] is None
        assert copy.snapshot().items().tags["shop"].tolist().count("kiosk") == 5


def test_values_come_back_as_sent_and_are_counted_by_their_text():
    sent = ["7", 7, True, 1, "true", None, "", "007", -3, 2**63, "é\n=1"]
    stream = Stream(dim=1, tags=["a"])
    stream.add(np.arange(len(sent))[:, None], tags={"a": sent})
    stream = Stream.restore(stream.export())
    assert list(map(repr, stream.coreset().tags["a"])) == list(map(repr, sent))
    tally = stream.snapshot().tallies["a"]
    assert list(zip(map(repr, tally.values), tally.counts, strict=True)) == [
        *[("1", 1), ("7", 2), ("'007'", 1), (str(2**63), 1)],
        *[("None", 2), ("-3", 1), ("True", 2), (repr("é\n=1"), 1)],
    ]


def test_both_unicode_spellings_of_a_letter_are_one_value():
    sent = ["Z\u00fcrich", "Zu\u0308rich"]
    stream = Stream(dim=1, tags=["a"])
    stream.add([[1], [2]], tags={"a": sent})
    assert list(counts_of(stream, "a").values()) == [2]
    for spelling in sent:
        assert stream.coreset(where={"a": spelling}).to_arrow()["a"].to_pylist() == sent


def test_equal_rows_with_different_tags_are_not_joined():
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(ROWS, 2))
    side = rng.choice(["left", "right"], ROWS, p=[0.9, 0.1])
    coreset = filled(rows, {"side": side}).coreset()
    found = dict(zip(zip(*coreset.points.T, coreset.tags["side"], strict=True), coreset.weights, strict=True))
    assert found == pytest.approx(Counter(zip(*rows.T, side, strict=True)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", 1.5], r"tags.a\[1\] is 1.5; a tag must be text, an integer, a boolean or null"),
        (np.array([np.nan, 2.5]), r"tags.a\[1\] is 2.5; .* convert the column to text"),
        (["a", ["b"]], r"tags.a\[1\] is \['b'\]"),
        (np.array(["a", "é" * 513]), r"tags.a\[1\] has 1026 bytes of text; the limit for a tag is 1024"),
        (["a", "\ud800"], r"tags.a\[1\] is not valid Unicode"),
        ([0, 2**64], r"tags.a\[1\] does not fit 64 bits"),
        (["a"], "tags.a has 1 values; the batch has 2 items"),
        ("ab", "tags.a must be a flat list"),
    ],
)
def test_a_bad_value_is_refused_with_its_place(values, message):
    stream = Stream(dim=1, tags=["a"])
    with pytest.raises(InvalidInput, match=message):
        stream.add([[1], [2]], tags={"a": values})
    assert stream.info().count == 0


@pytest.mark.parametrize("tags", [["a", "A"], ["X"], ["a:b"], [""], [str(i) for i in range(17)]])
def test_names_that_would_be_ambiguous_are_refused(tags):
    with pytest.raises(InvalidInput, match="tags"):
        Stream(columns=["x"], tags=tags)


def test_merged_streams_add_their_counts_and_need_the_same_tags():
    parts = [tagged_rows(15_000, seed) for seed in range(2)]
    sources = [filled(rows, tags) for rows, tags in parts]
    merged = Stream(**sources[0].settings.model_dump())
    merged.merge(*sources)
    assert counts_of(merged, "shop") == Counter(shop for _, tags in parts for shop in tags["shop"].tolist())
    assert merged.coreset(where={"shop": "kiosk"}).weights.tolist() == pytest.approx([1] * 10)
    with pytest.raises(Incompatible, match="the source's tags is"):
        Stream(dim=3, size=100, k=3).merge(sources[0])


def test_the_value_of_a_deleted_item_is_gone_from_counts_and_from_every_copy():
    rows, tags = tagged_rows(12_000)
    tags["shop"] = np.where(tags["shop"] == "kiosk", "secret", tags["shop"])
    stream = filled(rows, tags, size=20, k=2, retain=True)
    hub = Stream(dim=3, size=20, k=2, tags=list(tags))
    hub.merge(stream)
    stream.delete_items(indices=np.flatnonzero(tags["shop"] == "secret"))
    hub.merge(stream)
    for each in (stream, hub):
        assert counts_of(each, "shop") == Counter(tags["shop"][tags["shop"] != "secret"].tolist())
        assert b"secret" not in each.export() + pickle.dumps(each)


def test_counts_become_estimates_where_a_deletion_meets_a_reduced_bucket():
    rows, tags = tagged_rows(12_000)
    now = [1e9]
    settings = {"dim": 3, "size": 20, "k": 2, "tags": ["shop"], "clock": lambda: now[0]}
    edge = Stream(retain=True, window={"bucket_seconds": 60, "keep_buckets": 2}, **settings)
    hub = Stream(window={"bucket_seconds": 60, "keep_buckets": 100}, **settings)
    edge.add(rows, tags={"shop": tags["shop"]})
    hub.merge(edge)
    edge.delete_items(indices=np.flatnonzero(tags["shop"] == "kiosk"))
    now[0] += 600
    hub.merge(edge)
    assert hub.summary().estimated
    assert b"kiosk" not in Stream.restore(hub.export(), clock=lambda: now[0]).export()
    reply = hub.evaluate({"type": "kmeans", "centers": [[0, 0, 0]]}, by="shop")
    assert "groups.count" in reply.estimates
    counts = {group.value: group.count for group in reply.groups}
    assert counts == pytest.approx(Counter(tags["shop"][tags["shop"] != "kiosk"].tolist()), rel=0.1)


def test_dask_carries_the_tags_of_a_frame_and_of_an_array():
    rows, tags = tagged_rows(3000)
    frame = dask.dataframe.from_pandas(pd.DataFrame(rows, columns=list("xyz")).assign(**tags), npartitions=3)
    array = dask.array.from_array(rows, chunks=1000)
    for stream in (reduce(frame, tags=list(tags), size=100), reduce(array, tags=tags, size=100)):
        assert stream.settings.dim == 3
        assert_own_tags(stream.coreset(), tags)
        assert counts_of(stream, "till") == Counter(tags["till"].tolist())


def test_the_coreset_has_every_value_however_rare_for_narrow_and_wide_rows():
    _, tags = tagged_rows(12_000)
    for dim in (3, 130):
        rows = np.random.default_rng(0).normal(size=(12_000, dim))
        stream = filled(rows, tags, size=50, k=2)
        assert not stream.snapshot().exact
        assert stream.coreset(where={"shop": "kiosk"}).exact
        assert set(stream.coreset().tags["shop"]) == set(tags["shop"])


def test_no_read_of_a_growing_stream_loses_a_rare_value():
    for seed in range(4):
        rows, tags = tagged_rows(4000, seed)
        stream = filled(rows[:0], tags, size=50, k=2, seed=seed)
        for end in range(250, 4001, 250):
            part = slice(end - 250, end)
            stream.add(rows[part], tags={name: values[part] for name, values in tags.items()})
            assert set(stream.coreset().tags["shop"]) == set(tags["shop"][:end])


def test_many_reductions_move_no_weight_into_small_groups():
    rng = np.random.default_rng(0)
    shop = rng.zipf(1.5, 60_000).clip(max=30)
    rows = rng.lognormal(size=(len(shop), 8)) + rng.normal(size=(31, 8))[shop]
    sample = filled(rows, {"shop": shop}, 10_000, size=200).snapshot().items()
    is_small = (shop >= 10) & (shop < 30)
    assert sample.weights[is_small[sample.indices]].sum() == pytest.approx(is_small.sum(), rel=0.02)


def test_a_stream_holds_no_more_values_than_items():
    rows, tags = tagged_rows()
    for part in filled(rows, tags, batch=ROWS).snapshot().parts:
        assert len(part.tag("title").values) <= max(len(part), 1000)


def test_a_stored_tag_has_the_documented_form():
    items = Items(
        np.zeros((3, 1)), np.ones(3), np.arange(3), tags={"a": Tag.of(["x", "y", 7, "y"]).take(slice(1, 4))}
    )
    assert msgspec.msgpack.decode(payload_of(encode_items(items)))["tags"] == {"a": [["y", 7], b"\0\1\0"]}


@pytest.mark.parametrize(
    "forge",
    [
        lambda node: node["items"].pop("tags"),
        lambda node: node["cover"]["tags"].update(other=[[1], b""]),
        lambda node: node["items"]["tags"]["shop"][0].pop(),
        lambda node: node["items"]["tags"]["shop"][0].__setitem__(0, "x" * 2000),
        lambda node: node["tallies"]["shop"][0].__setitem__(1, "unsampled"),
        lambda node: node["tallies"]["shop"][1].__setitem__(0, 1),
        lambda node: node["tallies"]["shop"][1].pop(),
    ],
)
def test_an_export_whose_tags_do_not_fit_together_is_refused(forge):
    rows, tags = tagged_rows(12_000)
    read = reader_of(filled(rows, {"shop": tags["shop"]}, 12_000, size=20, method="uniform").export())
    records = []
    with suppress(DamagedData):  # At the end of the export.
        while True:
            records.append(msgspec.msgpack.decode(payload_of(read(labelled_size(read)))))

    def restored():
        encoded = [encode_outline(record) for record in records]
        return Stream.restore(b"".join(label_for(each) + each for each in encoded))

    assert restored().info().count == 12_000
    forge(next(record for record in records if record["type"] == "node"))
    with pytest.raises(InvalidInput, match="not a sound export"):
        restored()
