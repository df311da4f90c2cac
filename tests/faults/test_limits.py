"""Input past a limit is refused in little memory, and real use is well within the limits."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from forests import export_with, records_in
from processes import refusal

from corestream import InvalidInput, Settings, Stream
from corestream.io.json.batches import read_batch
from corestream.io.json.documents import read_document
from corestream.methods.scheme import scheme_for
from corestream.trees import export_reader

POINTS, SETS = Settings(dim=2), Settings(dim=2, kind="point_sets", set_size=3)

COMPACT = {"values": [[2_000_000, 1], bytes(16_000_000)], "weights": 1.0, "indices": 0}


def assert_refused_cheaply(read, body, cause, most=None):
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=cause):
            read(body)
        assert tracemalloc.get_traced_memory()[1] < (most or 4 * len(body) + 2**23)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("settings", "outline", "value", "count", "cause"),
    [
        (POINTS, '{"points":[%s]}', "1", 10_000_001, "has 10000001 items"),
        (POINTS, '{"points":[%s]}', "1", 10**6, r"points\[0\] is an integer; it must be a list"),
        (POINTS, '{"points":[%s]}', "[]", 10**6, r"points\[0\] has 0 values"),
        (POINTS, '{"points":[[1,2],[%s]]}', "1", 10**6, r"points\[1\] has far more values"),
        (POINTS, '{"points":[[1,2]],"weights":[%s]}', "1", 10_000_001, "weights has 10000001 values"),
        (SETS, '{"point_sets":[[%s]]}', "[]", 10**6, r"point_sets\[0\] has far more values"),
    ],
)
def test_a_json_batch_is_refused_before_it_becomes_objects(settings, outline, value, count, cause):
    body = bytearray(outline % (f"{value}," * count)[:-1], "ascii")
    assert_refused_cheaply(lambda text: read_batch(text, settings), body, cause)


@pytest.mark.parametrize("indent", [None, 8])
def test_sets_are_the_same_wherever_a_long_list_is_cut(indent):
    rng, scheme = np.random.default_rng(0), scheme_for(Settings(dim=2, kind="line_sets", set_size=3))
    lines = rng.normal(size=(3000, 3, 2, 2)).round(3)
    sets = [[{"point": p, "direction": v} for p, v in each[: rng.integers(1, 4)]] for each in lines.tolist()]
    for padded, each in zip(lines, sets, strict=True):
        padded[len(each) :] = np.nan
    batch = read_batch(bytearray(json.dumps({"line_sets": sets}, indent=indent), "ascii"), scheme.settings)
    np.testing.assert_array_equal(batch.values, scheme.batch(lines, None, None, None).items.values)
    sets[2500][0]["point"] = [1, "]]"]
    with pytest.raises(InvalidInput, match=r"line_sets\[2500\]|not a number"):
        read_batch(bytearray(json.dumps({"line_sets": sets}, indent=indent), "ascii"), scheme.settings)


@pytest.mark.parametrize(
    "nest", ["[" * 100 + "]" * 100, '{"":' * 100 + "0" + "}" * 100], ids=["lists", "objects"]
)
def test_a_query_of_many_nests_is_refused_before_it_is_parsed(nest):
    body = bytearray('{"centers":[' + ",".join([nest] * 6000) + "]}", "ascii")
    assert_refused_cheaply(read_document, body, "lists and objects")


def repeated(value, count=2_000_000):
    return msgspec.Raw(b"\xdd" + count.to_bytes(4) + msgspec.msgpack.encode(value) * count)


EMPTY = {"count": 0, "nodes": [], "segments": 0}


def small_export():
    """The records of an export: the first, the origin, a tree, its node and its segment."""
    stream = Stream(dim=2, size=1, method="uniform")
    stream.add(np.arange(2 * 12_000).reshape(-1, 2))
    stream.add([[1, 2]], ids=["a"])
    return records_in(stream.export())


@pytest.mark.parametrize(
    ("record", "change"),
    [
        (0, lambda _: {"settings": {"columns": repeated("ab")}}),
        (0, lambda _: {"settings": {"levels": {str(c): repeated(1, 1000) for c in range(2000)}}}),
        (0, lambda _: {"settings": {str(c): repeated("ab", 1000) for c in range(2000)}}),
        (1, lambda _: {"runs": repeated([0, 0, 1])}),
        (1, lambda _: {"erased": repeated(1)}),
        (2, lambda _: {"nodes": repeated([0, 0])}),
        (3, lambda node: {"items": node["items"] | {"ids": repeated("ab")}}),
        (3, lambda node: {"items": node["items"] | COMPACT | {"ids": repeated("ab")}}),
        (4, lambda _: {"ids": repeated("ab")}),
        (4, lambda _: COMPACT | {"ids": repeated("ab")}),
    ],
)
def test_an_export_with_many_tiny_values_is_refused_before_they_become_objects(record, change):
    records = small_export()
    assert Stream.restore(export_with(records)).info().count == 12_001
    records[record] |= change(records[record])
    assert_refused_cheaply(Stream.restore, export_with(records), "not a sound export")


@pytest.mark.parametrize("filler", ["trees", "origins", "erased"])
def test_an_export_of_nothing_but_outline_is_refused_within_a_few_times_the_limit(filler, monkeypatch):
    monkeypatch.setattr(export_reader, "MAX_OUTLINE_BYTES", 2**20)
    first, origin, tree, *_ = small_export()
    runs, erased = [[1000 * i, 1000 * i, 999] for i in range(1, 250)], np.arange(1000, 9000).tobytes()
    if filler == "trees":
        many = [origin | {"first": -(10**6)}, *(tree | EMPTY | {"bucket": -i} for i in range(20_000))]
    else:
        more = {"runs": runs} if filler == "origins" else {"erased": erased}
        many = [origin | more | {"identity": f"{i:024}"} for i in range(100)]
    counts = {"trees": 20_000} if filler == "trees" else {"origins": 100}
    assert_refused_cheaply(Stream.restore, export_with([first | counts, *many]), "limit of 1 MB", 4 * 2**20)


def test_no_race_makes_more_streams_than_the_limit(own):
    def create(name):
        return own.http.put(f"/v1/streams/{name}", json={"dim": 1})

    def listed():
        return [each["name"] for each in own.http.get("/v1/streams").json()["streams"]]

    with ThreadPoolExecutor(8) as pool:
        assert {reply.status_code for reply in pool.map(create, range(16))} <= {201, 413}
    for name in range(16):
        create(name)
    try:
        names = listed()
        assert len(names) == 6
        assert "--max-streams" in refusal(create("more"), 413)
        assert create(names[0]).status_code == 200
        own.http.delete(f"/v1/streams/{names[0]}")
        assert create("more").status_code == 201
    finally:
        for name in listed():
            own.http.delete(f"/v1/streams/{name}")


def test_embeddings_of_1536_columns_go_through_every_route(new_stream):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(4, 1536))
    rows = (topics[rng.integers(4, size=3000)] + rng.normal(size=(3000, 1536))).astype(np.float32) / 55
    stream, copy = (new_stream(dim=1536, size=100, k=4) for _ in range(2))
    stream.add(rows[:2950])
    stream.add({"points": rows[2950:].tolist()})
    assert max(node["level"] for node in stream.get("/summary")["nodes"]) >= 0
    coreset = stream.get("/coreset")
    assert coreset["points"] == rows[coreset["indices"]].tolist()
    fitted = stream.ask("/fit", {"type": "kmeans", "k": 4, "n_init": 2})
    costs = [((rows - center) ** 2).sum(1) for center in np.array(fitted["model"]["centers"])]
    assert fitted["lower"] <= np.min(costs, 0).sum() <= fitted["upper"]
    assert np.min(costs, 0).sum() == pytest.approx(rows.size / 55**2, rel=0.05)
    export = stream.http.get(f"{stream.path}/export").content
    copy.http.post(f"{copy.path}/merge", content=export, headers={"Content-Type": "application/octet-stream"})
    assert copy.ask("/evaluate", fitted["model"])["cost"] == pytest.approx(fitted["cost"])


def test_a_model_may_be_half_as_large_again_as_a_batch(own, stream):
    query = json.dumps({"type": "kmeans", "centers": [[0] * stream.get()["settings"]["dim"]]})
    path = "/v1/streams/written/evaluate"
    headers = {"Content-Type": "application/json"}
    assert own.http.post(path, content=query + " " * 1_400_000, headers=headers).is_success
    refused = own.http.post(path, content=query + " " * 1_600_000, headers=headers)
    assert refused.status_code == 413
    assert "limit of 1.5 MB" in refused.text
