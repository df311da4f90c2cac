"""The table of docs/limits.md against a real service: past each limit, a refusal that takes little memory."""

import gzip
import io
import re
import socket
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pyarrow as pa
import pytest
from processes import eventually, npy, refusal
from traffic import Traffic

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux can reset a process's peak of memory")

MEGABYTE = 2**20
JSON, NPY = "application/json", "application/x-npy"
PARQUET = "application/vnd.apache.parquet"
SETS = {"kind": "point_sets", "dim": 2}


@contextmanager
def capped(service, more_bytes):
    """Fails if the service's resident memory ever rises by more than this."""

    def peak():
        return 1024 * int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])

    eventually(lambda: service.http.get("/readyz").is_success, 180)  # Warming up takes memory of its own.
    folder = Path(f"/proc/{service.process.pid}")
    (folder / "clear_refs").write_text("5")
    before = peak()
    yield
    assert peak() - before < more_bytes


def many(value, count):
    return msgspec.Raw("[" + ",".join([value] * count) + "]")


def arrow_of_zeros(rows):
    file, table = io.BytesIO(), pa.table({"x": np.zeros(2**20)})
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(rows >> 20):
            writer.write_table(table)
    return file.getvalue()


def parquet_with(footer):
    return b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def empty_column_chunks(groups):
    """Row groups with 40,000 chunks of three bytes each."""
    group = b"\x19\xfc\xc0\xb8\x02" + b"\x26\0\0" * 40_000 + b"\x16\0\x16\0\0"
    return parquet_with(b"\x49\xfc" + bytes([groups]) + group * groups + b"\0")


def case(name, route, body, status, cause, media_type=JSON, settings=None, **headers):
    """`body` makes bytes or a document. The route "" is that of the settings."""
    return pytest.param(route, body, {"Content-Type": media_type} | headers, settings, status, cause, id=name)


def setting(name, cause, **settings):
    return case(name, "", lambda: {"dim": 1} | settings, 422, cause)


def fit(name, cause, **request):
    return case(name, "/fit", lambda: {"type": "kmeans", "k": 1} | request, 422, cause)


def batch(name, cause, **fields):
    return case(name, "/batches", lambda: {"points": [[1]]} | fields, 422, cause)


