"""What ten times the rows, columns, `size` or streams do to processor time and memory."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
from common import Table
from matrix_inputs import Case

from corestream import Stream

# Ten times the work, with room for deeper trees, caches that no longer hold it, and noise.
LINEAR = 16
# A tree of ten times the rows has a few more nodes.
LOGARITHMIC = 4
FLAT = 1.5
_BATCH, _SIZE, _ROWS = 1000, 250, 20_000
_FILE_ROWS, _STREAMS = 300_000, 30


def _filled(case, count, seed):
    """The seconds and the peak megabytes for taking the items and reading the coreset."""
    batches = np.split(case.items(count, seed), count // _BATCH)

    def run():
        stream = Stream(**case.settings)
        for batch in batches:
            stream.add(batch)
        stream.coreset()

    start = time.process_time()
    run()
    seconds = time.process_time() - start
    tracemalloc.start()  # Slows the run, so that is timed without it.
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 2**20])


def _of_library(case, seed):
    small = _filled(case := replace(case, size=_SIZE), _ROWS, seed)
    many = _filled(case, 10 * _ROWS, seed)
    yield "rows", small, many, LINEAR, LOGARITHMIC
    yield "columns", small, _filled(replace(case, dim=10 * case.dim), _ROWS, seed), LINEAR, LINEAR
    yield "size", many, _filled(replace(case, size=10 * _SIZE), 10 * _ROWS, seed), LINEAR, LINEAR


def _of_streams(ways, count, seed):
    """Streams are made, written to, read, listed and deleted. The memory is what Redis needs for them."""
    batch, empty, start = Case().items(100, seed), ways.service.megabytes()[1], ways.clock()
    streams = [ways.client.create(f"many{number}", dim=batch.shape[1]) for number in range(count)]
    for stream in streams:
        stream.add(batch)
        stream.summary()
    assert len(list(ways.client.streams())) == count
    megabytes = ways.service.megabytes()[1] - empty
    for stream in streams:
        stream.delete()
    return np.array([ways.clock() - start, megabytes])


def _of_file(ways, format, count, seed):
    case = Case(dim=2)
    return np.array([ways.reduce(case, [case.items(count, seed)], format), ways.peak_megabytes])


def growth(ways, cases, formats, seed):
    """Prints the table, and gives the lines that grow too fast."""
    table, faults = Table("what", "ten times the", "seconds", "×", "MB", "×"), []

    def line(what, axis, small, large, *limits):
        ratios = large / small
        pairs = [f"{before:.3g} to {after:.3g}" for before, after in zip(small, large, strict=True)]
        table.row(what, axis, pairs[0], ratios[0], pairs[1], ratios[1])
        faults.extend([f"{what} with ten times the {axis}"] * bool((ratios > limits).any()))

    for case in cases:
        for figures in _of_library(case, seed):
            line(f"{case.kind}, {case.method}", *figures)
    line("service", "streams", *(_of_streams(ways, n * _STREAMS, seed) for n in (1, 10)), LINEAR, LINEAR)
    for format in formats:
        line(
            f"reduce {format}",
            "rows",
            *(_of_file(ways, format, n * _FILE_ROWS, seed) for n in (1, 10)),
            LINEAR,
            FLAT,
        )
    return faults
