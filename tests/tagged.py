"""Streams with tags whose true values are known."""

import numpy as np

from corestream import Stream

ROWS = 30_000


def tagged_rows(count=ROWS, seed=0):
    """Rows, and tags that follow from each row's position: one rare value, and one value for each row."""
    rng = np.random.default_rng(seed)
    shop = rng.choice(["north", "south", "east"], count, p=[0.8, 0.19, 0.01])
    shop[rng.choice(count, 5, replace=False)] = "kiosk"
    tags = {"shop": shop, "till": rng.integers(7, size=count), "title": [f"t{i}" for i in range(count)]}
    return rng.normal(size=(count, 3)), tags


def filled(rows, tags, batch=4000, **settings):
    stream = Stream(**{"dim": rows.shape[-1], "size": 100, "k": 3, "tags": list(tags)} | settings)
    for start in range(0, len(rows), batch):
        part = slice(start, start + batch)
        stream.add(rows[part], tags={name: values[part] for name, values in tags.items()})
    return stream


def assert_own_tags(coreset, tags):
    assert coreset.tags == {
        name: np.asarray(values)[coreset.indices].tolist() for name, values in tags.items()
    }
