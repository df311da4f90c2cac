"""Stored bytes keep their meaning, and damage is never read as data."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import xxhash

from corestream import DamagedData, Settings, Stream
from corestream.data.items import Items, no_items
from corestream.data.node import Cover, Node
from corestream.data.statistics import Statistics
from corestream.errors import NewerFormat
from corestream.trees import codec
from corestream.trees.head import (
    Entry,
    Head,
    IdPage,
    LeafIndex,
    LoggedDeletions,
    Manifest,
    Origin,
    Segment,
    StoredLeaf,
    Tree,
)
from corestream.trees.saved_parts import Saved, SavedEntry, SavedIndex

# A folder for each format version, with the records that it changed. The files never change.
GOLDEN = Path(__file__).parent / "golden"

ITEMS = Items(
    np.array([[0.1, -0.0], [5e-324, 1e100], [3.0, np.nan], [-4.0, 7.0]]),
    np.array([1.5, 2.0, 1e-300, 1e50]),
    np.array([0, 7, 2**40, 3]),
    np.array(["größe", -(2**63), None, 2**64 - 1], object),
)
TREE = Tree(
    7, "", False, 12, 30.5, 2, 4, (Entry("0f" * 16, 1, 0, 512, 4, 20.5, 9), Entry("", 2, 1)), "a1" * 16
)
RECORDS = {
    "items": ITEMS,
    "node": Node(
        ITEMS,
        np.array([1.0, 0.5, 0.25, 0.125]),
        np.array([[0, 4], [1, 4], [1, 5], [2, 300]]),
        Cover(Items(np.array([[-4.0, 7.0]]), np.array([2.0]), np.array([3])), np.array([[9.5, -1.0, 2.0]])),
        Statistics(
            count=12,
            weight=30.5,
            origin=np.array([1e9, 2.0]),
            offset=np.array([0.25, -0.5]),
            spread=np.array([[4.0, 1.0], [1.0, 9.0]]),
            low=np.array([-4.0, -3.0]),
            high=np.array([2e9, 8.0]),
        ),
    ),
    "head": Head("5e" * 12, 10**15, 9, 2**40, 30.5, 2**40 + 1, 2, 1, (TREE,), "c3" * 16),
    "shelf": Manifest((TREE,), (Origin("7d" * 12, 10**15, 5, ((0, 9, 4), (4, 20, 1)), (2,)),)),
    "ledger": LeafIndex(7, False, (StoredLeaf("b2" * 16, 0, 9, ("d4" * 16,), TREE.entries), StoredLeaf())),
    "page": IdPage("b2" * 16 + "/0", bytes(range(8))),
    "settings": Settings(columns=["km", "minutes"], size=50, k=3, method="uniform", seed=11),
}
SEGMENTED = Tree(
    7,
    count=3,
    entries=(Entry("0f" * 16, 1, 0, 512, 4, 20.5, 9, 12),),
    segments=(Segment("e5" * 16, 99, 2, 1.5, 10, 11, ("d4" * 16,)),),
)
RECORDS_OF_VERSION_2 = {
    "items": replace(ITEMS, buckets=np.full(4, -7)),
    "node": replace(
        RECORDS["node"],
        items=Items(ITEMS.values, np.array([1.5, 0.1, 2.0, 3.0]), np.array([300, 7, 9, 8]) + 2**40),
        inclusion=np.array([1.0, 0.5, 0.25, 1 / 9]),
        groups=np.array([[0], [1], [1], [255]]),
    ),
    "head": Head("5e" * 12, trees=(SEGMENTED,), chunks=3, due=12, clock=1.5e9, jump=1.6e9),
    "shelf": Manifest(deletion_log=(LoggedDeletions(7, "7d" * 12, bytes(8)),), pages=("c3" * 16,)),
    "saved": Saved("model", "m", b'{"name":"m"}', b'{"type":"kmeans"}', bytes(32)),
    "saved_index": SavedIndex((SavedEntry("monitor", "m", "9a" * 16, 61, b'{"name":"m"}'),)),
}


def encoded(name, value):
    return getattr(codec, f"encode_{name}", codec.encode_part)(value)


def decoded(name, data):
    return getattr(codec, f"decode_{name}", codec.decode_part)(data)


def exactly(value):
    """A form of `value` that is equal only if every type and bit is."""
    if is_dataclass(value):
        return {field.name: exactly(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    return value


def framed(record, version=2):
    """The frame as docs/format.md gives it."""
    payload = msgspec.msgpack.encode(record)
    return b"CSTR" + version.to_bytes(2, "little") + xxhash.xxh3_128_digest(payload) + payload


def items_record(**changes):
    one = [[1], np.array([2.0], "<f8").tobytes()]
    indices = [[1], np.array([5], "<i8").tobytes()]
    return {
        "type": "items",
        "values": [[1, 1], one[1]],
        "weights": one,
        "indices": indices,
        "ids": None,
    } | changes


@pytest.mark.parametrize(("version", "records"), [("v1", RECORDS), ("v2", RECORDS_OF_VERSION_2)])
def test_the_golden_files_keep_their_meaning(version, records):
    for name, value in records.items():
        assert exactly(decoded(name, (GOLDEN / version / f"{name}.bin").read_bytes())) == exactly(value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *RECORDS.items(),
        *RECORDS_OF_VERSION_2.items(),
        ("items", no_items((3, 2, 2))),
        ("items", replace(ITEMS, buckets=np.array([-1, 0, 2**40, 0]))),
        ("head", Head()),
        ("settings", Settings(dim=3, epsilon=0.1)),
        ("node", replace(RECORDS["node"], statistics=Statistics(1, 1.0, *np.arange(12.0).reshape(6, 2)))),
    ],
)
def test_a_record_reads_back_bit_for_bit(name, value):
    assert exactly(decoded(name, encoded(name, value))) == exactly(value)


@pytest.mark.parametrize("method", ["cells", "uniform"])
def test_a_real_node_reads_back_bit_for_bit_under_its_key(method):
    stream = Stream(dim=3, size=10, method=method)
    stream.add(np.random.default_rng(0).normal(size=(30_000, 3)), ids=np.arange(30_000))
    snapshot = stream.snapshot()
    assert snapshot.nodes
    for entry, node in zip(snapshot.trees[0].entries, snapshot.nodes, strict=True):
        data = codec.encode_part(node)
        assert (codec.checksum_of(data), len(data)) == (entry.key, entry.bytes)
        assert exactly(codec.decode_node(data)) == exactly(node)


@pytest.mark.parametrize("count", [8191, 8192])
def test_a_record_that_is_made_in_pieces_is_plain_messagepack(count):
    data = codec.encode_items(Items(np.zeros((count, 1)), np.ones(count), np.arange(count)))
    assert data == framed(msgspec.msgpack.decode(data[22:]))


def test_the_bytes_are_as_the_manual_says():
    items = Items(np.array([[2.0]]), np.array([2.0]), np.array([5]))
    assert codec.encode_items(items) == framed(
        items_record(weights=[[1], np.array([2.0], "<f4").tobytes()], indices=[[1], bytes([5])])
    )
    assert exactly(codec.decode_items(framed(items_record()))) == exactly(items)


@pytest.mark.parametrize("name", RECORDS)
def test_every_flipped_bit_and_every_cut_is_reported(name):
    data = encoded(name, RECORDS[name])
    damaged = [data + b"\0"]
    for i in range(len(data)):
        damaged += [data[:i], *(data[:i] + bytes([data[i] ^ 1 << bit]) + data[i + 1 :] for bit in range(8))]
    for bad in damaged:
        with pytest.raises(DamagedData):
            decoded(name, bad)


def test_a_newer_version_is_refused_as_such():
    with pytest.raises(NewerFormat, match=f"version {codec.FORMAT_VERSION + 1}"):
        codec.decode_items(framed(items_record(), codec.FORMAT_VERSION + 1))


@pytest.mark.parametrize(
    "changes",
    [
        {"type": "head"},
        {"weights": [[2], bytes(8)]},
        {"weights": [[2], bytes(16)]},
        {"values": [[], bytes(8)]},
        {"indices": [[1, 1], bytes(8)]},
        {"ids": ["a", "b"]},
        {"ids": [1.5]},
        {"wide_weights": [[1], bytes(8)]},
        {"indices": [[1], bytes(3)]},
        {"first_index": -1},
    ],
)
def test_a_good_checksum_does_not_excuse_the_wrong_form(changes):
    with pytest.raises(DamagedData):
        codec.decode_items(framed(items_record(**changes)))


def test_a_node_whose_parts_disagree_is_reported():
    node = RECORDS["node"]
    for bad in (
        replace(node, inclusion=node.inclusion[1:]),
        replace(node, groups=node.groups[1:]),
        replace(node, cover=replace(node.cover, radii=node.cover.radii[1:])),
    ):
        with pytest.raises(DamagedData, match="disagree"):
            codec.decode_node(codec.encode_part(bad))


@pytest.mark.parametrize("seed", range(20))
def test_any_weights_and_indices_read_back_bit_for_bit(seed):
    rng = np.random.default_rng(seed)
    odd = rng.choice([0.1, 5e-324, 1e-40, 1e50, 0.0], 50)
    weights = np.where(rng.random(50) < rng.random(), odd, rng.integers(9, size=50))
    indices = rng.integers(2 ** rng.choice([8, 9, 16, 17, 32, 33]), size=50) + rng.choice([0, 2**45])
    items = Items(rng.normal(size=(50, 2)), weights, indices)
    assert exactly(codec.decode_items(codec.encode_items(items))) == exactly(items)


@pytest.mark.parametrize("unit", [1, 0.1, 1e30])
def test_a_sampled_row_takes_twelve_bytes_beside_its_values_and_the_weights_keep_their_sum(unit):
    stream = Stream(dim=2, size=200)
    stream.add(np.random.default_rng(0).normal(size=(70_000, 2)), np.full(70_000, unit))
    node = stream.snapshot().nodes[0]
    bare = replace(node, cover=Cover(node.cover.items.take(slice(1)), node.cover.radii[:1]))
    assert len(codec.encode_part(bare)) < (16 + 12) * len(node.items)
    assert node.items.weights.sum() == pytest.approx(node.statistics.weight, rel=1e-14)


def test_equal_weights_and_consecutive_indices_take_no_room():
    items = Items(np.arange(2000.0).reshape(-1, 2), np.full(1000, 0.1), np.arange(1000) + 2**40)
    data = codec.encode_items(items)
    assert len(data) < items.values.nbytes + 100
    for indices in (items.indices, items.indices[::-1].copy(), items.indices + 2**62):
        other = replace(items, indices=indices)
        assert exactly(codec.decode_items(codec.encode_items(other))) == exactly(other)


@pytest.mark.parametrize(("shape", "data", "first"), [([10**12, 0], b"", 0), ([2, 1], bytes(16), 2**63 - 1)])
def test_implied_weights_and_indices_stay_within_bounds(shape, data, first):
    record = {"type": "items", "values": [shape, data], "weights": 1.0, "indices": first, "ids": None}
    with pytest.raises(DamagedData):
        codec.decode_items(framed(record))
