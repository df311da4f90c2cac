"""What the benchmarks share: arguments, inputs by name, a cache, timing and tables."""

import argparse
import hashlib
import pickle
import time
from pathlib import Path

import numpy as np
from held_out import HELD_OUT
from inputs import GENERATORS

from corestream import Stream

CACHE = Path(__file__).parent / ".cache"


def parser(description, inputs=()):
    """Takes input names, a folder of real data and a seed."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("inputs", nargs="*", default=list(inputs), help="generators, or files in --data")
    made.add_argument("--data", type=Path, help="a folder of NAME.npz files, each with its rows under X")
    made.add_argument("--seed", type=int, default=0)
    return made


def rows_of(name, options, count=200_000):
    """The rows of a generator, or all rows of a file in the data folder."""
    if make := (GENERATORS | HELD_OUT).get(name):
        return make(np.random.default_rng(options.seed), count)
    if options.data is None:
        raise SystemExit(f"{name} is not one of {', '.join(GENERATORS)}; give --data to read {name}.npz")
    return np.load(options.data / f"{name}.npz")["X"].astype(float)


def streamed(items, batch=10_000, **settings):
    """A stream that has taken these items in batches."""
    stream = Stream(dim=items.shape[-1], **settings)
    for start in range(0, len(items), batch):
        stream.add(items[start : start + batch])
    return stream


def cached(name, rows, compute):
    """The result of `compute()`, kept on disk under this name and these rows. For peers, never for us."""
    path = CACHE / f"{name}-{hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()[:16]}.pickle"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def best_seconds(action, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def geometric_mean(values, axis=None):
    return np.exp(np.log(values).mean(axis))


class Table:
    """A Markdown table that prints each row as it comes."""

    def __init__(self, *headings):
        print()
        self.row(*headings)
        self.row(*["---"] * len(headings))

    def row(self, *cells):
        texts = (
            f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float | np.floating) else str(cell)
            for cell in cells
        )
        print("|", " | ".join(texts), "|", flush=True)
