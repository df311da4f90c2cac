"""The generated streams of `corestream demo`."""

import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from corestream.arrays import Floats
from corestream_client import Client, CorestreamError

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
_ORBIT_SECONDS = 600


def _points(rng: np.random.Generator, count: int) -> Floats:
    labels = rng.choice(len(_SHARES), count, p=_SHARES)
    return np.asarray(_MEANS[labels] + np.einsum("nij,nj->ni", _FACTORS[labels], rng.normal(size=(count, 2))))


def _lines(rng: np.random.Generator, count: int) -> Floats:
    """Bearings: each line runs from an observer, and narrowly misses one of the targets."""
    observers = rng.uniform(-10, 10, (count, 2))
    seen = rng.choice(_TARGETS, count) + rng.normal(0, 0.15, (count, 2))
    return np.stack([observers, seen - observers], axis=1)[:, None]


def _drifting(rng: np.random.Generator, count: int) -> Floats:
    """One cluster stays, and another circles it."""
    angle = 2 * np.pi * time.time() / _ORBIT_SECONDS
    return np.asarray(
        rng.normal(size=(count, 2)) + rng.choice([[0, 0], [8 * np.cos(angle), 8 * np.sin(angle)]], count)
    )


class _Feed(NamedTuple):
    settings: dict[str, Any]
    batch: Callable[[np.random.Generator, int], Floats]
    per_beat: int


FEEDS = {
    "points": _Feed({"size": 500, "k": 5}, _points, 5000),
    "lines": _Feed({"kind": "line_sets", "set_size": 1, "size": 150, "k": 3}, _lines, 500),
    "drift": _Feed(
        {"size": 500, "k": 2, "window": {"bucket_seconds": 10, "keep_buckets": 60}}, _drifting, 1000
    ),
}


def feed(url: str, token: str | None, browse: bool, stop: threading.Event) -> None:
    """Adds a batch to each stream on every beat, until `stop` is set."""
    rng = np.random.default_rng(0)
    with Client(url, token) as client:
        client.wait_until_ready()
        streams = {
            name: client.create(name, columns=["x", "y"], **each.settings) for name, each in FEEDS.items()
        }
        lines = [f"{name:7} {url}/#/{name}" for name in streams] + [f"token   {token}"] * bool(token)
        print(
            "\nThe streams are live:\n",
            *(f"    {line}" for line in lines),
            "\nCtrl-C stops.",
            sep="\n",
            flush=True,
        )
        if browse:
            webbrowser.open(f"{url}/#/points")
        while not stop.wait(_BEAT_SECONDS):
            for name, stream in streams.items():
                with suppress(CorestreamError):  # The user may delete a stream, or be stopping the service.
                    stream.add(FEEDS[name].batch(rng, FEEDS[name].per_beat))
