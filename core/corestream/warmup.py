"""Compiles the kernels, or loads them from the cache, before a user waits for them."""

import numpy as np

from corestream.stream import Stream


def warm_up() -> None:
    """Runs a small stream of points through ingest and every read."""
    rows = np.random.default_rng(0).normal(size=(25_000, 2))
    stream = Stream(dim=2, size=8, k=2)
    stream.add(rows)
    stream.coreset()
    stream.summary()
    for model in ("kmeans", "gmm", "kcenter"):
        stream.fit({"type": model, "k": 2, "n_init": 1})
    centers = rows[:2]
    stream.evaluate({"type": "kmeans", "centers": centers})
    stream.evaluate({"type": "kcenter", "centers": centers})
    stream.evaluate({"type": "gmm", "weights": [0.5, 0.5], "means": centers, "covariances": [np.eye(2)] * 2})
