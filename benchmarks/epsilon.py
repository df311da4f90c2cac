"""The promise of `epsilon` and `delta`: how often the largest error over the queries exceeds epsilon.

With --calibrate it fits each method's constant instead. The two use different inputs.
"""

from collections import defaultdict
from itertools import product

import numpy as np
import set_inputs
from common import Table, cached, parser, rows_of
from judge import Judge
from paper_sets import colored_pairs, flats_of, line_pairs, query_costs

from corestream import InvalidInput, Stream
from corestream.methods import METHODS
from corestream.methods.schedule import Accuracy

DELTA, POOL, BATCH, SET_QUERIES = 0.05, 100_000, 50_000, 48
SETS = set_inputs.INPUTS | {"line_pairs": line_pairs, "colored_pairs": colored_pairs}
CALIBRATION = ("towns", "prices", "planes", "clusters", "bearings", "addresses", "survey")
CALIBRATION_SIZES = (200, 600, 2000)
CHECK = ("cube", "walk", "ledger", "sightings", "documents", "line_pairs")


def priced(name, k, options):
    """A stream's settings, up to POOL items, and what each item costs under each query (queries, items)."""
    rng = np.random.default_rng(options.seed)
    if name in SETS:
        settings, items = SETS[name](POOL, rng)
        return settings | {"k": k}, items, query_costs(flats_of(settings, items), k, SET_QUERIES, rng)
    rows = rows_of(name, options, POOL)[:POOL]
    costs = cached(f"costs-{k}-{options.seed}", rows, lambda: Judge(rows, k, rng).row_costs(rows))
    return {"kind": "points", "dim": rows.shape[1], "k": k}, rows, costs.reshape(-1, len(rows))


def feed(stream, items, length, rng):
    """Adds the items in turn until the stream has this length. Repeats differ in their last bits."""
    while (count := stream.info().count) < length:
        batch = items[np.arange(count, min(count + BATCH, length)) % len(items)]
        stream.add(batch if count < len(items) else batch * (1 + 1e-14 * rng.uniform(-1, 1, batch.shape)))


def largest_error(coreset, costs):
    passes, rest = divmod(coreset.count, costs.shape[1])
    exact = passes * costs.sum(1) + costs[:, :rest].sum(1)
    return np.abs(costs[:, coreset.indices % costs.shape[1]] @ coreset.weights / exact - 1).max()


def calibrate(options, rng):
    """Each run needs the constant with which its own error would have asked for its size."""
    needed = defaultdict(list)
    for name, k in product(options.inputs or CALIBRATION, options.k):
        settings, items, costs = priced(name, k, options)
        methods = [method for method in options.methods if method in METHODS[settings["kind"]]]
        for method, seed in product(methods, range(options.runs)):
            stream = Stream(**settings, method=method, size=CALIBRATION_SIZES[-1], seed=seed)
            feed(stream, items, 2 * len(items), rng)
            for size in CALIBRATION_SIZES:
                error = largest_error(stream.coreset(size), costs)
                family = "points" if settings["kind"] == "points" else "sets"
                needed[method, family, k].append(size / Accuracy(error, DELTA, k, 1).size())
    table = Table(
        "method", "items", "k", "runs", "constant for the median run", "for 1 - δ of runs", "for all"
    )
    for key, constants in sorted(needed.items()):
        table.row(*key, len(constants), *np.quantile(constants, [0.5, 1 - DELTA, 1]))


def check(options, rng):
    errors, worst = defaultdict(list), {}
    for name, k in product(options.inputs or CHECK, options.k):
        settings, items, costs = priced(name, k, options)
        methods = [method for method in options.methods if method in METHODS[settings["kind"]]]
        for method, epsilon, seed in product(methods, options.epsilons, range(options.runs)):
            try:
                stream = Stream(**settings, method=method, epsilon=epsilon, delta=DELTA, seed=seed)
            except InvalidInput:
                continue  # The pair needs more than the largest size.
            for length in options.lengths:
                feed(stream, items, length, rng)
                errors[method, epsilon].append(error := largest_error(stream.coreset(), costs))
                worst[method, epsilon] = max(worst.get((method, epsilon), (0, name)), (error, name))
    table = Table("method", "ε", "runs", "above ε", "median error", "largest", "on")
    for (method, epsilon), found in sorted(errors.items(), key=lambda entry: (entry[0][0], -entry[0][1])):
        above = int(np.greater(found, epsilon).sum())
        table.row(method, epsilon, len(found), above, np.median(found), *worst[method, epsilon])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--calibrate", action="store_true")
    arguments.add_argument("--methods", nargs="+", default=["cells"])
    arguments.add_argument("--epsilons", nargs="+", type=float, default=[0.1, 0.03, 0.01])
    arguments.add_argument("--lengths", nargs="+", type=int, default=[100_000, 300_000])
    arguments.add_argument("-k", nargs="+", type=int, default=[10])
    arguments.add_argument("--runs", type=int, default=2, help="seeds for each input")
    options = arguments.parse_args()
    (calibrate if options.calibrate else check)(options, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