CASES = [
    setting("dim", "4096", dim=4097),
    setting("size", "100000", size=100_001),
    setting("coreset numbers", "10416", dim=1536, size=10_417),
    setting("k", "10000", k=10_001),
    setting("set_size", "1024", **SETS, set_size=1025),
    setting("levels", "100000", kind="incomplete_points", levels={"0": list(range(100_001))}),
    setting("buckets", "100000", window={"bucket_seconds": 1, "keep_buckets": 100_001}),
    setting("years", "100 years", window={"bucket_seconds": 10**8, "keep_buckets": 32}),
    setting("column name", "256", columns=["a" * 257]),
    case("stream name", "a" * 97, lambda: {"dim": 1}, 422, "128"),
    case("settings values", "", lambda: {"columns": many("1", 300_000)}, 413, "208192"),
    case(
        "nesting", "/evaluate", lambda: b'{"a":' + b"[" * 300 + b"]" * 300 + b"}", 422, "nest|recursion limit"
    ),
    case("lists", "/evaluate", lambda: {"centers": many("[]", 500_001)}, 413, "500000"),
    case("values", "/evaluate", lambda: {"centers": many("1", 17_000_002)}, 413, "17000000"),
    case("key", "/batches", lambda: {"points": [[1]]}, 422, "256", **{"Idempotency-Key": "k" * 257}),
    case("items", "/batches", lambda: npy(np.zeros((10_000_001, 1), np.int8)), 413, "10000000", NPY),
    case(
        "numbers",
        "/batches",
        lambda: npy(np.zeros((21_846, 1536), np.int8)),
        413,
        "33554432",
        NPY,
        {"dim": 1536},
    ),
    case(
        "padding",
        "/batches",
        lambda: {"point_sets": many("[[1,2]]", 40_000)},
        413,
        "16384",
        JSON,
        SETS | {"set_size": 1024},
    ),
    case(
        "unpacked",
        "/batches",
        lambda: arrow_of_zeros(2**26),
        413,
        "unpacked|10000000",
        "application/vnd.apache.arrow.stream",
    ),
    case("footer", "/batches", lambda: parquet_with(bytes(2**22 + 1)), 413, "4 MB", PARQUET),
    # One row group, which claims 999,999 columns.
    case("footer's chunks", "/batches", lambda: empty_column_chunks(34), 413, "column chunks", PARQUET),
    case("footer's list", "/batches", lambda: parquet_with(b"I\x1c\x19\xfc\xbf\x84="), 422, "limit", PARQUET),
    batch("coordinate", "1e\\+100", points=[[1e101]]),
    batch("weight", "1e\\+50", weights=[1e51]),
    batch("id", "256", ids=["a" * 257]),
    case(
        "future",
        "/batches",
        lambda: {"points": [[1]], "time": time.time() + 400},
        422,
        "future",
        JSON,
        {"dim": 1, "window": {}},
    ),
    case("columns", "/batches", lambda: b"1," * 20_000 + b"1\n", 413, "20000", "text/csv"),
    case("row", "/batches", lambda: b"1\n" + b"1" * (17 * MEGABYTE), 413, "16 MB", "text/csv"),
    case("centres", "/evaluate", lambda: {"type": "kmeans", "centers": many("[1]", 20_001)}, 422, "20000"),
    fit("fitted k", "10000", k=10_001),
    fit("components", "1000", type="gmm", k=1001),
    fit("choices of k", "50", type="gmm", k=list(range(1, 52))),
    fit("starts", "100", n_init=101),
    fit("landmarks", "4096", type="kernel_kmeans", n_landmarks=4097),
    case(
        "deletions",
        "/deletions",
        lambda: {"ids": many("1", 100_001)},
        413,
        "100000",
        JSON,
        {"dim": 1, "retain": True},
    ),
    case("sources", "/merge", lambda: {"streams": ["a"] * 257}, 422, "256"),
]


@pytest.mark.parametrize(("route", "body", "headers", "settings", "status", "cause"), CASES)
def test_input_past_a_limit_is_refused_by_name_in_little_memory(
    service, new_stream, route, body, headers, settings, status, cause
):
    stream, content = new_stream(**settings or {"dim": 1}), body()
    content = content if isinstance(content, bytes) else msgspec.json.encode(content)
    method = "POST" if route.startswith("/") else "PUT"
    with capped(service, 4 * len(content) + 48 * MEGABYTE):
        response = service.http.request(method, stream.path + route, content=content, headers=headers)
    assert re.search(cause, refusal(response, status).replace(",", ""))
    assert stream.get()["version"] == 0


def test_a_gzip_bomb_is_unpacked_no_further_than_the_limit(own, stream):
    bomb = gzip.compress(bytes(MEGABYTE)) * 500
    stream.post(gzip.compress(b"{}"))
    with capped(own, 32 * MEGABYTE):
        assert "once unpacked" in refusal(stream.post(bomb), 413)


def test_a_crowd_of_large_bodies_gets_429_in_bounded_memory_while_writers_go_on(own, stream):
    head = f"POST {stream.path}/batches HTTP/1.1\r\nHost: localhost\r\nContent-Type: {NPY}\r\n"
    head += f"Content-Length: {MEGABYTE}\r\n\r\n"
    with Traffic(stream, sizes=(1, 50)) as traffic, capped(own, 64 * MEGABYTE), ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", own.port), 30)) for _ in range(200)
        ]
        for client in clients:
            client.sendall(head.encode() + bytes(MEGABYTE - 1))
        traffic.goes_on()
        for client in clients:
            client.sendall(b"\0")
        statuses = [client.recv(4096).split()[1] for client in clients]
    assert set(statuses) == {b"422", b"429"}
    assert statuses.count(b"429") > 100
