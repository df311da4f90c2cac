"""A remote stream does what one in process does."""

import asyncio
import inspect
import re
import threading
import time
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from processes import eventually

from corestream import (
    EmptyStream,
    Incompatible,
    InvalidInput,
    KMeansFit,
    KMeansQuery,
    Settings,
    Stopped,
    Stream,
)
from corestream_client import (
    AsyncClient,
    AsyncRemoteStream,
    AsyncWriter,
    Client,
    Conflict,
    NotFound,
    RemoteStream,
    Update,
    Writer,
    bodies,
    clients,
)
from corestream_service.store import catalog
from corestream_service.store.connection import Connection

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(20_000, 3))


def assert_same_coreset(remote, local):
    assert type(remote) is type(local)
    for field, value in vars(local).items():
        np.testing.assert_array_equal(getattr(remote, field), value, strict=True, err_msg=field)
        assert type(getattr(remote, field)) is type(value), field
    assert remote.ids == local.ids


def public_methods(cls):
    return {name: each for name, each in inspect.getmembers(cls, inspect.isfunction) if name[0] != "_"}


@pytest.mark.parametrize(
    ("model", "twin"),
    [(Stream, RemoteStream), (AsyncRemoteStream, RemoteStream), (AsyncClient, Client), (AsyncWriter, Writer)],
)
def test_the_classes_have_the_same_methods_and_arguments(model, twin):
    for name, method in public_methods(model).items():
        if model is not Stream or name not in ("apply", "snapshot", "tidy"):  # These work on the tree itself.
            wanted = [each for each in inspect.signature(method).parameters if each != "options"]
            assert list(inspect.signature(getattr(twin, name)).parameters)[: len(wanted)] == wanted, name


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
def test_create_has_the_parameters_of_a_stream_in_process(client_type):
    wanted = [each for each in inspect.signature(Stream).parameters.values() if each.name != "clock"]
    assert list(inspect.signature(client_type.create).parameters.values())[2:] == wanted


@pytest.mark.parametrize("cls", [Client, AsyncClient, RemoteStream, AsyncRemoteStream, Writer, AsyncWriter])
def test_help_describes_every_parameter(cls):
    for name, method in public_methods(cls).items():
        parameters = set(inspect.signature(method).parameters) - {"self", "unknown"}
        assert set(re.findall(r"(?m)^ {4}([a-z_]+): ", inspect.getdoc(method))) == parameters, name


def test_reprs_say_what_a_thing_is_and_show_no_secret(service, name):
    with Client(service.url.replace("//", "//user:secret@"), "secret", headers={"X-Key": "secret"}) as client:
        stream = client.create(name, columns=["x", "y"], size=50)
        with stream.writer(seconds=600) as writer:
            writer.add([1, 2])
            assert repr(writer) == f"Writer(stream='{name}', rows=10000, seconds=600, unsent=1, closed=False)"
    assert repr(client) == f"Client('{service.url}')"
    assert (
        repr(stream)
        == f"RemoteStream(name='{name}', url='{service.url}', dim=2, columns=['x', 'y'], size=50)"
    )
    assert repr(AsyncClient(f"{service.url}/?token=secret", "secret")) == f"AsyncClient('{service.url}')"


def test_every_result_equals_that_of_a_stream_in_process(client, name):
    remote, local = client.create(name, dim=3, size=50, k=2), Stream(dim=3, size=50, k=2)
    weights, ids = RNG.integers(0, 3, 500), [f"row {i}" if i % 2 else i for i in range(500)]
    for batch in [(ROWS,), (ROWS[:500], weights, ids), (ROWS[:7].tolist(),), (ROWS[:0],)]:
        assert remote.add(*batch) == local.add(*batch)
    query = KMeansQuery(centers=ROWS[:2])
    assert remote.settings == local.settings
    assert remote.info().model_dump(exclude={"name"}) == local.info().model_dump()
    assert remote.summary() == local.summary()
    assert remote.evaluate(query) == local.evaluate(query)
    assert remote.fit(KMeansFit(k=2, n_init=1)) == local.fit(KMeansFit(k=2, n_init=1))
    for size in (None, 10, 10, None):
        assert_same_coreset(remote.coreset(size), local.coreset(size))


