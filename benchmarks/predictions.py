"""A saved mixture over HTTP: one row beside /healthz, and many rows beside scikit-learn in process."""

import argparse
import itertools
import time

import numpy as np
from common import Table, best_seconds
from inputs import clusters
from serving import served
from wire import DIM, FORMATS, measured, request

from corestream import to_sklearn
from corestream_client import Client

CLIENTS = 32
ROWS = 100_000


def one_row(service, path, rows, seconds):
    """The requests take turns, so that a change in the machine's load meets them all."""
    requests = {"/healthz": request("GET /healthz")}
    for name, (media_type, encode) in FORMATS.items():
        requests[f"one row, {name}"] = request(
            f"POST {path}", [f"Content-Type: {media_type}"], encode(rows[:1])
        )
    table = Table("request", "clients", "per second", "share of /healthz", "median, ms")
    for clients in (CLIENTS, 1):
        taken = {name: [] for name in requests}
        for name in list(requests) * 4:
            taken[name] += measured(service, [itertools.repeat(requests[name])] * clients, seconds / 4)
        counts = {name: sum(map(len, each)) for name, each in taken.items()}
        for name, count in counts.items():
            median = np.median(np.concatenate(taken[name]))
            table.row(name, clients, count / seconds, count / counts["/healthz"], median)


def many_rows(service, stream, path, rows):
    estimator = to_sklearn(stream.model("baseline"))
    assert np.allclose(stream.predict("baseline", rows).scores, estimator.score_samples(rows))
    media_type, encode = FORMATS["npy"]
    body = encode(rows)

    def post():
        pieces = (body[start : start + 2**20] for start in range(0, len(body), 2**20))
        headers = {"Content-Type": media_type, "Content-Length": str(len(body))}
        service.http.post(path, content=pieces, headers=headers).raise_for_status()

    ways = {
        "scikit-learn's score_samples, in process": lambda: estimator.score_samples(rows),
        "the client's predict": lambda: stream.predict("baseline", rows),
        "npy in and JSON out, not parsed": post,
    }
    table = Table(f"{len(rows):,} rows", "ms", "times as fast as scikit-learn")
    peer = None
    for name, action in ways.items():
        time.sleep(0.2)  # scikit-learn's BLAS threads spin for a while.
        seconds = best_seconds(action, 7)
        peer = peer or seconds
        table.row(name, 1000 * seconds, peer / seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each line of the first table")
    parser.add_argument("-k", type=int, default=10, help="components, with full covariances")
    options = parser.parse_args()
    rows = clusters(np.random.default_rng(0), ROWS)
    with served() as service, Client(str(service.http.base_url)) as client:
        stream = client.create("scored", dim=DIM)
        stream.add(rows[:20_000])
        stream.fit({"type": "gmm", "k": options.k, "n_init": 1}, save="baseline")
        path = "/v1/streams/scored/models/baseline/predict"
        stream.predict("baseline", rows[:1])
        one_row(service, path, rows, options.seconds)
        many_rows(service, stream, path, rows)


if __name__ == "__main__":
    main()
