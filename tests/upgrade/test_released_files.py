"""What release 0.1.0 (commit dd0d00b) stored opens whole, and takes further writes.

make_released_files.py made the archive by running that release, and recorded its answers in JSON files. The
data directory is the embedded Redis's own. Its append-only file holds plain commands and no snapshot, so
every Redis and Valkey from version 7 reads it, although their snapshot formats differ.
"""

import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from make_released_files import BUFFERED, FITS, KEYED_BATCH, LEAF, SETTINGS, YEAR_2021, query, rows
from processes import Remote, Service, checked, eventually, refusal

from corestream import Fitted, KMeansFit, Settings, Stream, Summary
from corestream_client import Client


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("released-0.1.0.tar.xz")) as archive:
        for entry in filter(tarfile.TarInfo.isfile, archive):
            (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    return folder


@pytest.fixture(scope="module")
def upgraded(released):
    """Today's service on the released data directory."""
    with Service(released) as service:
        yield service
    assert "Traceback" not in service.log, service.log


@pytest.fixture(scope="module")
def client(upgraded):
    with Client(upgraded.url) as client:
        yield client


def recorded(path):
    return json.loads(path.read_text())


def unpickled(path):
    return pickle.loads(path.read_bytes())


def assert_same_answers(stream, settings, expected):
    summary = stream.summary().model_dump(mode="json")
    for field in ("count", "total_weight", "mean", "variance", "covariance", "min", "max", "known"):
        found, wanted = np.array(summary[field], float), np.array(expected["summary"][field], float)
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9, err_msg=field)
    assert stream.evaluate(query(settings)).cost == pytest.approx(expected["cost"], rel=1e-9)
    radius = stream.evaluate(query(settings) | {"type": "kcenter"})
    assert radius.cost == pytest.approx(expected["radius"], rel=1e-6)


def assert_items_are_as_sent(coreset, name):
    assert coreset.weights.sum() == pytest.approx(coreset.total_weight)
    if not name.startswith(("merged", "sparse")):
        np.testing.assert_array_equal(coreset.values, rows(SETTINGS[name], coreset.indices))


def assert_writes_carry_on(stream, name):
    """The second batch fills a leaf with the items that the release had buffered."""
    settings, before = SETTINGS[name], stream.summary()
    for start, stop in ((0, LEAF - 1), (LEAF - 1, LEAF)):
        receipt = stream.add(rows(settings, range(start, stop)), time=YEAR_2021)
    assert (receipt.version, receipt.count) == (before.version + 2, before.count + LEAF)
    assert stream.coreset().weights.sum() == pytest.approx(before.total_weight + LEAF)
    if settings.get("retain"):
        assert stream.delete_items(ids=[f"row-{LEAF + 1}", LEAF + 2]).deleted == 2
        assert stream.delete_items(indices=[100]).deleted == 1
        assert stream.summary().count == before.count + LEAF - 3


@pytest.mark.parametrize("name", SETTINGS)
def test_a_pickled_stream_opens_whole_and_carries_on(released, name):
    stream, expected = unpickled(released / f"{name}.pickle"), recorded(released / "library.json")[name]
    assert stream.info().version == expected["summary"]["version"]
    assert_same_answers(stream, SETTINGS[name], expected)
    assert_items_are_as_sent(stream.coreset(), name)
    assert_writes_carry_on(stream, name)
    assert pickle.loads(pickle.dumps(stream)).summary() == stream.summary()


def test_a_pickled_stream_keeps_its_clock_and_its_compacted_bucket(released):
    stream = unpickled(released / "minutes.pickle")
    assert_same_answers(stream, {}, recorded(released / "library.json")["minutes"])
    assert stream.add([[1, 1]]).count == 4 * LEAF + 2
    assert stream.summary(since="-1m").count == 2


@pytest.mark.parametrize("name", SETTINGS)
def test_an_export_is_restored_whole_and_carries_on(released, name):
    stream = Stream.restore((released / f"{name}.export").read_bytes())
    expected = recorded(released / "library.json")[name]
    if SETTINGS[name].get("retain"):  # Its nodes are sampled again from its leaves.
        expected["cost"] = stream.evaluate(query(SETTINGS[name])).cost
        assert expected["cost"] == pytest.approx(recorded(released / "library.json")[name]["cost"], rel=0.02)
    assert_same_answers(stream, SETTINGS[name], expected)
    assert_items_are_as_sent(stream.coreset(), name)
    assert_writes_carry_on(stream, name)


@pytest.mark.parametrize(("centre", "source"), [("merged", "points"), ("merged_retain", "retain")])
def test_a_source_that_has_grown_replaces_its_released_state(released, centre, source):
    centre, source = unpickled(released / f"{centre}.pickle"), unpickled(released / f"{source}.pickle")
    before = centre.info().count
    source.add([[5, 5]])
    assert centre.merge(source).count == before + 1


