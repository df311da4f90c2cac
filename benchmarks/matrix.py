"""Ingest across kinds, methods, formats, interfaces, batch sizes and widths, and how its cost grows.

Each part is a slice of that cross. An option replaces one axis of the chosen parts, so any cell can be run:

    matrix.py batches --kind line_sets --method dense --way "HTTP csv" --dim 100 --rows 100
"""

import argparse
import itertools
import math
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from common import Table
from matrix_growth import growth
from matrix_inputs import FORMATS, KINDS, Case
from matrix_ways import COMMANDS, FLOORS, REQUESTS, WAYS, PastLimit, Ways, cpu_clock
from serving import served

from corestream import Stream
from corestream.limits import linf_routine
from corestream.methods import METHODS
from corestream_client import Client

DIMS, ROWS = (2, 10, 100, 768), (1, 100, 10_000, 1_000_000)
EVERY_METHOD = ("cells", "projective", "grid", "dense", "sensitivity", "uniform")
AXES = {"kind": ["points"], "method": ["cells"], "way": ["library"], "dim": [10], "rows": [10_000]}
# What differs from AXES, and the axis that runs across the table.
PARTS = {
    "batches": ({"way": REQUESTS | FLOORS, "rows": ROWS}, "rows"),
    "widths": ({"way": REQUESTS, "dim": (2, 100, 768), "rows": (100, 10_000)}, "dim"),
    "large": ({"way": ["library", "HTTP npy", "client"], "dim": (2, 100, 768), "rows": ROWS[-1:]}, "dim"),
    "kinds": ({"kind": list(KINDS)[1:], "way": REQUESTS}, "kind"),
    "methods": ({"kind": KINDS, "method": EVERY_METHOD, "way": ["reduction"], "dim": DIMS}, "dim"),
    "commands": ({"way": COMMANDS, "rows": (100, 1_000_000)}, "rows"),
}
GROWTH = [*((kind, "cells") for kind in KINDS), ("points", "projective"), ("point_sets", "dense")]
HEADINGS = {"dim": "d = {}", "rows": "rows: {:,}"}
_MOST_BATCHES = 20


def exists(case):
    if case.method == "grid":
        return case.kind == "points" and linf_routine(case.dim, 1) == "grid"
    return case.method in METHODS[case.kind]


class Matrix:
    def __init__(self, ways, options):
        self.ways, self.options = ways, options
        self.warm = cache(self.warm)

    def warm(self, kind, method, way):
        """Loads the code that the way and the method need."""
        case = Case(kind, method, 2 if method == "grid" else 10, size=50)
        items = case.items(case.scheme.schedule.leaf, self.options.seed)
        if way == "library":
            stream = Stream(**case.settings)
            for _ in range(3):
                stream.add(items)
            stream.coreset()
        elif way not in COMMANDS:
            WAYS[way](self.ways, case, [items if way == "client" else items[:1]])

    def milliseconds(self, case, way, rows):
        """The mean for a batch. Batches of a size that fills a leaf soon are sent until one is full."""
        if rows * case.numbers > self.options.most_numbers:
            return "not run"
        count = 1 if way in COMMANDS else min(math.ceil(case.scheme.schedule.leaf / rows), _MOST_BATCHES)
        for first in (way, "library" if way.startswith(("library", "reduction")) else "client"):
            self.warm(case.kind, case.method, first)
        batches = np.split(case.items(count * rows, self.options.seed), count)
        try:  # A first run also pays for memory that the process has not used before.
            runs = [WAYS[way](self.ways, case, batches) for _ in range(1 if way in COMMANDS else 2)]
        except PastLimit:
            return "past the limit"
        return min(runs) / count * 1e3

    def chosen(self, axes):
        return {axis: list(getattr(self.options, axis) or values) for axis, values in (AXES | axes).items()}

    def part(self, name):
        axes, across = self.chosen(PARTS[name][0]), PARTS[name][1]
        down = [axis for axis in axes if axis != across and len(axes[axis]) > 1] or ["way"]
        lines = {line: {} for line in itertools.product(*(axes[axis] for axis in down))}
        order = ("kind", "dim", "rows", "method", "way")  # Cells with the same items follow one another.
        for values in itertools.product(*(axes[axis] for axis in order)):
            cell = dict(zip(order, values, strict=True))
            case = Case(cell["kind"], cell["method"], cell["dim"])
            if exists(case) and (case.kind == "points" or cell["way"] not in FLOORS):
                figure = self.milliseconds(case, cell["way"], cell["rows"])
                lines[tuple(cell[axis] for axis in down)][cell[across]] = figure
        table = Table(*down, *map(HEADINGS.get(across, "{}").format, axes[across]))
        for line, figures in lines.items():
            if figures:
                table.row(*line, *(figures.get(value, "") for value in axes[across]))

    def growth(self):
        axes, chosen = self.chosen({}), self.options.kind or self.options.method
        pairs = itertools.product(axes["kind"], axes["method"]) if chosen else GROWTH
        cases = list(filter(exists, itertools.starmap(Case, pairs)))
        for case in cases:
            self.warm(case.kind, case.method, "library")
        formats = [format for format in FORMATS if f"reduce {format}" in (self.options.way or COMMANDS)]
        return growth(self.ways, cases, formats, self.options.seed)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    every = [*PARTS, "growth"]
    parser.add_argument("parts", nargs="*", default=every, help=f"of {', '.join(every)}; all by default")
    parser.add_argument("--kind", nargs="+", choices=KINDS)
    parser.add_argument("--method", nargs="+", choices=EVERY_METHOD)
    parser.add_argument("--way", nargs="+", choices=WAYS, metavar="WAY", help=", ".join(WAYS))
    parser.add_argument("--dim", nargs="+", type=int)
    parser.add_argument("--rows", nargs="+", type=int, help="in a batch or a file")
    parser.add_argument("--most-numbers", type=float, default=1e8, help="larger batches are not run")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(every):
        parser.error(f"there is no part {unknown.pop()}")
    return options


def main():
    options, faults = arguments(), []
    with (
        served() as service,
        Client(str(service.http.base_url)) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name in options.parts:
            clock = cpu_clock(service) if options.cpu or name == "growth" else time.perf_counter
            matrix, start = Matrix(Ways(service, client, Path(folder), clock), options), time.perf_counter()
            print(f"\n## {name}")
            if name == "growth":
                faults = matrix.growth()
            else:
                matrix.part(name)
            print(f"\nThis part took {time.perf_counter() - start:.0f} s.")
    if faults:
        sys.exit(f"these grow faster than the job needs: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