@pytest.mark.parametrize(
    ("settings", "items"),
    [
        ({}, np.asfortranarray(ROWS[:3, :2], ">f4")),
        ({}, np.arange(12, dtype=np.uint8).reshape(3, 4)[:, ::2]),
        ({"kind": "incomplete_points"}, [[1, None], [None, 2], [3, 4]]),
        ({"kind": "point_sets", "set_size": 3}, [[[0, 0], [4, 4]], [[1, 1]], [[2, 2]]]),
        ({"kind": "line_sets", "set_size": 2}, [[{"point": [0, 0], "direction": [1, 0]}]] * 3),
        ({"kind": "line_sets", "set_size": 2}, RNG.normal(size=(3, 1, 2, 2))),
    ],
)
@pytest.mark.parametrize("extras", [{}, {"weights": [1, 0, 2.5], "ids": ["7", 7, 2**64 - 1]}])
def test_every_kind_and_layout_arrives_unchanged(client, name, settings, items, extras):
    remote, local = client.create(name, dim=2, **settings), Stream(dim=2, **settings)
    assert remote.add(items, **extras) == local.add(items, **extras)
    assert_same_coreset(remote.coreset(), local.coreset())


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_matched_by_name(client, name, table):
    stream = client.create(name, columns=["x", "y"])
    rows = table({"note": ["a", "b"], "Y": [2.0, 4.0], "x": [1, 3], "w": [0.5, 2], "key": [7, 8]})
    assert stream.add(rows, weights="w", ids="key").ignored_columns == ["note"]
    coreset = stream.coreset()
    assert (coreset.points.tolist(), coreset.weights.tolist(), coreset.ids) == (
        [[1, 2], [3, 4]],
        [0.5, 2],
        [7, 8],
    )


def test_times_and_ranges_act_as_in_process(client, name):
    settings, now = {"dim": 3, "window": {"bucket_seconds": 3600, "keep_buckets": 24}}, time.time()
    remote, local = client.create(name, **settings), Stream(**settings)
    times, query = now - 3600 * np.array([0, 5, 10]), KMeansQuery(centers=ROWS[:1])
    assert remote.add(ROWS[:3], time=times) == local.add(ROWS[:3], time=times)
    with remote.writer() as writer:
        writer.add(ROWS[3], time=times[1])
    local.add(ROWS[3:4], time=times[1])
    within = {"since": now - 7 * 3600, "until": now - 2 * 3600}
    assert_same_coreset(remote.coreset(**within), local.coreset(**within))
    assert remote.summary(**within) == local.summary(**within)
    assert remote.evaluate(query, **within) == local.evaluate(query, **within)
    assert remote.trend(query, **within) == local.trend(query, **within)
    assert remote.fit({"type": "kmeans", "k": 1}, threading.Event(), **within).count == 2
    assert remote.coreset(since=timedelta(hours=-7)).count == remote.coreset(since="-7h").count == 3


def test_merge_takes_bytes_and_streams_of_either_sort(client, name):
    centre, near = client.create(name, dim=3), client.create(f"{name}-near", dim=3)
    local, exported = Stream(dim=3), Stream(dim=3)
    for stream, count in ((near, 1), (local, 2), (exported, 4)):
        stream.add(ROWS[:count])
    assert centre.merge(near, local, exported.export()).accepted == 7
    assert centre.merge(near, local).count == 7
    assert Stream.restore(centre.export()).info().count == 7
    with pytest.raises(Incompatible):
        centre.merge(centre)
    with pytest.raises(InvalidInput, match="neither a stream nor"):
        centre.merge(near.name)


def test_items_are_deleted_by_id_and_by_index(client, name):
    stream = client.create(name, dim=3, retain=True)
    stream.add(ROWS[:4], ids=["a", 1, "1", "d"])
    assert stream.delete_items(ids=np.array([1])).deleted == stream.delete_items(indices=[3]).deleted == 1
    assert stream.coreset().ids == ["a", "1"]


def test_large_input_goes_in_parts_and_keeps_its_order(client, name, monkeypatch):
    monkeypatch.setattr(bodies, "PART_NUMBERS", 300)
    stream = client.create(name, dim=3)
    receipt = stream.add(ROWS[:450], np.arange(1, 451), np.arange(450))
    assert (receipt.version, receipt.accepted, receipt.count) == (5, 450, 450)
    coreset = stream.coreset()
    np.testing.assert_array_equal(coreset.points, ROWS[:450])
    assert coreset.ids == coreset.indices.tolist() == (coreset.weights - 1).tolist()


def test_a_fault_in_a_late_part_stores_nothing_and_is_placed_in_the_whole(client, name, monkeypatch):
    monkeypatch.setattr(bodies, "PART_NUMBERS", 300)
    stream, rows = client.create(name, dim=3), ROWS[:450].copy()
    rows[431, 2] = np.nan
    with pytest.raises(InvalidInput, match=r"points\[431\]\[2\] is nan"):
        stream.add(rows)
    assert stream.info().version == 0


