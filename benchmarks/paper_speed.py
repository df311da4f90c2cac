"""Ingest time of the papers' methods beside that of `cells`, through the library."""

import numpy as np
from common import Table, best_seconds, parser, streamed
from inputs import clusters, embeddings
from set_inputs import addresses, sightings, survey


def main():
    rng = np.random.default_rng(parser(__doc__).parse_args().seed)
    cases = [
        ("points, d = 10", "projective", {}, clusters(rng, 1_000_000)),
        ("points, d = 96", "projective", {}, embeddings(rng, 100_000)),
        ("points, d = 2, k = 1 (grid)", "projective", {"k": 1}, clusters(rng, 140_000, 2)),
        ("points, d = 1, k = 2 (grid)", "projective", {"k": 2}, clusters(rng, 140_000, 1)),
        ("sets of 1 to 4 lines, d = 3", "dense", *sightings(140_000, rng)),
        ("pairs of points, d = 2", "dense", *addresses(140_000, rng)),
        ("incomplete points, d = 10", "dense", *survey(140_000, rng)),
    ]
    table = Table("input", "method", "µs per item", "with cells", "ratio")
    for name, method, settings, items in cases:
        settings.pop("dim", None)
        times = [_microseconds(items, method=chosen, **settings) for chosen in (method, "cells")]
        table.row(name, method, *times, times[0] / times[1])


def _microseconds(items, **settings):
    streamed(items[:2500], size=100, **settings).coreset()  # Loads the compiled kernels.
    return best_seconds(lambda: streamed(items, **settings), 2) / len(items) * 1e6


if __name__ == "__main__":
    main()