@pytest.mark.parametrize("name", SETTINGS)
def test_a_stream_of_the_data_directory_opens_whole_and_carries_on(released, client, name):
    stream, expected = client.stream(name), recorded(released / "service.json")[name]
    assert stream.info().version == expected["summary"]["version"]
    assert_same_answers(stream, SETTINGS[name], expected)
    assert_items_are_as_sent(stream.coreset(), name)
    assert Stream.restore(stream.export()).info().count == expected["summary"]["count"]
    assert_writes_carry_on(stream, name)


def test_nodes_of_a_single_row_are_unpacked_in_a_pickle_an_export_and_the_data_directory(released, client):
    def is_small(stream):
        sizes = [node.bytes for node in stream.summary().nodes if node.weight == 1]
        return len(sizes) >= 1 and max(sizes) < 1000

    pickled = unpickled(released / "sparse_window.pickle")
    assert not is_small(pickled)
    pickled.tidy()
    for stream in (pickled, Stream.restore((released / "sparse_window.export").read_bytes())):
        assert is_small(stream)
        assert_same_answers(
            stream, SETTINGS["sparse_window"], recorded(released / "library.json")["sparse_window"]
        )
    eventually(lambda: is_small(client.stream("sparse_window")))  # By the sweeper.


def test_the_data_directory_lists_every_stream(client):
    assert {info.name for info in client.streams()} == {*SETTINGS, "keyed"}


def test_idempotency_keys_and_bookmarks_of_the_data_directory_still_hold(released, upgraded):
    stream = Remote(upgraded.http, "keyed")
    batches = f"{stream.path}/batches"
    assert checked(upgraded.http.post(batches, **KEYED_BATCH)) == recorded(released / "service.json")["keyed"]
    assert "Idempotency-Key" in refusal(stream.post({"points": [[9, 9]]}, key="day-1"), 422)
    assert stream.get("/bookmarks/trips")["position"] == "row-2"
    moved = upgraded.http.post(batches, json={"points": [[5, 6]]}, headers={"Bookmark": "trips row-2 row-3"})
    assert checked(moved)["count"] == 3


@pytest.mark.parametrize("name", FITS)
def test_a_saved_model_predicts_and_costs_the_same(released, name):
    expected = recorded(released / "library.json")[f"{name}.fitted"]
    stream, sample = unpickled(released / "points.pickle"), rows({}, range(10))
    fits = [
        unpickled(released / f"{name}.fitted.pickle"),
        Fitted.model_validate_json((released / f"{name}.fitted.json").read_text()),
    ]
    pickled = unpickled(released / f"{name}.model.pickle")
    from_json = type(pickled).model_validate_json((released / f"{name}.model.json").read_text())
    for fitted in fits:
        assert Fitted.model_validate_json(fitted.model_dump_json()) == fitted
        assert fitted.cost == expected["cost"]
    for model in (pickled, from_json, *(fitted.model for fitted in fits)):
        assert model == from_json
        assert model.predict(sample).tolist() == expected["labels"]
        assert model.score_samples(sample) == pytest.approx(expected["scores"], rel=1e-6, abs=1e-9)
        assert stream.evaluate(model).cost == pytest.approx(expected["cost"], rel=1e-6)
    as_mapping = recorded(released / f"{name}.model.json")
    assert stream.evaluate(as_mapping).cost == pytest.approx(expected["cost"], rel=1e-6)


def test_a_fit_request_with_only_the_released_fields_unpickles_and_runs(released):
    fields = {"k": 2, "n_init": 1, "seed": 0, "type": "kmeans", "loss": "squared", "tol": 1e-6}
    state = KMeansFit(**fields).__getstate__() | {"__dict__": fields, "__pydantic_private__": None}
    request = KMeansFit.__new__(KMeansFit)
    request.__setstate__(state)
    assert request == KMeansFit(**fields)
    assert len(unpickled(released / "points.pickle").fit(request).model.centers) == 2


@pytest.mark.parametrize("name", SETTINGS)
def test_saved_settings_coresets_and_summaries_open(released, name):
    settings, coreset, summary = unpickled(released / "objects.pickle")[name]
    assert settings == Settings(**SETTINGS[name]) == Settings(**recorded(released / "settings.json")[name])
    assert Stream(**settings.model_dump()).settings == settings
    assert (
        summary.model_dump(mode="json")["mean"]
        == recorded(released / "library.json")[name]["summary"]["mean"]
    )
    assert summary == Summary.model_validate_json(summary.model_dump_json())
    assert (summary.tags, summary.estimates) == (None, None)
    assert coreset.count == summary.count >= LEAF
    assert getattr(coreset, coreset.key) is coreset.values
    assert type(coreset).__name__ in repr(coreset)
    assert_items_are_as_sent(coreset, name)


def test_the_archive_has_reduced_nodes_and_buffered_items(released):
    for name in ("points", "line_sets", "point_sets", "colored", "incomplete", "retain", "window"):
        node, buffer = recorded(released / "service.json")[name]["summary"]["nodes"]
        assert node["items"] < node["weight"]
        assert (buffer["level"], buffer["items"]) == (-1, BUFFERED * 2 // 3)
