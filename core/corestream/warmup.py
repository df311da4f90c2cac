"""Compiles the kernels, or loads them from the cache, before a user waits for them."""

import numpy as np

from corestream.stream import Stream


def warm_up() -> None:
    """Runs small streams through ingest and the reads. The two after points cover every other kind."""
    rows = np.random.default_rng(0).normal(size=(18_000, 2))
    centers = rows[:2]
    lines = Stream(kind="line_sets", dim=2, set_size=1, size=8, k=2)
    holes = Stream(kind="incomplete_points", dim=2, size=8, k=2)
    points = Stream(dim=2, size=8, k=2)
    for stream, items in (
        (points, rows),
        (lines, rows.reshape(-1, 1, 2, 2)),
        (holes, np.where(rows > 1, np.nan, rows)),
    ):
        stream.add(items[:9000])
        stream.evaluate({"type": "kcenter", "centers": centers})
    points.coreset()
    points.summary()
    for model in ("kmeans", "gmm", "kcenter"):
        points.fit({"type": model, "k": 2, "n_init": 1})
