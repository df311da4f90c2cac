"""Compiles the kernels, or loads them from the cache, before a user waits for them."""

from typing import Any

import numpy as np

from corestream.arrays import Floats
from corestream.kinds import holds_points
from corestream.methods.scheme import scheme_for
from corestream.settings import parse_settings
from corestream.stream import Stream


def warm_up() -> None:
    """Runs small streams through ingest and the reads. Together they call the kernels of every kind."""
    rows = np.random.default_rng(0).normal(size=(36_000, 3))
    planar = rows[:, :2].copy()
    for items, settings in (
        (rows, {}),
        (planar.round(1), {}),  # Distances in the plane have kernels of their own, and so do repeated rows.
        (planar.reshape(-1, 2, 2), {"kind": "point_sets", "set_size": 2}),
        (planar.reshape(-1, 1, 2, 2), {"kind": "line_sets", "set_size": 1}),
        (np.where(rows > 1, np.nan, rows), {"kind": "incomplete_points"}),
    ):
        _exercise(items[:9000], **settings)
    tagged = Stream(dim=3, size=8, k=2, tags=["sign"])  # So do the groups of a tag.
    tagged.add(rows, tags={"sign": (rows[:, 0] > 0).tolist()})
    tagged.evaluate({"type": "kmeans", "centers": rows[:2]}, by="sign")
    tagged.fit({"type": "gmm", "k": 1, "n_init": 1}, by="sign")
    wide = rows.reshape(-1, 135)  # Wide points have a pass of their own.
    scheme = scheme_for(parse_settings({"dim": wide.shape[1]}))
    scheme.leaf(scheme.batch(wide).items, 100)
    few = Stream(dim=wide.shape[1])  # So have their distances and densities.
    few.add(wide[:40])
    few.fit({"type": "kmeans", "k": 2, "n_init": 1})
    for covariance_type in ("full", "diag"):
        few.fit({"type": "gmm", "k": 1, "covariance_type": covariance_type, "max_iter": 1})


def _exercise(items: Floats, **settings: Any) -> None:
    dim = items.shape[-1]
    stream = Stream(dim=dim, size=8, k=2, **settings)
    stream.add(items)
    stream.evaluate({"type": "kcenter", "centers": np.eye(dim)})
    if holds_points(stream.settings):
        stream.coreset()
        stream.summary()
        for model in ("kmeans", "gmm", "kcenter"):
            stream.fit({"type": model, "k": 2, "n_init": 1})
