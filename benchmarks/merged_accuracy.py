"""Error of merged shards, of Dask's result and of time windows, over that of one stream of the same rows."""

from functools import partial

import dask.array
import numpy as np
from common import Table, cached, geometric_mean, parser, rows_of, streamed
from judge import Judge
from sklearn.cluster import MiniBatchKMeans

from corestream import Stream
from corestream.dask import reduce

K, SHARDS = 10, 16
INPUTS = ("towns", "planes", "clusters")
MINUTE = 60


def merged(shards, seed):
    centre = Stream(dim=shards[0].shape[1], seed=seed)
    centre.merge(*(streamed(shard, seed=seed) for shard in shards))
    return centre.coreset()


def by_cluster(rows):
    labels = MiniBatchKMeans(SHARDS, random_state=0).fit_predict(rows)
    return [rows[labels == label] for label in np.unique(labels)]


def windowed(rows, seed, count, hours):
    """The coreset of a window whose last bucket ended that many hours ago."""
    now = [0.0]
    stream = Stream(dim=rows.shape[1], seed=seed, window={"bucket_seconds": MINUTE}, clock=lambda: now[0])
    for bucket in np.array_split(rows, count):
        stream.add(bucket)
        now[0] += MINUTE
    for age in (10 * MINUTE, hours * 60 * MINUTE - 10 * MINUTE):
        now[0] += age
        stream.tidy()
    return stream.coreset()


WAYS = {
    "16 shards": lambda rows, seed: merged(np.array_split(rows, SHARDS), seed),
    "16 shards, by cluster": lambda rows, seed: merged(by_cluster(rows), seed),
    "Dask, 16 partitions": lambda rows, seed: reduce(
        dask.array.from_array(rows, (len(rows) // SHARDS, -1)), seed=seed
    ).coreset(),
    **{
        f"{count} bucket{'s' * (count > 1)}, {hours} h old": partial(windowed, count=count, hours=hours)
        for count, hours in ((1, 1), (16, 1), (1, 12), (4, 12), (80, 12))
    },
}


def main():
    arguments = parser(__doc__, INPUTS)
    arguments.add_argument("--rows", type=int, default=1_200_000)
    arguments.add_argument("--runs", type=int, default=12)
    options, ratios = arguments.parse_args(), []
    table = Table("input", "one stream: k-means, mixture", *WAYS)
    for name in options.inputs:
        rows = rows_of(name, options, options.rows)
        judge = cached("judge", rows, lambda rows=rows: Judge(rows, K, np.random.default_rng(0), queries=16))

        def errors(way, rows=rows, judge=judge):
            coresets = [way(rows, options.seed + run) for run in range(options.runs)]
            return np.mean([judge.errors(each.points, each.weights) for each in coresets], 0)

        single = errors(lambda rows, seed: streamed(rows, seed=seed).coreset())
        ratios.append([errors(way) / single for way in WAYS.values()])
        table.row(
            name, "{:.2g}, {:.2g}".format(*single), *("{:.2f}, {:.2f}".format(*each) for each in ratios[-1])
        )
    table.row("geometric mean", "", *("{:.2f}, {:.2f}".format(*each) for each in geometric_mean(ratios, 0)))


if __name__ == "__main__":
    main()