def test_a_call_with_the_same_key_adds_nothing(client, name):
    stream = client.create(name, dim=3)
    assert stream.add(ROWS[:5], key="día 1") == stream.add(ROWS[:5], key="día 1")
    with pytest.raises(InvalidInput, match="used for another body"):
        stream.add(ROWS[5:10], key="día 1")
    assert stream.add(ROWS[:5]).count == 10


def test_post_takes_an_array_and_moves_a_bookmark(client, name):
    stream = client.create(name, dim=3)
    assert stream.post(ROWS[:5], "first", "offset - 5").count == 5
    with pytest.raises(Conflict, match="is at 5"):
        stream.post(ROWS[:5], "second", "offset - 5")
    assert stream.bookmark("offset") == "5"


def test_a_changed_coreset_is_not_served_from_the_clients_copy(client, name):
    stream = client.create(name, dim=3)
    stream.add(ROWS[:2])
    stream.coreset().points[:] = 0
    np.testing.assert_array_equal(stream.coreset().points, ROWS[:2])
    stream.add(ROWS[2:4])
    np.testing.assert_array_equal(stream.coreset().points, ROWS[:4])


def test_refusals_are_typed_and_carry_the_services_message(client, name):
    with pytest.raises(NotFound, match=f"there is no stream named {name}") as caught:
        client.stream(name)
    assert caught.value.status == 404
    stream = client.create(name, dim=3)
    with pytest.raises(Conflict, match="its dim is 3, not 4"):
        client.create(name, dim=4)
    with pytest.raises(EmptyStream, match="no items"):
        stream.fit({"type": "kmeans"})
    with pytest.raises(InvalidInput, match="centers"):
        stream.evaluate({"type": "kmeans", "centers": [[1, 2]]})
    with pytest.raises(InvalidInput, match="size"):
        stream.coreset(0)
    stream.delete()
    with pytest.raises(NotFound):
        client.delete(name)


@pytest.mark.parametrize("suffix", ["/coreset", "?x", "#", " ", "%2Fcoreset"])
def test_a_bad_name_never_reaches_another_stream_or_route(client, name, suffix):
    stream = client.create(name, dim=1)
    with pytest.raises(InvalidInput, match="letters"):
        client.delete(name + suffix)
    assert stream.info().name == name


def test_a_stream_that_was_stored_under_a_name_of_dots_can_be_read_and_deleted(service, client, monkeypatch):
    with pytest.raises(InvalidInput, match="cannot be a name"):
        client.create("..", dim=1)
    monkeypatch.setattr(catalog, "check_reachable", lambda name: None)
    with closing(Connection(service.redis_url)) as redis:
        catalog.Catalog(redis).create("..", Settings(dim=1))
    assert client.create("..", dim=1).info().name == ".."
    client.delete("..")


def test_a_listing_follows_every_page(client, name, monkeypatch):
    monkeypatch.setattr(clients, "_STREAMS_PER_REQUEST", 2)
    names = [client.create(f"{name}-{i}", dim=1).name for i in range(5)]
    assert [each.name for each in client.streams() if each.name.startswith(name)] == names


def test_setting_stop_ends_a_fit(client, name):
    stream, stop = client.create(name, dim=3), threading.Event()
    stream.add(ROWS)
    assert stream.fit({"type": "kmeans", "k": 1, "n_init": 1}, stop).converged
    threading.Timer(0.1, stop.set).start()
    with pytest.raises(Stopped):
        stream.fit({"type": "kmeans", "k": 1000, "n_init": 100, "tol": 0}, stop)


def test_a_watched_fit_reports_its_stages_and_gives_the_same_reply(client, name):
    request = {"type": "kmeans", "k": 60, "n_init": 40}
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    replies = []
    for stream in (Stream(dim=3), client.create(name, dim=3)):
        stream.add(rows, ids=[f"a\u2028{number}" for number in range(len(rows))])
        seen = []
        replies.append(stream.fit(request, progress=seen.append).model_dump())
        assert any(now.stage == "starts" and 0 <= now.done < now.total == 40 for now in seen)
    assert replies[0] == replies[1]


def test_a_watched_fit_is_refused_and_stopped_as_any_other(client, name):
    stream, stop = client.create(name, dim=3), threading.Event()
    with pytest.raises(EmptyStream):
        stream.fit({"type": "kmeans"}, progress=print)
    stream.add(ROWS)
    with pytest.raises(Stopped):
        stream.fit({"type": "kmeans", "k": 500, "n_init": 100}, stop, progress=lambda _: stop.set())


