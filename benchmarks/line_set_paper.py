"""The line-set paper's experiment: the largest error over 500 queries, against the size of the summary."""

from pathlib import Path

import numpy as np
from common import Table, geometric_mean, parser
from curves import save_curves
from paper_sets import colored_pairs, flats_of, housing, line_pairs, query_costs
from set_inputs import documents

from corestream import Stream

COUNT, K, QUERIES = 10_000, 4, 500
SIZES = [10 * 2**i for i in range(9)]
METHODS = ("cells", "dense", "uniform")


def errors_of(settings, items, runs, rng):
    """For each method, (runs, sizes)."""
    costs = query_costs(flats_of(settings, items), K, QUERIES, rng)
    exact, errors = costs.sum(1), {method: [] for method in METHODS}
    for method in METHODS:
        for _ in range(runs):
            stream = Stream(**settings, k=K, size=SIZES[-1], method=method, seed=int(rng.integers(2**31)))
            stream.add(items)
            coresets = map(stream.coreset, SIZES)
            errors[method].append(
                [np.abs(costs[:, c.indices] @ c.weights / exact - 1).max() for c in coresets]
            )
    return errors


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=7)
    arguments.add_argument("--plot", type=Path, help="where to write the figure")
    options = arguments.parse_args()
    rng = np.random.default_rng(options.seed)
    inputs = {
        "pairs of lines": line_pairs(COUNT, rng),
        "coloured pairs": colored_pairs(COUNT, rng),
        "generated documents": documents(COUNT, rng),
    }
    if options.data:
        inputs["California housing"] = housing(options.data, rng)
    errors, small = {}, np.array(SIZES) < 100
    table = Table("input", "cells, 10 to 80", "dense, 10 to 80", "cells, 160 to 2,560", "dense, 160 to 2,560")
    for name, (settings, items) in inputs.items():
        errors[name] = errors_of(settings, items, options.runs, rng)
        *ours, uniform = (np.median(errors[name][method], 0) for method in METHODS)
        table.row(
            name, *(geometric_mean((uniform / error)[part]) for part in (small, ~small) for error in ours)
        )
    if options.plot:
        save_curves(options.plot, SIZES, errors, "largest relative error")


if __name__ == "__main__":
    main()
