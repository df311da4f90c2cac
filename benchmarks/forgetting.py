"""Through HTTP: the time to delete one item as a stream grows, and to write and read a window of a day."""

import io
import time

import numpy as np
from common import Table
from serving import npy, served

DIM, BATCH, DELETIONS = 10, 500_000, 15
BUCKETS, ROWS_PER_BUCKET = 1440, 2000


def milliseconds(action):
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def post(service, stream, **arrays):
    np.savez(file := io.BytesIO(), **arrays)
    service.post(stream, file.getvalue(), "application/x-npz")


def deletions(service, rng):
    """The two streams take turns, so that a rewrite of Redis's file slows both alike."""
    streams = {rows: service.create(f"retained-{rows}", dim=DIM, retain=True) for rows in (10**6, 10**7)}
    for rows, stream in streams.items():
        for start in range(0, rows, BATCH):
            post(service, stream, points=rng.normal(size=(BATCH, DIM)), ids=start + np.arange(BATCH))
    doomed = {rows: iter(rng.choice(rows, 2 * DELETIONS, replace=False).tolist()) for rows in streams}

    def cost(rows, by):
        """Milliseconds until the reply, and of the service's processor time."""
        before, start = sum(service.process.cpu_times()[:2]), time.perf_counter()
        reply = service.http.post(f"{streams[rows]}/deletions", json={by: [next(doomed[rows])]})
        assert reply.json()["deleted"] == 1
        return 1000 * np.array([time.perf_counter() - start, sum(service.process.cpu_times()[:2]) - before])

    table = Table("deleting one item", "1M rows, ms", "10M rows, ms", "ratio", "ratio of processor time")
    for by in ("indices", "ids"):
        costs = np.array([[cost(rows, by) for rows in streams] for _ in range(DELETIONS)])
        (small, large), cpu = np.median(costs[:, :, 0], 0), costs[:, :, 1].mean(0)
        table.row(f"by {by}", small, large, large / small, cpu[1] / cpu[0])
    for stream in streams.values():
        service.http.delete(stream)


def day(service, rng):
    window = service.create("day", dim=DIM, window={"bucket_seconds": 60, "keep_buckets": BUCKETS + 10})
    plain, now = service.create("plain", dim=DIM), time.time()
    for hour in np.split(now - 60 * np.arange(BUCKETS)[::-1], 24):
        points = rng.normal(size=(len(hour) * ROWS_PER_BUCKET, DIM))
        post(service, window, points=points, time=np.repeat(hour, ROWS_PER_BUCKET))
        post(service, plain, points=points)
    small, query = (
        npy(rng.normal(size=(10, DIM))),
        {"type": "kmeans", "centers": rng.normal(size=(10, DIM)).tolist()},
    )

    def timed(stream, route):
        """The first time, and the median of later ones that each follow a write."""
        times = []
        for _ in range(6):
            service.post(stream, small)
            method, body = ("GET", None) if "coreset" in route else ("POST", query)
            ask = lambda: service.http.request(method, stream + route, json=body).raise_for_status()  # noqa: B023, E731
            times.append(milliseconds(ask))
        return times[0], np.median(times[1:])

    table = Table("request", "first, ms", "after a write, ms", "without a window, ms")
    writes = [
        np.median([milliseconds(lambda s=s: service.post(s, small)) for _ in range(200)])
        for s in (window, plain)
    ]
    table.row("a batch of 10 rows", "", *writes)
    for route in ("/evaluate?since=-1h", "/evaluate", "/coreset", "/trend"):
        table.row(
            route, *timed(window, route), timed(plain, route)[1] if route in ("/evaluate", "/coreset") else ""
        )


def main():
    with served() as service:
        deletions(service, np.random.default_rng(0))
        day(service, np.random.default_rng(0))


if __name__ == "__main__":
    main()
