"""Saved models, predictions and outliers over HTTP and through the client."""

import asyncio
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from processes import checked, npy, refusal

from corestream import InvalidInput, NotSaved, Stream
from corestream.io.formats import MEDIA_TYPES
from corestream_client import AsyncClient, NotFound, predictions

ORIGIN = {"type": "kmeans", "centers": [[0, 0]]}
PAIR = {"type": "kmeans", "centers": [[0, 0], [9, 9]]}
ROWS = [[1, 0], [9, 7], [0, 3], [5, 9]]
BASELINE = {"model": "baseline"}


@pytest.fixture
def stream(new_stream):
    made = new_stream(columns=["x", "y"])
    made.add({"points": ROWS, "ids": list("abcd")})
    checked(made.http.put(f"{made.path}/models/baseline", json=PAIR))
    return made


def predict(stream, body, format="json", **parameters):
    headers = {"Content-Type": MEDIA_TYPES[format]}
    path = f"{stream.path}/models/baseline/predict"
    return stream.http.post(path, content=body, headers=headers, params=parameters)


def test_a_model_is_saved_replaced_read_listed_and_removed(stream):
    http, path = stream.http, f"{stream.path}/models/other"
    assert [http.put(path, json=model).status_code for model in (ORIGIN, BASELINE)] == [201, 200]
    assert "exists" in refusal(http.put(path, json=ORIGIN, headers={"If-None-Match": "*"}), 412)
    assert stream.get("/models/other")["centers"] == PAIR["centers"]
    listed = stream.get("/models")["models"]
    assert [(each["name"], each["type"], each["count"]) for each in listed] == [
        ("baseline", "kmeans", 4),
        ("other", "kmeans", 4),
    ]
    assert http.delete(path).status_code == 204
    for response in (
        http.get(path),
        http.delete(path),
        http.post(f"{stream.path}/evaluate", json={"model": "other"}),
    ):
        assert "no model named 'other'; it has baseline" in refusal(response, 404)
    assert "2 columns" in refusal(http.put(path, json={"type": "kmeans", "centers": [[1]]}), 422)
    assert "must be 1 to 128" in refusal(http.put(f"{stream.path}/models/a b", json=ORIGIN), 422)
    assert stream.get()["version"] == 1


def test_cached_answers_and_predictions_follow_a_replaced_model(stream):
    def answers():
        return (
            stream.ask("/evaluate", BASELINE)["cost"],
            stream.ask("/outliers?top=1", BASELINE)["ids"],
            stream.ask("/models/baseline/predict", {"points": [[9, 9]]})["scores"],
        )

    assert answers() == answers() == (30, ["d"], [0])
    checked(stream.http.put(f"{stream.path}/models/baseline", json=ORIGIN))
    assert answers() == (246, ["b"], [-162])


def test_models_go_with_their_stream(service, stream):
    stream.ask("/models/baseline/predict", {"points": ROWS})
    stream.http.delete(stream.path)
    with service.redis() as redis:
        assert not redis.keys(f"*{stream.name}*")
    stream.create(columns=["x", "y"])
    assert "it has none" in refusal(predict(stream, json.dumps({"points": ROWS})), 404)


def test_a_fit_is_saved_with_its_range(new_stream):
    stream = new_stream(dim=2, window={"bucket_seconds": 3600})
    stream.add({"points": ROWS})
    fitted = stream.ask("/fit?save=recent&since=-2h", {"type": "gmm", "k": 1})
    assert stream.get("/models/recent") == fitted["model"]
    assert stream.get("/models")["models"][0]["since"] == fitted["since"]
    assert stream.ask("/trend", {"model": "recent"})["buckets"][0]["cost"] == pytest.approx(fitted["cost"])
    assert stream.ask("/fit", {"type": "gmm", "init": {"model": "recent"}})["cost"] == pytest.approx(
        fitted["cost"]
    )
    assert "other than . and .." in refusal(stream.http.post(f"{stream.path}/fit?save=..", json={}), 422)


