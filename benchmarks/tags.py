"""Tags: the accuracy of groups, and what tags cost in bytes, ingest, reads and memory.

The input is orders from 200 shops in 12 regions, through 3 channels. The sizes of shops and regions follow
Zipf's law, each shop and region has a level of its own, and two of the eight columns have long tails.
"""

import tracemalloc
from functools import partial

import numpy as np
import pyarrow as pa
from common import Table, best_seconds, parser

from corestream import Stream

COLUMNS = [f"x{position}" for position in range(8)]
TAGS = {"shop": 200, "region": 12, "channel": 3}
BATCH = 10_000
QUERIES = 12
K = 6


def orders(count, rng, tags=TAGS):
    """The rows, the number of each one's value of each tag, and the table of both."""
    rows = rng.normal(size=(count, len(COLUMNS)))
    rows[:, :2] = rng.lognormal(0, 0.9, (count, 2))
    rows += 2 * rng.normal(size=(K, len(COLUMNS)))[rng.integers(K, size=count)] * (np.arange(8) >= 4)
    labels = {}
    for name, values in tags.items():
        sizes = np.arange(1, values + 1) ** -1.5
        labels[name] = rng.choice(values, count, p=sizes / sizes.sum())
        rows += 0.4 * rng.normal(size=(values, len(COLUMNS)))[labels[name]]
    texts = {name: np.char.add("v", own.astype(str)) for name, own in labels.items()}
    return rows, labels, pa.table(dict(zip(COLUMNS, rows.T, strict=True)) | texts)


def filled(table, batch=BATCH, **settings):
    stream = Stream(columns=COLUMNS, **settings)
    for each in table.to_batches(batch):
        stream.add(each)
    return stream


def nearest(rows, centers):
    squares = (rows**2).sum(1)[:, None] - 2 * rows @ centers.T + (centers**2).sum(1)
    return squares.argmin(1), squares.min(1)


def rough_centers(rows, rng):
    """A few of Lloyd's steps on a subsample that no stream has chosen."""
    some = rows[rng.integers(len(rows), size=1000)]
    centers = some[:K]
    for _ in range(4):
        labels = nearest(some, centers)[0]
        centers = np.array([some[labels == j].mean(0) if j in labels else centers[j] for j in range(K)])
    return centers


def group_errors(groups, labels, served, costs):
    """For each group: the largest error of a share, the cost's relative error and half-width, and a hit."""
    own = [int(group.value[1:]) for group in groups]
    counts = np.bincount(labels * K + served, minlength=(labels.max() + 1) * K).reshape(-1, K)[own]
    truth = np.bincount(labels, costs)[own]
    shares = np.array([group.shares or [0] * K for group in groups])
    lower, cost, upper = np.array([[group.lower, group.cost, group.upper] for group in groups]).T
    holds = (lower <= truth * (1 + 1e-9)) & (truth <= upper * (1 + 1e-9))
    worst = abs(shares - counts / counts.sum(1, keepdims=True)).max(1)
    return worst, abs(cost / truth - 1), (upper - lower) / 2 / truth, holds


