"""Plots of error against size, one panel for each input."""

import matplotlib.pyplot as plt
import numpy as np

STYLES = {
    "cells": ("#0072b2", "o"),
    "projective": ("#d55e00", "s"),
    "dense": ("#d55e00", "s"),
    "Lucic": ("#009e73", "^"),
    "BICO": ("#cc79a7", "d"),
    "uniform": ("#666666", "x"),
}


def save_curves(path, sizes, errors, label):
    """`errors[input][method]` is (runs, sizes). Lines are medians, and bands the middle half of the runs."""
    columns = 2 if len(errors) == 4 else len(errors)
    rows = len(errors) // columns
    figure, panels = plt.subplots(
        rows, columns, figsize=(3.9 * columns, 3.2 * rows), layout="constrained", squeeze=False
    )
    for panel, (name, by_method) in zip(panels.flat, errors.items(), strict=True):
        for method, runs in by_method.items():
            color, marker = STYLES[method]
            low, median, high = np.quantile(runs, [0.25, 0.5, 0.75], 0)
            panel.plot(sizes, median, color=color, marker=marker, markersize=4, label=method)
            panel.fill_between(sizes, low, high, color=color, alpha=0.15, linewidth=0)
        panel.set(title=name, xscale="log", yscale="log", xlabel="items in the summary")
        panel.grid(alpha=0.25)
    for panel in panels[:, 0]:
        panel.set_ylabel(label)
    panels[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=90)
