"""A client that outlives its stream never acts on another one by mistake."""

import threading

import httpx
import numpy as np
import pytest
from gateways import Gateway

from corestream import Stream
from corestream_client import Client, Conflict, NotFound

QUERY = {"type": "kmeans", "centers": [[1, 2]]}
CALLS = {
    "add": lambda stream: stream.add([[1, 2]]),
    "large add": lambda stream: stream.add(np.ones((5000, 2))),
    "add with a key": lambda stream: stream.add([[1, 2]], key="k"),
    "merge": lambda stream: stream.merge(Stream(**stream.settings.model_dump(exclude_none=True))),
    "delete_items": lambda stream: stream.delete_items(ids=["a"]),
    "delete": lambda stream: stream.delete(),
    "info": lambda stream: stream.info(),
    "coreset": lambda stream: stream.coreset(),
    "summary": lambda stream: stream.summary(),
    "evaluate": lambda stream: stream.evaluate(QUERY),
    "fit": lambda stream: stream.fit({"type": "kmeans", "k": 1}),
    "stoppable fit": lambda stream: stream.fit({"type": "kmeans", "k": 1}, threading.Event()),
    "export": lambda stream: stream.export(),
    "watch": lambda stream: next(stream.watch()),
    "bookmark": lambda stream: stream.bookmark("a"),
}


@pytest.mark.parametrize("columns", [["minutes", "km"], ["km", "minutes", "riders"]])
def test_every_call_to_a_stream_with_other_settings_is_a_conflict(client, name, columns):
    old = client.create(name, columns=["km", "minutes"], retain=True)
    old.coreset()
    client.delete(name)
    new = client.create(name, columns=columns, retain=True)
    new.add(np.ones((1, len(columns))), ids=["a"])
    for label, call in CALLS.items():
        with pytest.raises(Conflict, match="deleted and made again") as caught:
            call(old)
        assert caught.value.status == 409, label
    assert (new.info().version, new.info().count) == (1, 1)


def test_a_writer_keeps_its_items_and_stores_none_swapped(client, name):
    writer = client.create(name, columns=["km", "minutes"]).writer(seconds=600)
    writer.add({"km": 3, "minutes": 12}, weight=2, id="cab")
    client.delete(name)
    with pytest.raises(NotFound):
        writer.flush()
    new = client.create(name, columns=["minutes", "km"])
    with pytest.raises(Conflict, match=r"its columns is now \['minutes', 'km'\]"):
        writer.close()
    assert new.info().count == 0
    [item] = writer.unsent
    assert (item.values.tolist(), *item[1:]) == ([3, 12], 2, "cab", None, None)


def test_with_the_same_settings_adds_and_reads_go_on_and_blind_deletions_do_not(client, name):
    old = client.create(name, dim=2, retain=True)
    old.add([[1, 2]])
    client.delete(name)
    client.create(name, dim=2, retain=True).add([[3, 4], [5, 6]], ids=["a", "b"])
    assert old.add([[7, 8]]).count == 3
    assert old.delete_items(ids=["b"]).deleted == 1
    for call in (lambda: old.delete_items(indices=[0]), old.delete):
        with pytest.raises(Conflict):
            call()
    assert old.coreset().points.tolist() == [[3, 4], [7, 8]]


def test_a_repeated_delete_spares_the_stream_that_was_made_meanwhile(service, client, name):
    def remake():
        client.create(name, dim=1)
        raise httpx.ReadError("connection reset")

    with Client(service.url, transport=(gateway := Gateway())) as other:
        stream = other.create(name, dim=1)
        gateway.faults = [remake]
        stream.delete()
    assert client.stream(name).name == name


def test_a_watch_does_not_go_on_with_a_stream_that_was_made_while_it_was_away(service, client, name):
    with Client(service.url, transport=(gateway := Gateway())) as other:
        stream = other.create(name, dim=1)
        gateway.faults = [httpx.Response(200, text='data: {"version":3,"count":5}\n\n')]
        updates = stream.watch()
        assert next(updates).version == 3
        client.delete(name)
        client.create(name, dim=1)
        assert next(updates, None) is None
