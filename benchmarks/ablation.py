"""What each term of `cells` earns: the error without it, over the error with it."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from common import Table, cached, geometric_mean, parser
from held_out import HELD_OUT, HELD_OUT_SETS
from inputs import GENERATORS
from judge import Judge
from set_inputs import INPUTS
from sets_accuracy import distances, queries_for

from corestream import Stream
from corestream.data.items import Items, joined
from corestream.methods.scheme import scheme_for
from corestream.methods.served import first_choice, served_items
from corestream.methods.tuning import Tuning
from corestream.numerics import balancing
from corestream.numerics.blas import serial_blas

COUNT, LEAVES, LEAF_SIZE, SERVED_SIZE = 32_000, 4, 1000, 200
POINTS, SETS = GENERATORS | HELD_OUT, INPUTS | HELD_OUT_SETS
# Each term: the inputs that it applies to, and the change that turns it off. Names in capitals are those of
# numerics/balancing.py.
NODE_TERMS = {
    "raw units in the frame": (POINTS, {"raw_share": 0}),
    "standardised units in the frame": (POINTS, {"raw_share": 1}),
    "more cells than 8": (POINTS, {"max_cells": 8}),
    "pilot mixture of several components": (POINTS, {"components": 1}),
    "score: weight": (POINTS | SETS, {"weight": 0}),
    "score: cost": (POINTS | SETS, {"cost": 0}),
    "score: leverage": (POINTS | SETS, {"leverage": 0}),
    "score: rarity": (POINTS, {"rarity": 0}),
    "score: rare pairs": (POINTS, {"pairs": 0}),
    "score: pilot costs": (SETS, {"pilot_cost": 0}),
    "k-d order": (POINTS | SETS, {"samples_per_leaf": COUNT}),
    "landmarks": (SETS, {"landmarks": 0}),
    "raking to cells": (POINTS | SETS, {"ridge": 1e9}),
    "second moments": (POINTS | SETS, {"max_quadratic_columns": 0}),
    "raking to pilot costs": (SETS, {"pilot_ridge": 1e9}),
}
ROOT_TERMS = {term: NODE_TERMS[term] for term in ("more cells than 8", "second moments")}
SERVED_TERMS = {
    "pool: k-means": (POINTS, {"kmeans_queries": 1}),
    "pool: mixtures": (POINTS, {"mixture_queries": 1}),
    "score: largest cost in the pool": (POINTS, {"MAX_COST_SHARE": 0}),
    "score: discrepancy": (POINTS, {"DISCREPANCY_SHARE": 0}),
    "swaps": (POINTS, {"SWEEPS": 0}),
}


def load(name, seed):
    """The settings, the items, and their costs (n, 2, queries) under two families of queries."""
    rng = np.random.default_rng(seed)
    if name in POINTS:
        values = rng.permutation(POINTS[name](rng, COUNT))
        settings = {"dim": values.shape[1]}
    else:
        settings, values = SETS[name](COUNT, rng)

    def costs():
        if name in POINTS:
            return Judge(values, 10, rng).row_costs(values)
        table = [
            distances(q, values, Stream(**settings).settings) for q in queries_for(settings, values, rng)
        ]
        return np.array([np.square(table), table])

    table = cached(f"ablation-{seed}", values, lambda: costs().astype(np.float32))
    return settings, Items(values, np.ones(COUNT), np.arange(COUNT)), table.transpose(2, 0, 1).copy()


def node_steps(scheme, items):
    """The input and the sample of each reduction: some leaves, and their parent of twice a leaf's size."""
    parts = [items.take(np.arange(first, COUNT, LEAVES)) for first in range(LEAVES)]
    leaves = [scheme.reduced(part, LEAF_SIZE)[0] for part in parts]
    union = joined(leaves)
    return [*zip(parts, leaves, strict=True), (union, scheme.reduced(union, 2 * LEAF_SIZE)[0])]


def root_steps(scheme, items):
    return [(items, scheme.reduced(items, COUNT * 5 // 8)[0])]


def served_steps(scheme, items):
    half = items.take(slice(COUNT // 2))
    return [(half, served_items(first_choice(scheme, half, SERVED_SIZE)))]


@serial_blas()
def error(steps, data, change, runs):
    """(2,) the root mean square of the relative errors, for each family of queries."""
    settings, items, costs = data
    constants = {name: value for name, value in change.items() if name.isupper()}
    tuning = Tuning(**{name: value for name, value in change.items() if name not in constants})
    errors = []
    with patch.dict(vars(balancing), constants):
        for seed in range(runs):
            scheme = replace(scheme_for(Stream(**settings, seed=seed).settings), tuning=tuning)
            for step in steps(scheme, items):
                before, after = (np.tensordot(each.weights, costs[each.indices], 1) for each in step)
                errors.append(after / before - 1)
    return np.sqrt(np.square(errors).mean((0, 2)))


def main():
    stages = {
        "node": (node_steps, NODE_TERMS),
        "root": (root_steps, ROOT_TERMS),
        "served": (served_steps, SERVED_TERMS),
    }
    arguments = parser(__doc__, POINTS | SETS)
    arguments.add_argument("--runs", type=int, default=3, help="for each term; four times as many with all")
    arguments.add_argument("--stage", choices=stages, default="node")
    options = arguments.parse_args()
    steps, terms = stages[options.stage]
    names = [name for name in options.inputs if any(name in inputs for inputs, _ in terms.values())]
    data = {name: load(name, options.seed) for name in names}
    with_all = {name: error(steps, data[name], {}, 4 * options.runs) for name in names}
    table = Table("without", "k-means", "other", "held out: k-means", "other", "worst input")
    for term, (inputs, change) in terms.items():
        ratios = {
            name: error(steps, data[name], change, options.runs) / with_all[name]
            for name in names
            if name in inputs
        }
        cells = []
        for held_out in (False, True):
            some = [ratio for name, ratio in ratios.items() if (name in HELD_OUT | HELD_OUT_SETS) == held_out]
            cells += [f"{mean:.2f}" for mean in geometric_mean(some, 0)] if some else ["", ""]
        if ratios:
            worst = max(ratios, key=lambda name: ratios[name].max())
            table.row(term, *cells, f"{ratios[worst].max():.1f} on {worst}")


if __name__ == "__main__":
    main()
