"""Makes released-0.1.0.tar.xz: what release 0.1.0 (commit dd0d00b) stores for every kind of stream.

It was run once, with that release installed and Redis 7.0.15 on the path, and the archive never changes:

    python tests/upgrade/make_released_files.py tests/upgrade/released-0.1.0.tar.xz

The tests import `rows` from here, to know what was sent. Values are small integers, so that they compress.
"""

import json
import pickle
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from corestream import Stream
from corestream_client import Client

YEAR = 365 * 86400
YEAR_2021 = 51 * YEAR
# The service has no clock to set, so its windows are long enough to hold these items for a century.
CENTURY = {"bucket_seconds": YEAR, "keep_buckets": 100}
SMALL = {"size": 20, "k": 2}
LEAF = 8192
BUFFERED = 30

SETTINGS = {
    "points": {"columns": ["x", "y"], **SMALL},
    "line_sets": {"kind": "line_sets", "dim": 2, "set_size": 2, **SMALL},
    "point_sets": {"kind": "point_sets", "dim": 2, "set_size": 2, **SMALL},
    "colored": {"kind": "point_sets", "dim": 2, "set_size": 2, "colored": True, **SMALL},
    "incomplete": {"kind": "incomplete_points", "dim": 2, **SMALL},
    "retain": {"columns": ["x", "y"], "retain": True, **SMALL},
    "window": {"columns": ["x", "y"], "window": CENTURY, **SMALL},
    "window_retain": {"dim": 2, "window": CENTURY, "retain": True, **SMALL},
    "sparse_window": {"dim": 64, "window": CENTURY, **SMALL},
    "merged": {"columns": ["x", "y"], **SMALL},
    "merged_retain": {"columns": ["x", "y"], "retain": True, **SMALL},
}
FITS = {
    "gmm": {"type": "gmm", "k": 2},
    "gmm_diag": {"type": "gmm", "k": [1, 2], "covariance_type": "diag"},
    "kmeans": {"type": "kmeans", "k": 2},
    "kcenter": {"type": "kcenter", "k": 2},
    "kernel_kmeans": {"type": "kernel_kmeans", "k": 2, "n_landmarks": 8},
    "hyperplanes": {"type": "hyperplanes", "k": 1},
}
KEYED_BATCH = {
    "json": {"points": [[1, 2], [3, 4]]},
    "headers": {"Idempotency-Key": "day-1", "Bookmark": "trips - row-2"},
}
# Idempotency keys last a day. Those in the archive must outlive it, so this one constant is changed.
SERVE = (
    "import corestream_service.store.writer as writer, corestream_service.cli as cli;"
    f"writer.KEY_SECONDS = {100 * YEAR}; cli.main()"
)


def rows(settings, indices):
    """The items that a stream with these settings was sent at these indices."""
    kind, dim = settings.get("kind", "points"), settings.get("dim", 2)
    shape = {"line_sets": (2, 2, dim), "point_sets": (2, dim)}.get(kind, (dim,))
    indices = np.asarray(indices)[:, None]
    columns = np.arange(np.prod(shape))
    values = 1.0 + (indices * (7 + 2 * columns) % (61 + 6 * (columns % 2))) + 100 * (indices % 2)
    if kind == "incomplete_points":
        values[indices[:, 0] % 5 == 0, 1] = np.nan
    return values.reshape(-1, *shape)


def query(settings):
    centers = [[30] * settings.get("dim", 2), [130] * settings.get("dim", 2)]
    return {"type": "kmeans", "centers": centers} | ({"colors": [0, 1]} if settings.get("colored") else {})


