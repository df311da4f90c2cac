"""Tags travel with their items through every kind of write."""

import pickle
from collections import Counter

import numpy as np
import pytest
from tagged import ROWS, assert_own_tags, filled, tagged_rows

from corestream import InvalidInput, Stream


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
