"""How many of a long stream's true worst rows `outliers` lists, and how well percentiles rank its tail."""

import numpy as np
from common import Table, parser, rows_of, streamed
from inputs import GENERATORS, embeddings

FITS = {"mixture": {"type": "gmm", "n_init": 1}, "k-means": {"type": "kmeans", "n_init": 1}}
TOPS = (10, 100)
RANKS = np.array([100, 1000, 10_000, 100_000])
INPUTS = (*GENERATORS, "wide")
GENERATORS["wide"] = lambda rng, n: embeddings(rng, n, 256).astype(np.float32)


def measure(stream, rows, name):
    """For each of TOPS, how many of that many worst rows are listed; and the largest error of RANKS.

    Rows of equal score count alike.
    """
    found = stream.predict(name, rows)
    order = np.argsort(found.scores)
    listed = found.scores[stream.outliers(name, top=max(TOPS)).indices]
    ranks = (1 - found.percentiles[order[RANKS - 1]] / 100) * len(rows)
    true_ranks = found.scores[order].searchsorted(found.scores[order[RANKS - 1]], "right")
    counts = [int((listed[:top] <= found.scores[order[top - 1]]).sum()) for top in TOPS]
    return [*counts, round(100 * np.abs(ranks / true_ranks - 1).max())]


def main():
    arguments = parser(__doc__, INPUTS)
    arguments.add_argument("--rows", type=int, default=2_000_000, help="a fifth as many past 30 columns")
    arguments.add_argument("-k", type=int, default=10)
    options = arguments.parse_args()
    titles = [*(f"of {top}" for top in TOPS), "rank error, %"]
    table = Table("input", "rows", *(f"{name}: {title}" for name in FITS for title in titles))
    found = []
    for name in options.inputs:
        is_wide = rows_of(name, options, 100).shape[1] > 30
        rows = rows_of(name, options, options.rows // (5 if is_wide else 1))
        stream = streamed(rows)
        found.append([])
        for request in FITS.values():
            is_diagonal = request["type"] == "gmm" and name == "wide"
            form = {"covariance_type": "diag"} if is_diagonal else {}
            stream.fit(request | form | {"k": options.k}, save="fitted")
            found[-1] += measure(stream, rows, "fitted")
        table.row(name, f"{len(rows):,}", *found[-1])
    table.row("mean", "", *np.mean(found, 0))


if __name__ == "__main__":
    main()