def fill(create):
    """The streams, each with a reduced node and buffered items. `create` makes one, local or remote."""
    streams = {name: create(name, **settings) for name, settings in SETTINGS.items()}
    for name, stream in streams.items():
        settings = SETTINGS[name]
        if name.startswith("merged"):
            stream.merge(streams["retain" if settings.get("retain") else "points"].export())
            stream.add(rows(settings, range(5)))
        elif name == "sparse_window":  # Two of its nodes have one row each, and a 64 × 64 covariance.
            times = np.full(LEAF, YEAR_2021 + 2.0 * YEAR)
            times[:2] = YEAR_2021, YEAR_2021 + YEAR
            stream.add(rows(settings, np.arange(LEAF) % 4), time=times)
        else:
            stream.add(rows(settings, range(LEAF)), time=YEAR_2021)
            late = np.arange(LEAF, LEAF + BUFFERED)
            ids = [f"row-{index}" if index % 2 else index for index in late.tolist()]
            stream.add(rows(settings, late), weights=late % 3, ids=ids, time=YEAR_2021 + late % 2 * YEAR)
        if settings.get("retain"):
            stream.delete_items(indices=[4 if name.startswith("merged") else 3])
    return streams


def answers(stream, settings):
    return {
        "summary": stream.summary().model_dump(mode="json"),
        "cost": stream.evaluate(query(settings)).cost,
        "radius": stream.evaluate(query(settings) | {"type": "kcenter"}).cost,
    }


def write_library_files(folder):
    streams = fill(lambda _, **settings: Stream(**settings))
    for name, stream in streams.items():
        (folder / f"{name}.export").write_bytes(stream.export())
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stream))
    expected = {name: answers(stream, SETTINGS[name]) for name, stream in streams.items()}

    # A stream with its own clock, whose oldest bucket has been compacted.
    minutes = Stream(clock=partial(float, YEAR_2021), dim=2, window={"keep_buckets": 10}, **SMALL)
    for start in range(0, 4 * LEAF, LEAF):
        minutes.add(rows({}, range(start, start + LEAF)), time=YEAR_2021 - 300)
    minutes._clock = partial(float, YEAR_2021 + 60)
    minutes.add(rows({}, [4 * LEAF]))
    (folder / "minutes.pickle").write_bytes(pickle.dumps(minutes))
    expected["minutes"] = answers(minutes, {})

    points, sample = streams["points"], rows({}, range(10))
    for name, request in FITS.items():
        fitted = points.fit(request)
        (folder / f"{name}.fitted.pickle").write_bytes(pickle.dumps(fitted))
        (folder / f"{name}.model.pickle").write_bytes(pickle.dumps(fitted.model))
        (folder / f"{name}.fitted.json").write_text(fitted.model_dump_json())
        (folder / f"{name}.model.json").write_text(fitted.model.model_dump_json())
        labels, scores = fitted.model.predict(sample).tolist(), fitted.model.score_samples(sample).tolist()
        expected[f"{name}.fitted"] = {"cost": fitted.cost, "labels": labels, "scores": scores}

    objects = {
        name: (stream.settings, stream.coreset(), stream.summary()) for name, stream in streams.items()
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    settings = {name: stream.settings.model_dump(mode="json") for name, stream in streams.items()}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "library.json").write_text(json.dumps(expected))


def write_data_directory(folder, port):
    options = ["serve", "--port", str(port), "--data-dir", str(folder / "data")]
    with subprocess.Popen([sys.executable, "-c", SERVE, *options]) as service:
        try:
            with Client(url := f"http://127.0.0.1:{port}") as client:
                client.wait_until_ready()
                streams = fill(client.create)
                client.create("keyed", dim=2)
                receipt = httpx.post(f"{url}/v1/streams/keyed/batches", **KEYED_BATCH, trust_env=False).json()
                expected = {name: answers(stream, SETTINGS[name]) for name, stream in streams.items()}
                (folder / "service.json").write_text(json.dumps(expected | {"keyed": receipt}))
        finally:
            service.terminate()
    (folder / "data/redis/redis.log").unlink()


def anonymous(entry):
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(sys.argv[1], "w:xz") as archive:
        write_library_files(Path(temporary))
        write_data_directory(Path(temporary), port=8761)
        archive.add(temporary, ".", filter=anonymous)