def accuracy(options):
    rng = np.random.default_rng(options.seed)
    rows, labels, table = orders(options.rows, rng)
    plain = filled(table, seed=options.seed)
    tagged = filled(table, seed=options.seed, tags=list(TAGS))
    queries = [rough_centers(rows, rng) for _ in range(QUERIES)]
    truths = [nearest(rows, centers) for centers in queries]

    report = Table(
        "by", "where", "share, worst group", "cost, worst group", "half-width, widest", "intervals that hold"
    )
    for by, channel in (("region", None), ("shop", None), ("region", 1), ("shop", 1)):
        where = None if channel is None else {"channel": f"v{channel}"}
        kept = slice(None) if channel is None else labels["channel"] == channel
        found = []
        for centers, (served, costs) in zip(queries, truths, strict=True):
            groups = tagged.evaluate({"type": "kmeans", "centers": centers}, by=by, where=where).groups
            *errors, holds = group_errors(groups, labels[by][kept], served[kept], costs[kept])
            found.append([*(each.max() for each in errors), holds.mean()])
        report.row(by, "one channel" if where else "", *np.median(found, 0)[:3], np.mean(found, 0)[3])

    report = Table(
        "stream",
        "bytes",
        "error of evaluate",
        "its half-width",
        "its intervals that hold",
        "error of the coreset",
        "shops in the coreset",
        "weight of the 180 smallest, over theirs",
    )
    exact = np.array([costs.sum() for _, costs in truths])
    for name, stream in (("without tags", plain), ("with tags", tagged)):
        coreset = stream.coreset()
        replies = [stream.evaluate({"type": "kmeans", "centers": centers}) for centers in queries]
        lower, evaluated, upper = np.array([[each.lower, each.cost, each.upper] for each in replies]).T
        interval = np.median((upper - lower) / 2 / exact), np.mean((lower <= exact) & (exact <= upper))
        served = [coreset.weights @ nearest(coreset.points, centers)[1] for centers in queries]
        errors = [np.sqrt(np.mean((each / exact - 1) ** 2)) for each in (evaluated, served)]
        shops = labels["shop"][coreset.indices]
        small = coreset.weights[shops >= 20].sum() / (labels["shop"] >= 20).sum()
        report.row(name, len(stream.export()), errors[0], *interval, errors[1], len(set(shops)), small)


def speed(options):
    rng = np.random.default_rng(options.seed)
    table = orders(options.rows, rng)[2]
    report = Table("rows in a batch", "rows a second without tags", "with three tags", "ratio")
    for batch in (1000, BATCH, 200_000):
        seconds = np.full(2, np.inf)
        for _ in range(3):  # In turn, so that a change of load meets both.
            for position, tags in enumerate((None, list(TAGS))):
                seconds[position] = min(
                    seconds[position], best_seconds(partial(filled, table, batch, tags=tags), 1)
                )
        report.row(batch, *(round(options.rows / each) for each in seconds), seconds[0] / seconds[1])

    rows, _, table = orders(options.rows // 2, rng, {})
    devices = rng.integers(1000, size=len(rows))
    report = Table("values", "model", "evaluate, ms", "by 1,000 values, ms", "ratio", "where, ms")
    for name, values in (("text", np.char.add("v", devices.astype(str))), ("integers", devices)):
        stream = filled(table.append_column("device", pa.array(values)), tags=["device"])
        mixture = {"weights": [0.1] * 10, "means": rows[:10], "covariances": [np.eye(len(COLUMNS))] * 10}
        for query in ({"type": "kmeans", "centers": rows[:10]}, {"type": "gmm", **mixture}):
            plain, by, where = (
                1000 * best_seconds(partial(stream.evaluate, query, **more), 9)
                for more in ({}, {"by": "device"}, {"where": {"device": values[0]}})
            )
            report.row(name, query["type"], plain, by, by / plain, where)


def memory(options):
    rng = np.random.default_rng(options.seed)
    stream = Stream(columns=COLUMNS, tags=["title"])
    stream.add(
        rng.normal(size=(100_000, len(COLUMNS))), tags={"title": ["first"] * 100_000}
    )  # Loads the kernels.
    report = Table("distinct values", "MB held", "MB at the peak", "MB exported")
    tracemalloc.start()
    for start in range(0, options.rows, BATCH):
        titles = [f"the title of item {item}" for item in range(start, start + BATCH)]
        stream.add(rng.normal(size=(BATCH, len(COLUMNS))), tags={"title": titles})
        if start + BATCH in (options.rows // 4, options.rows):
            report.row(
                start + BATCH,
                *(each / 1e6 for each in (*tracemalloc.get_traced_memory(), len(stream.export()))),
            )


PARTS = {"accuracy": accuracy, "speed": speed, "memory": memory}

if __name__ == "__main__":
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--rows", type=int, default=1_000_000)
    chosen = arguments.parse_args()
    for part in chosen.inputs:
        PARTS[part](chosen)
