"""How many of a long stream's true worst rows `outliers` lists, for a fitted mixture and for k-means."""

import numpy as np
from common import Table, parser, rows_of, streamed
from inputs import GENERATORS

FITS = {"mixture": {"type": "gmm", "n_init": 1}, "k-means": {"type": "kmeans", "n_init": 1}}
TOPS = (10, 100)
_BLOCK = 100_000


def found_of_worst(stream, rows, model):
    """For each of TOPS, how many of that many worst rows are listed. Rows of equal score count alike."""
    scores = np.concatenate(
        [model.score_samples(rows[at : at + _BLOCK]) for at in range(0, len(rows), _BLOCK)]
    )
    worst = np.sort(scores)
    listed = stream.outliers(model, top=max(TOPS)).indices
    return [int((scores[listed[:top]] <= worst[top - 1]).sum()) for top in TOPS]


def main():
    arguments = parser(__doc__, GENERATORS)
    arguments.add_argument("--rows", type=int, default=2_000_000, help="a quarter as many past 50 columns")
    arguments.add_argument("-k", type=int, default=10)
    options = arguments.parse_args()
    table = Table("input", "rows", *(f"{name}, of {top}" for name in FITS for top in TOPS))
    found = []
    for name in options.inputs:
        is_wide = rows_of(name, options, 100).shape[1] > 50
        rows = rows_of(name, options, options.rows // (4 if is_wide else 1))
        stream = streamed(rows)
        models = [stream.fit(request | {"k": options.k}).model for request in FITS.values()]
        found.append([count for model in models for count in found_of_worst(stream, rows, model)])
        table.row(name, f"{len(rows):,}", *found[-1])
    table.row("mean", "", *np.mean(found, 0))


if __name__ == "__main__":
    main()
