"""Tables in and out over HTTP."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from processes import checked, refusal
from pyarrow import parquet
from tabular import FORMATS, written

from corestream.io.formats import MEDIA_TYPES

COLUMNS = {"note": ["a", "b"], "Y": [2, 4], "x": [0.1, 1 / 3], "w": [1, 2.5], "id": ["007", "=1+1"]}
ROLES = {"weight_column": "w", "id_column": "id"}
LINE = {"point": [0.1, 2], "direction": [3, 1e-30]}
BATCHES = {
    "points": {"points": [[0.1, 2], [1e100, -1 / 3]]},
    "incomplete_points": {"points": [[None, None], [1, None]]},
    "point_sets": {"point_sets": [[[0.1, 2], [3, 4]], [[5, 6]]]},
    "line_sets": {"line_sets": [[LINE], [LINE, LINE]]},
}


def coreset(remote, headers=None, **parameters):
    return remote.http.get(f"{remote.path}/coreset", params=parameters, headers=headers)


def post_gzip(remote, body, media_type):
    headers = {"Content-Type": media_type, "Content-Encoding": "gzip"}
    return remote.http.post(f"{remote.path}/batches", content=body, headers=headers)


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_is_stored_and_a_repeat_gets_the_first_reply(new_stream, format):
    remote, body = new_stream(columns=["x", "y"]), written(COLUMNS, format)
    for _ in range(2):
        receipt = remote.add(body, media_type=MEDIA_TYPES[format], key="k", params=ROLES)
        assert receipt == {"version": 1, "accepted": 2, "count": 2, "ignored_columns": ["note"]}
    served = remote.get("/coreset")
    assert (served["points"], served["weights"]) == ([[0.1, 2], [1 / 3, 4]], [1, 2.5])
    assert served["ids"] == ["007", "=1+1"]
    assert "other options" in refusal(remote.post(body, MEDIA_TYPES[format], key="k"), 422)


@pytest.mark.parametrize("kind", BATCHES)
@pytest.mark.parametrize("format", ["csv", "arrow", "parquet", "npz"])
def test_a_downloaded_coreset_can_be_posted_again(new_stream, format, kind):
    sets = kind.endswith("sets")
    first, second = (new_stream(kind=kind, dim=2, set_size=2 if sets else None) for _ in range(2))
    assert coreset(first, format=format).status_code == 200
    first.add(BATCHES[kind] | {"weights": [0.1, 3], "ids": ["007", 'a,"b"\n']})
    response = coreset(first, {"Accept": MEDIA_TYPES[format]})
    roles = {"weight_column": "weight", "id_column": "id"} | ({"set_column": "index"} if sets else {})
    second.add(
        response.content, media_type=response.headers["content-type"], params={} if format == "npz" else roles
    )
    assert second.get("/coreset") == first.get("/coreset")


def test_text_that_a_spreadsheet_would_run_stays_text(new_stream):
    remote, ids = new_stream(columns=["=x", "Weight"]), ["=1+1", "+1", "-a", "@a", "\t=a", " =a", "007", -5]
    remote.add({"points": [[-1, 2]] * len(ids), "ids": ids})
    header, *rows = csv.reader(io.StringIO(coreset(remote, format="csv").text))
    assert header == ["'=x", "Weight", "coreset_weight", "index", "id"]
    assert [row[-1] for row in rows] == ["'=1+1", "'+1", "'-a", "'@a", "'\t=a", "' =a", "007", "-5"]
    table = parquet.read_table(pa.BufferReader(coreset(remote, format="parquet").content))
    assert table["id"].to_pylist() == list(map(str, ids))
    assert table.schema.metadata[b"count"] == b"8"


def test_gzip_goes_both_ways(new_stream):
    remote = new_stream(columns=["x", "y"])
    checked(post_gzip(remote, gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n"), "text/csv"))
    checked(post_gzip(remote, gzip.compress(b'{"points": [[3, 4]]}'), "application/json"))
    remote.add(gzip.compress(b"x,y\n5,6\n"), media_type="text/csv")
    assert "gzip data" in refusal(post_gzip(remote, gzip.compress(b"x,y\n7,8\n")[:-1], "text/csv"), 422)
    packed, plain = (coreset(remote, {"Accept-Encoding": each}) for each in ("gzip", "br, gzip;q=0"))
    assert (packed.headers["content-encoding"], plain.headers.get("content-encoding")) == ("gzip", None)
    assert packed.json() == plain.json()
    assert packed.json()["points"] == [[1, 2], [3, 4], [5, 6]]
    assert packed.headers["etag"] != plain.headers["etag"]
    assert "Accept-Encoding" in plain.headers["vary"]
    assert coreset(remote, {"If-None-Match": packed.headers["etag"]}).status_code == 304


def test_the_limit_on_a_body_holds_after_gzip(new_stream):
    remote = new_stream(dim=1)
    assert "once unpacked" in refusal(post_gzip(remote, gzip.compress(b"1\n" * 2**20) * 200, "text/csv"), 413)
    assert remote.get()["version"] == 0


@pytest.mark.parametrize(
    ("body", "format", "parameters", "detail"),
    [
        (b"x,y\n1,2\n3,\n", "csv", {}, "row 3, column 'y' has no value"),
        (b"x,y\n1,2\n", "csv", {"decimal": "dot"}, "decimal is 'dot'; it must be point or comma"),
        (b"x,y\n1,2\n", "csv", {"encoding": "rot13"}, "the name of a text encoding"),
        (b"x,y\n1,2\n", "csv", {"weights_column": "x"}, "unknown query parameter"),
        (b"x,y\n1,2\n", "parquet", {}, "not Parquet"),
        (b"", "arrow", {}, "not Arrow"),
        (written(COLUMNS, "parquet"), "csv", {}, "send it as application/vnd.apache.parquet"),
        (b'{"points": [[1, 2]]}', "json", {"id_column": "id"}, "id_column is for tables"),
        (b'{"points": [[1, 2]], "time": 5}', "json", {"time": "6"}, "both in the body and as a parameter"),
    ],
    ids=range(9),
)
def test_a_bad_table_stores_nothing(new_stream, body, format, parameters, detail):
    remote = new_stream(columns=["x", "y"])
    assert detail in refusal(remote.post(body, MEDIA_TYPES[format], params=parameters), 422)
    assert remote.get()["version"] == 0


def test_a_charset_is_honoured_and_skipped_rows_are_reported(new_stream):
    remote, body = new_stream(columns=["é"]), "É\n1\nx\n".encode("latin-1")
    receipt = remote.add(body, media_type="text/csv; charset=ISO-8859-1", params={"skip_bad_rows": "true"})
    assert (receipt["accepted"], receipt["skipped_rows"]) == (1, 1)


def test_each_way_to_give_a_time_reaches_the_window(new_stream):
    remote = new_stream(columns=["x"], window={"bucket_seconds": 3600, "keep_buckets": 48})
    early = int(np.datetime64("now", "s").astype(int)) - 10 * 3600
    remote.add({"points": [[1], [9]], "time": [early, early + 8 * 3600]})
    remote.add(np.array([[2.0]]), params={"time": early})
    remote.add(f"x,t\n3,{np.datetime64(early, 's')}Z\n", media_type="text/csv", params={"time_column": "t"})
    line = json.dumps({"x": 4, "t": early})
    remote.add(line, media_type=MEDIA_TYPES["ndjson"], params={"time_column": "t"})
    served = remote.get("/coreset", until=early + 3600)
    assert served["points"] == [[1], [2], [3], [4]]
    table = pa.ipc.open_stream(coreset(remote, format="arrow", until=early + 3600).content).read_all()
    assert table.schema.metadata[b"until"].decode() == served["until"]


def test_a_refusal_has_its_place_and_its_remedy_as_fields(new_stream):
    problem = new_stream(columns=["x", "y"]).post(b"x,y\n1,2\n3,\n", "text/csv").json()
    assert (problem["row"], problem["column"], problem["reason"]) == (3, "y", "has no value")
    assert "skip_bad_rows" in problem["remedy"]
