"""Error of what a long stream retains, beside a uniform reservoir of as many bytes.

The stream goes round one table again and again, in a new order and with noise in the last digits, so that
each row's cost is known. `evaluate` is the weighted sum of those costs over what is retained.
"""

import numpy as np
from common import Table, cached, geometric_mean, parser, rows_of
from judge import Judge

from corestream import Stream

INPUTS = ("towns", "cube", "planes", "clusters", "embeddings")
TABLE_ROWS = 150_000
BATCH = 10_000
QUERIES = 12
RESERVOIRS = 5
# So that no one input decides the mean.
LARGEST_GAIN = 30


def cost_shares(rows, seed):
    """(2, queries, n) each row's share of each k-means cost and of each mixture's."""
    rng = np.random.default_rng(seed)
    costs = Judge(rng.choice(rows, 10_000), 10, rng, QUERIES).row_costs(rows)
    return costs / costs.sum(2, keepdims=True)


def largest_errors(shares, weights):
    """Of k-means and of mixtures, for weights that stand for the table once."""
    return np.abs(shares @ weights - 1).max(1)


def measure(rows, shares, laps, seed):
    """MB stored, our two errors, the reservoir's, and the bytes written for each byte sent.

    They are taken over the last two thirds of the laps.
    """
    rng = np.random.default_rng(seed)
    stream = Stream(dim=rows.shape[1], seed=seed)
    noisy = 1e-9 * rows.std(0) * rng.normal(size=rows.shape)
    sources = np.concatenate([rng.permutation(len(rows)) for _ in range(laps)])
    reads = []
    parts = {}
    for lap, order in enumerate(np.split(sources, laps), 1):
        for batch in np.split(rows[order] + noisy, range(BATCH, len(rows), BATCH)):
            stream.add(batch)
            parts |= {part.key: part.bytes for part in stream.snapshot().trees[0].readable}
        if lap <= laps // 3:
            written_before = sum(parts.values())
            continue
        stored = len(stream.export())
        held = stream.snapshot().items()
        ours = largest_errors(shares, np.bincount(sources[held.indices], held.weights, len(rows)) / lap)
        size = stored // rows[0].nbytes
        draws = (sources[rng.choice(lap * len(rows), size, replace=False)] for _ in range(RESERVOIRS))
        theirs = [
            largest_errors(shares, np.bincount(each, None, len(rows)) * len(rows) / size) for each in draws
        ]
        reads.append([stored / 1e6, *ours, *np.median(theirs, 0)])
    return *geometric_mean(reads, 0), (sum(parts.values()) - written_before) / (len(reads) * rows.nbytes)


def main():
    arguments = parser(__doc__, INPUTS)
    arguments.add_argument("--rows", type=float, default=3.6e6, help="a third as many past 30 columns")
    options = arguments.parse_args()
    table = Table(
        "input", "MB", "k-means: ours", "reservoir", "ratio", "mixture: ours", "reservoir", "ratio", "written"
    )
    results = []
    for name in options.inputs:
        rows = rows_of(name, options, TABLE_ROWS)
        shares = cached(f"per-byte-{options.seed}", rows, lambda rows=rows: cost_shares(rows, options.seed))
        laps = int(options.rows / (3 if rows.shape[1] > 30 else 1)) // len(rows)
        stored, *errors, written = measure(rows, shares, laps, options.seed)
        ours, theirs = np.reshape(errors, (2, 2))
        table.row(name, stored, *np.column_stack([ours, theirs, theirs / ours]).ravel(), written)
        results.append([stored, *np.minimum(theirs / ours, LARGEST_GAIN)])
    stored, kmeans, mixture = geometric_mean(results, 0)
    table.row("geometric mean", stored, "", "", kmeans, "", "", mixture, "")


if __name__ == "__main__":
    main()
