"""The mixture paper's experiment: fit on a summary, and score on held-out rows against a fit on all rows."""

from pathlib import Path

import numpy as np
from common import Table, parser, rows_of, streamed
from curves import save_curves
from peers import SAMPLERS

from corestream import Stream

SIZES = (20, 60, 200, 600, 2000, 5000)
# The paper's numbers of components. Other inputs get 10.
COMPONENTS = {"accelerometer": 6, "higgs": 15}
# A component that has fewer rows than columns is singular, and then this floor decides its error.
FIT = {"type": "gmm", "variance_floor": 1e-2, "n_init": 2, "max_iter": 50}


def exact_stream(rows, weights=None):
    """A stream that is large enough to keep all of these rows as they are."""
    stream = Stream(dim=rows.shape[1], size=min(len(rows), 100_000))
    stream.add(rows, weights)
    return stream


def summaries(method, rows, k, rng):
    """(points, weights) for each size."""
    if method in SAMPLERS:
        return [SAMPLERS[method](rows, size, k, rng) for size in SIZES]
    stream = streamed(rows, k=k, size=SIZES[-1], method=method, seed=int(rng.integers(2**31)))
    return [(coreset.points, coreset.weights) for coreset in map(stream.coreset, SIZES)]


def errors_of(rows, k, runs, rng):
    """For each method, (runs, sizes): nats per held-out row, above the best of all the fits."""
    held_out, training = np.split(rng.permutation(rows), [len(rows) // 5])
    judge = exact_stream(held_out)

    def loss(points, weights=None, **options):
        model = (
            exact_stream(points, weights)
            .fit(FIT | {"k": k, "seed": int(rng.integers(2**31))} | options)
            .model
        )
        return -judge.evaluate(model).mean_log_likelihood

    losses = {
        method: np.array(
            [[loss(*summary) for summary in summaries(method, training, k, rng)] for _ in range(runs)]
        )
        for method in ("cells", "projective", "Lucic", "uniform")
    }
    best = min(loss(training, n_init=10), *(runs.min() for runs in losses.values()))
    return {method: runs - best for method, runs in losses.items()}


def main():
    arguments = parser(__doc__, ["clusters", "planes"])
    arguments.add_argument("--runs", type=int, default=5)
    arguments.add_argument("--plot", type=Path, help="where to write the figure")
    options, errors = arguments.parse_args(), {}
    rng = np.random.default_rng(options.seed)
    table = Table("input", "Lucic's error ÷ that of", *(f"{size:,}" for size in SIZES))
    for name in options.inputs:
        errors[name] = errors_of(rows_of(name, options, 50_000), COMPONENTS.get(name, 10), options.runs, rng)
        medians = {method: np.median(runs, 0) for method, runs in errors[name].items()}
        for method in ("projective", "cells", "uniform"):
            table.row(name, method, *(medians["Lucic"] / medians[method]).round(2))
    if options.plot:
        save_curves(options.plot, SIZES, errors, "excess nats per held-out row")


if __name__ == "__main__":
    main()