def test_watch_gives_each_version_and_ends_with_the_stream(client, name):
    stream = client.create(name, dim=3)
    updates = stream.watch()
    assert next(updates) == Update(version=0, count=0)
    for version in (1, 2):
        stream.add(ROWS[:2])
        assert next(updates) == Update(version=version, count=2 * version)
    stream.delete()
    assert list(updates) == []


def test_the_async_client_shares_one_loop_between_producers_and_a_watcher(service, name):
    async def run():
        async with AsyncClient(service.url) as client:
            stream = await client.create(name, dim=3, size=50, k=2)
            updates = stream.watch()
            first = await anext(updates)
            await asyncio.gather(*(stream.add(part) for part in [np.tile(ROWS, (3, 1)), ROWS[:5], ROWS[:9]]))
            async with stream.writer(seconds=0.01) as writer:
                await writer.add([1, 2, 3])
                async for update in updates:
                    if update.version == 4:
                        break
            await updates.aclose()
            return first, await stream.coreset()

    first, coreset = asyncio.run(run())
    assert (first.count, coreset.count) == (0, 60_015)


def test_the_blocking_client_works_inside_a_running_loop_as_in_a_notebook(client, name):
    async def cell():
        stream = client.create(name, dim=3)
        stream.add(ROWS[:4])
        return next(stream.watch()).count, stream.fit({"type": "kmeans", "k": 1}, threading.Event()).count

    assert asyncio.run(cell()) == (4, 4)


def test_a_writer_sends_full_buffers_and_the_rest_on_closing(client, name):
    stream = client.create(name, columns=["x", "y"])
    with stream.writer(rows=10, seconds=600) as writer:
        row = np.zeros(2)
        for i in range(25):
            row[:] = i, -i
            writer.add(row, weight=i + 1, id=i)
        assert stream.info().count == 20
        writer.add({"y": -25, "note": "ignored", "x": 25})
    coreset = stream.coreset()
    assert coreset.points.tolist() == [[i, -i] for i in range(26)]
    assert coreset.weights.tolist() == [*range(1, 26), 1]
    assert coreset.ids == [*range(25), None]
    with pytest.raises(InvalidInput, match="closed"):
        writer.add(row)


def test_a_writer_refuses_a_bad_item_at_once_and_keeps_the_others(client, name):
    stream = client.create(name, dim=2)
    with stream.writer() as writer:
        writer.add([1, 2])
        items = [[1], [[1, 2], [3, 4]], np.array([True, False]), np.array([1, np.nan]), np.ones((2, 1))]
        items += [[1, value] for value in ("2", True, None, np.nan, np.inf, -2e100, 10**400)]
        extras = [{"weight": weight} for weight in (-1, True, np.nan, 1e51)] + [{"id": 1.5}, {"id": 2**64}]
        for item, options in [*((item, {}) for item in items), *(([1, 2], extra) for extra in extras)]:
            with pytest.raises(InvalidInput, match=r"^(points|weights|ids)"):
                writer.add(item, **options)
        with pytest.raises(InvalidInput, match=r"points\[1\]\[0\] is nan"):
            writer.add([np.nan, 2])
    assert stream.coreset().points.tolist() == [[1, 2]]


def test_a_writer_sends_a_quiet_producers_items_by_itself(client, name):
    stream = client.create(name, dim=1)
    writer = stream.writer(seconds=0.02)
    for count in (1, 2):
        writer.add([count])
        eventually(lambda count=count: stream.info().count == count)


def test_threads_share_a_writer_without_losing_or_doubling(client, name):
    stream = client.create(name, dim=1)
    with stream.writer(rows=97, seconds=0.005) as writer:
        threads = [
            threading.Thread(target=lambda first=first: [writer.add([first + i]) for i in range(400)])
            for first in range(0, 1600, 400)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(stream.coreset().points[:, 0]) == list(range(1600))


def test_a_file_is_added_whole_or_not_at_all(client, name, tmp_path, shorten_chunks):
    shorten_chunks(2)
    stream = client.create(name, columns=["x", "y"])
    text = "y;x;key;note\n" + "".join(f"{row},5;{row};k{row};a\n" for row in range(7))
    (path := tmp_path / "a.csv").write_text(text + "oops;1;k;a\n")
    with pytest.raises(InvalidInput, match="row 9, column 'y'") as caught:
        stream.add(path, ids="key")
    assert (caught.value.source, stream.info().count) == (str(path), 0)
    receipt = stream.add(path, ids="key", skip_bad_rows=True)
    assert (receipt.accepted, receipt.skipped_rows, receipt.ignored_columns) == (7, 1, ["note"])
    coreset = stream.coreset()
    assert (coreset.points[-1].tolist(), coreset.ids[-1]) == ([6, 6.5], "k6")
