import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from processes import npy, refusal

NPY = "application/x-npy"
ROWS = np.arange(6.0).reshape(3, 2)


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def npy_of_shape(shape, data=b""):
    return npy_with_header(f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}", data)


def npz(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


BAD_JSON = [
    ('{"points": [[1, 2], [3, NaN]]}', "points[1][1] is NaN"),
    ('{"points": [[1, 2], [-Infinity, 3]]}', "points[1][0] is -Infinity"),
    ('{"points": [[1, 2]], "weights": [NaN]}', "weights[0] is NaN"),
    ('{"points": [[1, 2], [3, "NaN"]]}', "points[1][1] is a string; it must be a number"),
    ('{"points": [["1.5", 2]]}', "points[0][0] is a string; it must be a number"),
    ('{"points": [[1, true]]}', "points[0][1] is a boolean; it must be a number"),
    ('{"points": [[1, null]]}', "points[0][1] is null; it must be a number"),
    ('{"points": [[1, 1e999]]}', "points[0][1] cannot be read: number out of range"),
    ('{"points": [[1, 1e200]]}', "points[0][1] is 1e+200"),
    ('{"points": [[1, 1' + "0" * 5000 + "]]}", "points[0][1]"),
    ('{"points": [[1, 2], [3]]}', "points[1] has 1 values; the stream has 2 columns"),
    ('{"points": [[1, 2, 3]]}', "points[0] has 3 values; the stream has 2 columns"),
    ('{"points": [1, 2]}', "points[0] is an integer; it must be a list"),
    ('{"points": [[1, 2]], "weights": [-1]}', "weights[0] is -1"),
    ('{"points": [[1, 2]], "weights": [1, 1]}', "weights has 2 values; the batch has 1 items"),
    ('{"points": [[1, 2]], "ids": []}', "ids has 0 values; the batch has 1 items"),
    ('{"points": [[1, 2]], "ids": [1.5]}', "ids[0]"),
    ('{"points": [[1, 2]], "ids": [100000000000000000000]}', "ids[0]"),
    ('{"points": [[1, 2]], "ids": ["\\ud800 by itself"]}', "surrogate"),
    ('{"points": [[1, 2]], "points" : [[3, 4]]}', "points is given more than once"),
    (b'{"points": [[1, 2]], "ids": ["\xe9"]}', "UTF-8"),
    ('{"points": [[1, 2]]}'.encode("utf-16"), "UTF-8"),
    ('{"points": [[1, 2]], "weight": [1]}', "unknown field 'weight'"),
    ('{"line_sets": [[{"point": [0, 0], "direction": [1, 0]}]]}', "'line_sets'; the stream's kind is points"),
    ("{}", "missing the required field points"),
    ("[[1, 2]]", 'an object with "points"'),
    ('{"points": [[1, 2], [3,', "cut off"),
    ('{"points": [[1, 2],\n]}', "line 2, column 1"),
    ('{"points": [[1, 2]]} {"points": [[3, 4]]}', "trailing characters"),
    ('{"points": ' + "[" * 100_000, "nested too deeply"),
    ("", "empty"),
]
BAD_NPY = [
    (npy(ROWS)[:-1], "cut off"),
    (npy(ROWS)[:30], "cut off"),
    (npy(ROWS) + npy(ROWS), "goes on after its array"),
    (npy(ROWS.astype(object)), "real numbers"),
    (npy(ROWS.astype(complex)), "complex128"),
    (npy(ROWS.astype("S3")), "S3"),
    (npy(ROWS.astype(str)), "real numbers"),
    (npy(np.zeros(3, "f8,f8")), "real numbers"),
    (npy(np.array([[1, 2], [3, np.nan]])), "points[1][1] is nan"),
    (npy(np.array([[1e200, 2]])), "points[0][0] is 1e+200"),
    (npy(ROWS.T), "3 values in each row; the stream has 2 columns"),
    (npy(ROWS[0]), "shape (2,)"),
    (npy(np.float64(1)), "shape ()"),
    (npy(np.zeros((3, 1, 2, 2))), "shape (3, 1, 2, 2)"),
    (npy_of_shape((10**12, 2)), "cut off"),
    (npy_of_shape((-1, -2), bytes(16)), "impossible shape"),
    (npy_of_shape((0, 2**62, 2**62)), "impossible shape"),
    (npy_of_shape((True, 2), bytes(16)), "impossible shape"),
    (npy_of_shape("(" * 3000), "damaged"),
    (npy_with_header("{[]: 1}"), "damaged"),
    (b"\x93NUMPY\x09\x00" + npy(ROWS)[8:], "damaged"),
    (npz(ROWS), ".npz"),
    (b"", "no npy header"),
]


@pytest.mark.parametrize(
    ("media_type", "body", "cause"),
    [pytest.param("application/json", *case, id=case[1]) for case in BAD_JSON]
    + [pytest.param(NPY, *case, id=f"npy {case[1]}") for case in BAD_NPY],
)
def test_a_bad_batch_is_refused_with_its_cause_and_stores_nothing(new_stream, media_type, body, cause):
    stream = new_stream(dim=2)
    assert cause in refusal(stream.post(body, media_type, key="unspent"), 422)
    assert stream.add(ROWS, key="unspent") == {"version": 1, "accepted": 3, "count": 3}


@pytest.mark.parametrize("fault", ["[1]", '[1, "2"]', "[1, 1e200]", "[1, NaN]"])
def test_a_fault_deep_in_a_large_batch_has_its_own_index(new_stream, fault):
    stream = new_stream(dim=2)
    body = '{"points": [' + "[1, 2]," * 20_000 + fault + "]}"
    assert refusal(stream.post(body), 422).startswith("points[20000]")
    assert stream.get()["version"] == 0


def test_a_body_that_stands_for_too_many_items_is_refused(new_stream):
    assert "at most" in refusal(new_stream(dim=2).post(npy_of_shape((10**12, 0)), NPY), 413)
    wide = new_stream(kind="point_sets", dim=100, set_size=50)
    assert "split it" in refusal(wide.post({"point_sets": [[]] * 10_000}), 413)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "f2", "longdouble", "i1", ">i4", "u8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_real_type_and_order_gives_the_same_rows(new_stream, dtype, order):
    stream = new_stream(dim=2)
    stream.add(np.array(ROWS, dtype, order=order))
    assert stream.get("/coreset")["points"] == ROWS.tolist()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version_is_read(new_stream, version):
    file, stream = io.BytesIO(), new_stream(dim=2)
    np.lib.format.write_array(file, ROWS, version)
    stream.add(file.getvalue(), media_type=NPY)
    assert stream.get("/coreset")["points"] == ROWS.tolist()


def test_json_as_an_editor_saves_it_is_read(new_stream):
    stream = new_stream(dim=2)
    text = json.dumps({"weights": None, "points": ROWS.tolist(), "ids": ["é", 2, "points"]}, indent="\t")
    stream.add(text.replace("\n", "\r\n").encode("utf-8-sig"), media_type="Application/JSON; charset=utf-8")
    coreset = stream.get("/coreset")
    assert (coreset["points"], coreset["ids"]) == (ROWS.tolist(), ["é", 2, "points"])


def test_a_wrong_content_type_says_what_to_set(new_stream):
    stream, advice = new_stream(dim=2), "-H 'Content-Type: application/json'"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for method, route in [("PUT", ""), ("POST", "/batches"), ("POST", "/evaluate"), ("POST", "/fit")]:
        for headers in (form, {}):
            response = stream.http.request(method, stream.path + route, content="{}", headers=headers)
            assert advice in refusal(response, 415)
    packed = {"Content-Type": NPY, "Content-Encoding": "br"}
    assert "'br'" in refusal(stream.http.post(f"{stream.path}/batches", content="x", headers=packed), 415)


def test_empty_batches_and_rows_of_weight_zero_only_count(new_stream):
    stream = new_stream(dim=2)
    assert stream.add({"points": []})["count"] == stream.add(np.empty((0, 2)))["count"] == 0
    assert stream.add({"points": [[1e9, 1e9], [1, 2]], "weights": [0, 3]})["count"] == 2
    coreset = stream.get("/coreset")
    assert (coreset["points"], coreset["weights"], coreset["indices"]) == ([[1, 2]], [3], [1])


@pytest.mark.parametrize("rows", [3, 30_000])
def test_a_repeated_key_gets_the_first_reply_and_another_body_is_refused(new_stream, rows):
    stream, body = new_stream(dim=2, size=10), np.ones((rows, 2))
    first = stream.add(body, key="a key")
    stream.add(ROWS)
    assert stream.add(body, key="a key") == first
    assert "another body" in refusal(stream.post(body + 1, key="a key"), 422)
    assert (stream.get()["version"], stream.get()["count"]) == (2, rows + 3)
    assert new_stream(dim=2).add(body + 1, key="a key")["count"] == rows


@pytest.mark.parametrize("key", ["", "k" * 257])
def test_an_empty_or_overlong_key_is_refused(new_stream, key):
    assert "Idempotency-Key" in refusal(new_stream(dim=2).post(ROWS, key=key), 422)


def test_keys_last_a_day_and_then_leave_redis(service, new_stream):
    stream = new_stream(dim=2)
    receipts, expiries = (f"corestream:{{{stream.name}}}:{part}" for part in ("receipts", "expiries"))
    stream.add(ROWS, key="reused")
    stream.add(ROWS, key="forgotten")
    with service.redis() as redis:
        day, now = 24 * 3600, redis.time()[0]
        assert all(day - 60 < redis.ttl(key) <= day for key in (receipts, expiries))
        kept = redis.zrange(expiries, 0, -1, withscores=True)
        assert all(day - 60 < expiry - now <= day for _, expiry in kept)
        redis.zadd(expiries, {field: expiry - day for field, expiry in kept})
        assert stream.add(ROWS + 1, key="reused")["count"] == 9
        assert redis.hlen(receipts) == redis.zcard(expiries) == len(kept) - 1


def test_concurrent_batches_each_count_once_and_a_bad_one_fails_alone(new_stream):
    stream = new_stream(dim=2, size=1000)

    def post(number):
        batch = number // 2  # Each is sent twice, at about the same time.
        return stream.post({"points": [[batch, "bad" if batch % 10 == 0 else 0]]}, key=str(batch))

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(post, range(200)))
    assert [each.status_code for each in responses[::2]] == ([422] + [200] * 9) * 10
    assert [each.json() for each in responses[::2]] == [each.json() for each in responses[1::2]]
    points = stream.get("/coreset")["points"]
    assert len(points) == 90
    for batch, response in enumerate(responses[::2]):
        assert response.status_code == 422 or points[response.json()["count"] - 1] == [batch, 0]


