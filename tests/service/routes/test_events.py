import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice

import pytest
from processes import Remote, Service, eventually, refusal


@contextmanager
def listening(stream, **options):
    """An iterator of the stream's events, each as a mapping of its fields."""
    with stream.http.stream("GET", f"{stream.path}/events", timeout=30, **options) as response:
        assert response.status_code == 200
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parsed(response.iter_lines())


def parsed(lines):
    event = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if name:
            event[name] = json.loads(value) if name == "data" else value
        elif event:
            yield event
            event = {}


def version(number, count):
    return {"id": str(number), "data": {"version": number, "count": count}}


@pytest.fixture(scope="module")
def replica(service, tmp_path_factory):
    """A second service on the same Redis, with room for two listeners."""
    options = ("--redis-url", service.redis_url, "--max-requests", "8")
    with Service(tmp_path_factory.mktemp("replica"), *options, until="/healthz") as running:
        yield running
    assert "Traceback" not in running.log, running.log


def test_a_listener_hears_where_the_stream_stands_and_then_of_its_own_batches_only(new_stream):
    stream, other = new_stream(dim=1), new_stream(dim=1)
    stream.add({"points": [[1], [2]]})
    with listening(stream) as events:
        assert next(events) == version(1, 2)
        other.add({"points": [[1]]})
        refusal(stream.post({"points": [[1, 2]]}), 422)
        stream.add({"points": [[3]]})
        assert next(events) == version(2, 3)


def test_every_version_has_one_event_in_order_while_two_services_write(replica, new_stream):
    stream = new_stream(dim=1)
    writers = [stream, Remote(replica.http, stream.name)] * 30
    with listening(stream) as events, ThreadPoolExecutor(6) as pool:
        next(events)
        receipts = list(pool.map(lambda writer, n: writer.add({"points": [[1]] * n}), writers, range(1, 61)))
        heard = list(islice(events, len(receipts)))
    assert heard == [version(*pair) for pair in sorted((each["version"], each["count"]) for each in receipts)]


@pytest.mark.parametrize(("last", "sent"), [(1, [2, 3, 4]), (4, [4]), (99, [4])])
def test_a_listener_that_comes_back_gets_what_it_missed(new_stream, last, sent):
    stream = new_stream(dim=1)
    for _ in range(4):
        stream.add({"points": [[1], [2]]})
    with listening(stream, headers={"Last-Event-ID": str(last)}) as events:
        stream.add({"points": [[1], [2]]})
        assert list(islice(events, len(sent) + 1)) == [version(number, 2 * number) for number in [*sent, 5]]


def test_a_listener_outlasts_a_restart_of_redis(service, new_stream):
    stream = new_stream(dim=1)
    with listening(stream) as events:
        next(events)
        service.redis_process().kill()
        eventually(lambda: stream.post({"points": [[1]]}, key="once").is_success)
        assert next(events) == version(1, 1)


def test_a_limit_ends_the_response(new_stream):
    with listening(new_stream(dim=1), params={"limit": 1}) as events:
        assert list(events) == [version(0, 0)]


def test_a_deleted_stream_says_so_even_if_another_takes_its_name(new_stream):
    stream = new_stream(dim=1)
    with listening(stream) as events:
        next(events)
        stream.http.delete(stream.path)
        stream.create(dim=1).add({"points": [[1]]})
        assert list(events) == [{"event": "deleted", "data": {}}]


def test_bad_requests_are_refused_before_any_event(service, new_stream):
    assert "PUT" in refusal(service.http.get("/v1/streams/never-made/events"), 404)
    path = f"{new_stream(dim=1).path}/events"
    assert "limit" in refusal(service.http.get(path, params={"limit": 0}), 422)
    assert "last-event-id" in refusal(service.http.get(path, headers={"Last-Event-ID": "x"}), 422)


def test_listeners_have_a_limit_and_one_that_hangs_up_frees_its_place(replica, new_stream):
    stream = Remote(replica.http, new_stream(dim=1).name)

    def attempt():
        return replica.http.get(f"{stream.path}/events", params={"limit": 1})

    with ExitStack() as stack:
        held = [stack.enter_context(listening(stream)) for _ in range(2)]
        assert [next(events) for events in held] == [version(0, 0)] * 2
        assert "2 clients are listening" in refusal(attempt(), 429)
        assert stream.get()["version"] == 0
    assert eventually(lambda: attempt().is_success, seconds=5)


def test_events_reach_another_replicas_clients_and_end_when_it_stops(replica, new_stream):
    stream = new_stream(dim=1)
    with listening(Remote(replica.http, stream.name)) as events:
        next(events)
        stream.add({"points": [[1], [2]]})
        assert next(events) == version(1, 2)
        replica.process.send_signal(signal.SIGTERM)
        # A response that is cut off at the end of the grace period raises here.
        assert list(events) == []
    assert replica.process.wait(60) == 0
