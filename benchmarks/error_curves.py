"""Plots the error of the served coreset against its size, beside the peers."""

from pathlib import Path

import numpy as np
from accuracy import K, judged
from common import parser, rows_of, streamed
from curves import save_curves
from peers import bico, lucic, uniform

SIZES, RUNS = (50, 125, 300, 800, 2000), 3


def main():
    arguments = parser(__doc__, ["clusters"])
    arguments.add_argument("--output", type=Path, default=Path("docs/benchmarks/points.png"))
    options, panels = arguments.parse_args(), {}
    for name in options.inputs:
        rows, rng = rows_of(name, options), np.random.default_rng(options.seed)
        judge, streams = judged(rows, options.seed)[0], [streamed(rows, seed=seed) for seed in range(RUNS)]
        summaries = {
            "cells": [
                [(kept.points, kept.weights) for kept in map(stream.coreset, SIZES)] for stream in streams
            ],
            "Lucic": [[lucic(rows, size, K, rng) for size in SIZES] for _ in range(RUNS)],
            "uniform": [[uniform(rows, size, K, rng) for size in SIZES] for _ in range(RUNS)],
            "BICO": [[bico(rows, size, K)[:2] for size in SIZES]],
        }
        errors = {
            method: np.array([[judge.errors(*summary) for summary in run] for run in runs])
            for method, runs in summaries.items()
        }
        for position, query in enumerate(("k-means", "Gaussian mixtures")):
            panels[f"{name}: {query}"] = {method: found[..., position] for method, found in errors.items()}
    save_curves(options.output, SIZES, panels, "largest relative error")


if __name__ == "__main__":
    main()
