"""A dashboard's view: the coreset is read after every batch. Its time, its steadiness and its accuracy."""

import pickle
import time
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from common import Table, geometric_mean, parser, rows_of
from judge import Judge
from set_inputs import INPUTS

from corestream import Stream
from corestream.methods.served import first_choice, served_items

READS = 100
# Accuracy is judged at every this many reads.
JUDGED_EVERY = 23
WINDOW = {"bucket_seconds": 60, "keep_buckets": 60}


@dataclass
class Case:
    input: str
    before: int
    batch: int
    settings: dict = field(default_factory=dict)
    """With a window, the items that come before fill it, and time goes on at their rate."""


CASES = {
    "towns": Case("towns", 1_000_000, 5000),
    "walk": Case("walk", 1_000_000, 5000),
    "clusters": Case("clusters", 1_000_000, 5000),
    "traffic": Case("traffic", 400_000, 2000),
    "embeddings": Case("embeddings", 200_000, 1000),
    "trickle": Case("clusters", 1_000_000, 1),
    "young": Case("clusters", 3000, 10),
    "window": Case("clusters", 600_000, 2000, {"window": WINDOW}),
    "sensitivity": Case("clusters", 1_000_000, 5000, {"method": "sensitivity"}),
    "sightings": Case("sightings", 200_000, 1000),
    "survey": Case("survey", 200_000, 1000),
}
HEADINGS = (
    "first read, ms",
    "median, ms",
    "mean, ms",
    "rows that stay",
    "reads that keep under half",
    "error over afresh",
)


def timed(action):
    """The result, and the milliseconds of processor time on all threads."""
    start = time.process_time()
    return action(), 1000 * (time.process_time() - start)


def error_ratio(stream, coreset, rows, rng):
    """The coreset's error, over that of one that is made from all retained items at once."""
    judge = Judge(rows[np.sort(rng.permutation(len(rows))[:20_000])], 10, rng, queries=8)
    snapshot = stream.snapshot()
    retained = snapshot.items()
    afresh = served_items(first_choice(snapshot.scheme, retained, len(coreset)))
    exact = judge.costs(retained.values, retained.weights)
    live, other = (np.abs(judge.costs(each.values, each.weights) / exact - 1) for each in (coreset, afresh))
    return geometric_mean(live.mean(1) / other.mean(1))


def measure(case, options):
    rng = np.random.default_rng(options.seed)
    count = case.before + READS * case.batch
    if case.input in INPUTS:
        settings, items = INPUTS[case.input](count, rng)
    else:
        items = rows_of(case.input, options, count)
        settings = {"dim": items.shape[1]}
    now = [0.0]
    stream = Stream(**settings, **case.settings, seed=options.seed, clock=partial(list.__getitem__, now, 0))

    def add(start, stop):
        now[0] = WINDOW["bucket_seconds"] * WINDOW["keep_buckets"] * start / case.before
        stream.add(items[start:stop])

    for start in range(0, case.before, 10_000):
        add(start, min(start + 10_000, case.before))
    last, first = timed(stream.coreset)
    times = []
    kept = []
    ratios = []
    for number, start in enumerate(range(case.before, count, case.batch), 1):
        add(start, start + case.batch)
        coreset, took = timed(stream.coreset)
        times.append(took)
        kept.append(np.isin(coreset.indices, last.indices).mean())
        last = coreset
        if options.accuracy and number % JUDGED_EVERY == 0 and "kind" not in settings and not case.settings:
            ratios.append(error_ratio(stream, coreset, items[:start], rng))
    unread = pickle.loads(pickle.dumps(stream)).coreset()
    assert np.array_equal(unread.weights, last.weights), "reading changed the coreset"
    jumps = int((np.array(kept) < 0.5).sum())
    return (
        first,
        np.median(times),
        np.mean(times),
        np.mean(kept),
        jumps,
        geometric_mean(ratios) if ratios else "",
    )


def main():
    arguments = parser(__doc__, CASES)
    arguments.add_argument("--no-accuracy", dest="accuracy", action="store_false", help="only time the reads")
    options = arguments.parse_args()
    warm = Stream(dim=3, size=100)
    warm.add(np.random.default_rng(0).normal(size=(70_000, 3)))
    warm.coreset()
    table = Table("case", "items before", "batch", *HEADINGS)
    for name in options.inputs:
        case = CASES[name]
        table.row(name, f"{case.before:,}", f"{case.batch:,}", *measure(case, options))


if __name__ == "__main__":
    main()
