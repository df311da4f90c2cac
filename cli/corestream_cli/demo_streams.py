"""The generated streams of `corestream demo`."""

import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from corestream.arrays import Floats
from corestream_client import Client, CorestreamError, RemoteStream

_BEAT_SECONDS = 0.5

# Of very different sizes: a uniform sample of the coreset's size would mostly miss the last.
_SHARES = np.array([0.55, 0.3, 0.12, 0.0295, 0.0005])
_MEANS = np.array([[0, 0], [7, 3], [-5, 6], [4, -7], [-11, -8]])
_FACTORS = np.array(
    [
        [[1.6, 0], [0.6, 1]],
        [[0.6, 0], [-1.1, 0.9]],
        [[1.2, 0], [0.9, 0.3]],
        [[0.7, 0], [0, 0.7]],
        [[0.3, 0], [0, 0.3]],
    ]
)
_TARGETS = np.array([[-6, -2], [1, 5], [6, -3]])

_PUMPS = 8
_FAULTY_PUMPS = (2, 5)
_FAULT_DEGREES = 25
_SPIKES = 0.0005
_MODES = np.array([[40, 1.5, 30], [300, 4, 48], [420, 6.5, 64]])
_MODE_DEVIATIONS = np.array([22, 0.3, 3.5])
# The pumps' stream starts with this much of a past, of which the last stretch has the fault.
_PAST_SECONDS = 3 * 3600
_FAULT_SECONDS = 40 * 60
_READINGS_PER_SECOND = 10
_PUMPS_VIEW = "y=2&color=tag:pump&fit=kmeans&k=3&standardize=1&current_since=-3600s&drift_by=pump"


def _points(rng: np.random.Generator, count: int) -> Floats:
    labels = rng.choice(len(_SHARES), count, p=_SHARES)
    return np.asarray(_MEANS[labels] + np.einsum("nij,nj->ni", _FACTORS[labels], rng.normal(size=(count, 2))))


def _lines(rng: np.random.Generator, count: int) -> Floats:
    """Bearings: each line runs from an observer, and narrowly misses one of the targets."""
    observers = rng.uniform(-10, 10, (count, 2))
    seen = rng.choice(_TARGETS, count) + rng.normal(0, 0.15, (count, 2))
    return np.stack([observers, seen - observers], axis=1)[:, None]


def _machines(rng: np.random.Generator, count: int, is_faulty: bool = True) -> tuple[Floats, dict[str, Any]]:
    """Readings of pumps that idle, work or strain, and their tags. Two have begun to run hot."""
    pumps = rng.integers(_PUMPS, size=count)
    is_north = pumps % 2 == 0
    modes = np.where(
        rng.random(count) < 0.3, 0, np.where(rng.random(count) < np.where(is_north, 0.9, 0.5), 1, 2)
    )
    rows = _MODES[modes] + _MODE_DEVIATIONS * rng.normal(size=(count, 3))
    rows[:, 2] += _FAULT_DEGREES * is_faulty * np.isin(pumps, _FAULTY_PUMPS)
    spikes = rng.random(count) < _SPIKES
    rows[spikes, 1] += rng.uniform(2, 5, spikes.sum())
    names = np.char.add("pump-", (pumps + 1).astype(str))
    return rows.round(2), {"pump": names, "site": np.where(is_north, "north", "south")}


class _Feed(NamedTuple):
    settings: dict[str, Any]
    batch: Callable[[np.random.Generator, int], Floats]
    per_beat: int


FEEDS = {
    "points": _Feed({"size": 500, "k": 5}, _points, 5000),
    "lines": _Feed({"kind": "line_sets", "set_size": 1, "size": 150, "k": 3}, _lines, 500),
}


def _start_pumps(client: Client, rng: np.random.Generator) -> RemoteStream:
    """The stream, with its past."""
    stream = client.create(
        "pumps",
        columns=["flow", "pressure", "temperature"],
        tags=["pump", "site"],
        k=3,
        window={"bucket_seconds": 60, "keep_buckets": 1440},
    )
    now = time.time()
    for since, until in ((_PAST_SECONDS, _FAULT_SECONDS), (_FAULT_SECONDS, 0)):
        count = _READINGS_PER_SECOND * (since - until)
        rows, tags = _machines(rng, count, is_faulty=not until)
        stream.add(rows, tags=tags, time=np.linspace(now - since, now - until, count))
    return stream


def _watch_pumps(stream: RemoteStream) -> None:
    """Saves a monitor, and a model of the time before the fault."""
    normal = time.time() - 1.5 * _FAULT_SECONDS
    with suppress(CorestreamError):
        stream.save_monitor("overheating", reference={"until": normal}, current={"since": "-1h"}, by="pump")
        model = stream.fit({"type": "gmm", "n_init": 2}, until=normal).model
        stream.save_model("normal", model, until=normal)


def feed(url: str, token: str | None, browse: bool, stop: threading.Event) -> None:
    """Adds a batch to each stream on every beat, until `stop` is set."""
    rng = np.random.default_rng(0)
    with Client(url, token) as client:
        client.wait_until_ready()
        streams = {
            name: client.create(name, columns=["x", "y"], **each.settings) for name, each in FEEDS.items()
        }
        pumps = _start_pumps(client, rng)
        links = {name: f"{url}/#/{name}" for name in streams} | {"pumps": f"{url}/#/pumps?{_PUMPS_VIEW}"}
        lines = [f"{name:7} {link}" for name, link in links.items()] + [f"token   {token}"] * bool(token)
        print(
            "\nThe streams are live:\n",
            *(f"    {line}" for line in lines),
            "\nCtrl-C stops.",
            sep="\n",
            flush=True,
        )
        if browse:
            webbrowser.open(links["pumps"])
        threading.Thread(target=_watch_pumps, args=(pumps,), daemon=True).start()
        while not stop.wait(_BEAT_SECONDS):
            with suppress(CorestreamError):
                rows, tags = _machines(rng, round(_BEAT_SECONDS * _READINGS_PER_SECOND))
                pumps.add(rows, tags=tags)
            for name, stream in streams.items():
                with suppress(CorestreamError):  # The user may delete a stream, or be stopping the service.
                    stream.add(FEEDS[name].batch(rng, FEEDS[name].per_beat))
