"""Ingest of sets, lines and incomplete rows per input number, over that of points with as many numbers."""

import itertools

import msgspec
import numpy as np
from common import Table, best_seconds, parser
from serving import npy, served
from set_inputs import INPUTS, points

from corestream import Stream

COUNT, BATCH, JSON_BATCHES = 260_000, 10_000, 7
NAMES = map(str, itertools.count())


def runs(server, settings, items):
    """Functions that ingest the items in the library, as npy and as JSON, each with its count of numbers."""
    batches = np.split(items, len(items) // BATCH)
    kind = Stream(**settings).snapshot().scheme.kind
    arrays = [npy(batch) for batch in batches]
    texts = [msgspec.json.encode({kind.key: kind.plain(batch)}) for batch in batches[:JSON_BATCHES]]

    def in_library():
        stream = Stream(**settings)
        for batch in batches:
            stream.add(batch)

    def over_http(bodies, media_type):
        stream = server.create(next(NAMES), **settings)
        for body in bodies:
            server.post(stream, body, media_type)

    return [
        (in_library, items.size),
        (lambda: over_http(arrays, "application/x-npy"), items.size),
        (lambda: over_http(texts, "application/json"), len(texts) * batches[0].size),
    ]


def main():
    options = parser(__doc__, INPUTS).parse_args()
    ways = [f"{way}, {unit}" for way in ("library", "npy", "JSON") for unit in ("ns", "× points")]
    with served() as server:
        table = Table("input", "numbers per item", *ways)
        for name in options.inputs:
            rng = np.random.default_rng(options.seed)
            settings, items = INPUTS[name](COUNT, rng)
            both = runs(server, settings, items) + runs(server, *points(COUNT, items[0].size, rng))
            # They take turns, so that a busy moment does not fall on one of them alone.
            turns = [[best_seconds(run, 1) / numbers for run, numbers in both] for _ in range(3)]
            ours, plain = np.min(turns, 0).reshape(2, -1)
            table.row(name, items[0].size, *np.c_[ours * 1e9, ours / plain].ravel())


if __name__ == "__main__":
    main()