def test_predict_takes_every_batch_format_and_stores_nothing(stream):
    frame = pd.DataFrame({"note": list("abcd"), "Y": [y for _, y in ROWS], "x": [x for x, _ in ROWS]})
    arrow, npz = pa.BufferOutputStream(), io.BytesIO()
    with pa.ipc.new_stream(arrow, pa.table(frame).schema) as writer:
        writer.write_table(pa.table(frame))
    np.savez(npz, points=ROWS, weights=[0, 1, 1, 1])
    bodies = {
        "json": json.dumps({"points": ROWS, "weights": [1, 0, 1, 1]}),
        "npy": npy(np.array(ROWS, np.float32)),
        "npz": npz.getvalue(),
        "csv": frame.to_csv(index=False),
        "ndjson": frame.to_json(orient="records", lines=True),
        "arrow": arrow.getvalue().to_pybytes(),
        "parquet": frame.to_parquet(),
    }
    assert bodies.keys() == MEDIA_TYPES.keys()
    for format, body in bodies.items():
        reply = checked(predict(stream, body, format))
        assert (reply["labels"], reply["scores"]) == ([0, 1, 0, 1], [-1, -4, -9, -16]), format
        assert reply["percentiles"] == [0, 25, 50, 75]
    assert stream.get()["count"] == 4
    assert "no column 'y'" in refusal(predict(stream, "x,z\n1,2\n", "csv"), 422)
    assert "out of step" in refusal(predict(stream, "x,y\n1,2\n", "csv", skip_bad_rows="true"), 422)
    assert "points[0] has 1 values" in refusal(predict(stream, '{"points": [[1]]}'), 422)


TABLE_READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "arrow": lambda file: pa.ipc.open_stream(file).read_pandas(),
}


@pytest.mark.parametrize("format", TABLE_READERS)
def test_predictions_and_outliers_come_as_tables(stream, format):
    def table(route, body):
        response = stream.http.post(stream.path + route, json=body, headers={"Accept": MEDIA_TYPES[format]})
        return TABLE_READERS[format](io.BytesIO(response.content)).to_dict("list")

    predicted = table("/models/baseline/predict", {"points": ROWS[:2]})
    assert predicted == {"label": [0, 1], "score": [-1, -4], "percentile": [0, 25]}
    assert table("/outliers?top=2", BASELINE) == {
        "x": [5, 0],
        "y": [9, 3],
        "score": [-16, -9],
        "weight": [1, 1],
        "index": [3, 2],
        "id": ["d", "c"],
    }


def test_a_served_export_and_merge_carry_models(client, stream, name):
    source = client.stream(stream.name)
    assert Stream.restore(source.export()).models() == source.models()
    centre = client.create(name, columns=["x", "y"])
    centre.save_model("baseline", ORIGIN)
    source.save_model("extra", PAIR)
    centre.merge(source)
    assert [centre.model(each).centers for each in ("baseline", "extra")] == [
        ORIGIN["centers"],
        PAIR["centers"],
    ]


def test_the_client_answers_as_a_stream_in_process_does(client, name):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    frame = pd.DataFrame({"c": rows[:, 2], "other": "text", "A": rows[:, 0]})
    narrow = {"type": "kmeans", "centers": [[0, 1], [1, 0]], "columns": ["c", "a"]}
    results = []
    for stream in (Stream(columns=list("abc")), client.create(name, columns=list("abc"))):
        stream.add(rows)
        stream.save_model("narrow", narrow)
        fitted = stream.fit({"type": "gmm", "k": 2}, save="mixture")
        assert stream.model("mixture") == fitted.model
        found = [stream.predict("narrow", items) for items in (rows, frame, rows[:, [2, 0]].tolist())]
        assert np.array_equal(found[0].scores, found[1].scores)
        assert np.array_equal(found[0].scores, found[2].scores)
        mixed = stream.predict("mixture", rows)
        worst = stream.outliers("mixture", top=5)
        assert worst.scores == pytest.approx(np.sort(mixed.scores)[:5])
        results.append([found[0].percentiles, mixed.labels, worst.points, stream.evaluate("narrow").cost])
        with pytest.raises(InvalidInput, match="no column 'b'"):
            stream.predict("mixture", frame)
        stream.delete_model("narrow")
        with pytest.raises(NotSaved, match="it has mixture"):
            stream.predict("narrow", frame)
    np.testing.assert_equal(*results)


def test_one_model_scores_all_the_parts_of_a_long_prediction(client, stream, monkeypatch):
    remote = client.stream(stream.name)
    read = predictions.read_predictions
    replacements = [ORIGIN]

    def read_then_replace(body):
        while replacements:
            remote.save_model("baseline", replacements.pop())
        return read(body)

    monkeypatch.setattr(predictions, "items_per_part", lambda kind: 3)
    monkeypatch.setattr(predictions, "read_predictions", read_then_replace)
    assert remote.predict("baseline", ROWS).scores.tolist() == [-1, -130, -9, -106]


def test_the_asynchronous_client_predicts_and_finds_outliers(service, stream):
    async def use():
        async with AsyncClient(service.url) as client:
            remote = await client.stream(stream.name)
            with pytest.raises(NotFound):
                await remote.model("absent")
            return (await remote.predict("baseline", ROWS)).labels.tolist(), (
                await remote.outliers("baseline", 1)
            ).ids

    assert asyncio.run(use()) == ([0, 1, 0, 1], ["d"])
