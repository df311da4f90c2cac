"""Heavy, abandoned and stalled requests beside those of other clients, on a service with little memory."""

import io
import json
import math
import select
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import psutil
import pytest
from processes import Remote, Service, eventually, refusal
from prometheus_client.parser import text_string_to_metric_families

from corestream import Settings
from corestream.methods.scheme import scheme_for

MEGABYTE = 2**20
RNG = np.random.default_rng(0)
# Too few columns for matrix products, so every distance is measured.
LONG_QUERY = {"type": "kmeans", "centers": RNG.integers(9, size=(20_000, 7)).tolist()}
LONG_FIT = {"type": "gmm", "k": 30, "n_init": 100, "covariance_type": "diag"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("neighbours"), "--memory-mb", "700") as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture(autouse=True)
def _nothing_stays_reserved(service):
    yield
    eventually(lambda: gauge(service, "reserved_bytes") == gauge(service, "running") == 0)


@pytest.fixture(scope="module")
def long_stream(service):
    stream = filled(service, 30_000, dim=32, window={"bucket_seconds": 3600, "keep_buckets": 10})
    stream.add(RNG.normal(size=(30_000, 32)))
    return stream


@pytest.fixture(scope="module")
def narrow_stream(service):
    """For LONG_QUERY. It holds every row as sent."""
    return filled(service, 150_000, dim=7, size=5000, window={"bucket_seconds": 3600, "keep_buckets": 10})


def filled(service, count, **settings):
    stream = Remote(service.http, uuid.uuid4().hex).create(**settings)
    stream.add(RNG.normal(size=(count, settings["dim"])))
    return stream


def gauge(service, name, **labels):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(
        s.value for s in samples if s.name == f"corestream_{name}" and labels.items() <= s.labels.items()
    )


@contextmanager
def sent(service, line, document=None, length=None):
    """The socket of a request whose reply nobody reads. With `length`, its body never comes."""
    body = b"" if document is None else json.dumps(document).encode()
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {length or len(body)}"
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(60)
        client.connect(("127.0.0.1", service.port))
        client.sendall(f"{line} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        yield client


def status_of(client):
    return int(client.recv(12, socket.MSG_WAITALL)[9:])


def bytes_until_closed(client, most=math.inf):
    count = 0
    with suppress(ConnectionResetError):
        while count < most and (piece := client.recv(MEGABYTE)):
            count += len(piece)
    return count


def do_light_work(service):
    """One request of each kind, on a new stream."""
    stream = filled(service, 3000, dim=2, size=100)
    assert stream.add({"points": [[1, 2]]})["count"] == stream.get("/summary")["count"] == 3001
    assert stream.get("/coreset")["count"] == 3001
    model = stream.ask("/fit", {"type": "kmeans", "k": 2})["model"]
    assert stream.ask("/evaluate", model)["count"] == 3001
    assert stream.http.get(f"{stream.path}/export").status_code == 200


@pytest.mark.parametrize(
    ("route", "document"),
    [("evaluate", LONG_QUERY), ("trend", LONG_QUERY), ("fit", LONG_FIT)],
    ids=["evaluate", "trend", "fit"],
)
def test_a_computation_stops_when_its_client_hangs_up(service, long_stream, narrow_stream, route, document):
    stream = long_stream if route == "fit" else narrow_stream
    process = psutil.Process(service.process.pid)

    def cpu_seconds():
        return sum(process.cpu_times()[:2])

    with sent(service, f"POST {stream.path}/{route}", document):
        eventually(lambda: gauge(service, "running", queue="heavy reads"))
        begun = cpu_seconds()
        eventually(lambda: cpu_seconds() > begun + 0.4)
    while gauge(service, "running"):
        assert cpu_seconds() < begun + 2
        time.sleep(0.1)


def test_heavy_reads_queue_apart_and_get_a_429_when_their_queue_is_full(service, long_stream, narrow_stream):
    with ExitStack() as stack:
        clients = []
        while not (answered := select.select(clients, [], [], 0.02)[0]):
            fit = LONG_FIT | {"seed": len(clients)}
            clients.append(stack.enter_context(sent(service, f"POST {long_stream.path}/fit", fit)))
        assert status_of(answered[0]) == 429
        assert "heavy reads" in refusal(
            service.http.post(f"{narrow_stream.path}/evaluate", json=LONG_QUERY), 429
        )
        do_light_work(service)
        assert gauge(service, "waiting", queue="heavy reads") >= 15


@pytest.mark.parametrize("route", ["coreset", "summary", "export"])
def test_a_read_leaves_its_queue_when_its_client_hangs_up(service, long_stream, route):
    with sent(service, f"POST {long_stream.path}/batches", length=256 * MEGABYTE):
        eventually(lambda: gauge(service, "reserved_bytes") == 256 * MEGABYTE)
        with sent(service, f"GET {long_stream.path}/{route}"):
            eventually(lambda: gauge(service, "waiting"))
        eventually(lambda: not gauge(service, "waiting"))
        assert gauge(service, "reserved_bytes") == 256 * MEGABYTE


def test_a_stalled_upload_gives_its_memory_up_to_a_write_that_fills_a_leaf(service):
    leaf = scheme_for(Settings(dim=512)).schedule.leaf
    stream = filled(service, leaf - 1, dim=512)
    with sent(service, f"POST {stream.path}/batches", length=240 * MEGABYTE) as stalled:
        eventually(lambda: gauge(service, "reserved_bytes") == 240 * MEGABYTE)
        with ThreadPoolExecutor(1) as pool:
            filling = pool.submit(stream.add, np.ones((1, 512)))
            eventually(lambda: gauge(service, "waiting", queue="medium writes"))
            assert filled(service, 1000, dim=2).get("/coreset")["count"] == 1000
            assert filling.result()["count"] == leaf
        assert status_of(stalled) == 408


@pytest.mark.parametrize("route", ["coreset?format=npz&size={size}", "export"])
def test_stalled_downloads_are_cut_off_when_another_needs_their_memory(service, route):
    stream = filled(service, 6000, dim=512, size=10_000)
    with ExitStack() as stack:
        stalled = []
        while not gauge(service, "waiting"):
            assert len(stalled) < 17
            line = f"GET {stream.path}/{route.format(size=6000 + len(stalled))}"
            stalled.append(stack.enter_context(sent(service, line)))
            eventually(lambda: select.select(stalled[-1:], [], [], 0.05)[0] or gauge(service, "waiting"))
        assert gauge(service, "reserved_bytes") > 16 * MEGABYTE * (len(stalled) - 2)
        whole = service.http.get(f"{stream.path}/{route.format(size=10_000)}")
        assert whole.status_code == 200
        # Each is checked on a timer of its own, so the first to be cut off need not be the oldest.
        rows = 6000 * 512 * 8
        assert any(bytes_until_closed(client, rows) < rows for client in stalled)
        assert len(whole.content) > rows


def test_a_small_body_that_would_unpack_past_the_budget_is_refused(service):
    stream, file = filled(service, 1, dim=100), io.BytesIO()
    np.savez_compressed(file, points=np.zeros((300_000, 100), np.int8))
    assert "--memory-mb" in refusal(stream.post(file.getvalue(), "application/x-npz"), 413)
    assert stream.get()["count"] == 1
