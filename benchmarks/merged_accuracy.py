"""Error of merged shards, of Dask's result and of time windows, over that of one stream of the same rows."""

import dask.array
import numpy as np
from common import Table, cached, geometric_mean, parser, rows_of, streamed
from judge import Judge
from sklearn.cluster import MiniBatchKMeans

from corestream import Stream
from corestream.dask import reduce

K, SHARDS, MINUTES = 10, 16, 80
INPUTS = ("towns", "planes")
MINUTE = 60


def merged(shards, seed):
    centre = Stream(dim=shards[0].shape[1], seed=seed)
    centre.merge(*(streamed(shard, seed=seed) for shard in shards))
    return centre.coreset()


def by_cluster(rows):
    labels = MiniBatchKMeans(SHARDS, random_state=0).fit_predict(rows)
    return [rows[labels == label] for label in np.unique(labels)]


def windowed(buckets, seed):
    """The coreset of a window in which every bucket has grown old."""
    now = [0.0]
    stream = Stream(
        dim=buckets[0].shape[1], seed=seed, window={"bucket_seconds": MINUTE}, clock=lambda: now[0]
    )
    for bucket in buckets:
        stream.add(bucket)
        now[0] += MINUTE
    now[0] += 10 * MINUTE
    stream.tidy()
    return stream.coreset()


WAYS = {
    "16 shards": lambda rows, seed: merged(np.array_split(rows, SHARDS), seed),
    "16 shards, by cluster": lambda rows, seed: merged(by_cluster(rows), seed),
    "Dask, 16 partitions": lambda rows, seed: reduce(
        dask.array.from_array(rows, (len(rows) // SHARDS, -1)), seed=seed
    ).coreset(),
    "1 old bucket": lambda rows, seed: windowed([rows], seed),
    "4 old buckets": lambda rows, seed: windowed(np.array_split(rows, 4), seed),
    f"{MINUTES} old buckets": lambda rows, seed: windowed(np.array_split(rows, MINUTES), seed),
}


def main():
    arguments = parser(__doc__, INPUTS)
    arguments.add_argument("--rows", type=int, default=1_200_000)
    arguments.add_argument("--runs", type=int, default=4)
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