BODIES = [
    ("PUT", "", "application/json", b'{"columns": ["x", "y"], "size": 2000, "kind": "points"}'),
    ("POST", "/batches", "application/json", b'{"points": [[1, 2.5]], "weights": [1], "ids": ["a"]}'),
    ("POST", "/batches", NPY, npy(ROWS)),
    ("POST", "/evaluate", "application/json", b'{"type": "kmeans", "centers": [[1, 2]]}'),
    (
        "POST",
        "/evaluate",
        "application/json",
        b'{"type": "gmm", "weights": [1], "means": [[1, 2]], "covariances": [[[1, 0], [0, 1]]]}',
    ),
]
SPLICES = st.binary(max_size=3) | st.sampled_from(
    [b"NaN", b"null", b"[]", b"{}", b'"\\udc00"', b"-", b"e308", b"e-320", b"9" * 30, b",", b"[" * 500, b'"']
)


@pytest.mark.parametrize("sample", BODIES, ids=lambda sample: sample[3][:16].decode(errors="ignore"))
def test_no_damaged_body_gives_a_server_error(new_stream, sample):
    (method, route, media_type, body), stream = sample, new_stream(columns=["x", "y"])
    stream.add(ROWS)

    @settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, len(body)), st.integers(0, 3), SPLICES)
    def check(start, length, splice):
        content, headers = body[:start] + splice + body[start + length :], {"Content-Type": media_type}
        response = stream.http.request(method, stream.path + route, content=content, headers=headers)
        assert response.status_code in (200, 409, 413, 422), response.text

    check()
