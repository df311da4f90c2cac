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


def seconds(server, settings, items):
    """Per item: in the library, over HTTP as npy, and over HTTP as JSON."""
    batches = np.split(items, len(items) // BATCH)
    kind = Stream(**settings).snapshot().scheme.kind

    def in_library():
        stream = Stream(**settings)
        for batch in batches:
            stream.add(batch)

    def over_http(bodies, media_type):
        def post():
            stream = server.create(next(NAMES), **settings)
            for body in bodies:
                server.post(stream, body, media_type)

        return best_seconds(post, 2) / (len(bodies) * BATCH)

    texts = [msgspec.json.encode({kind.key: kind.plain(batch)}) for batch in batches[:JSON_BATCHES]]
    return np.array(
        [
            best_seconds(in_library) / len(items),
            over_http([npy(batch) for batch in batches], "application/x-npy"),
            over_http(texts, "application/json"),
        ]
    )


def main():
    options = parser(__doc__, INPUTS).parse_args()
    ways = [f"{way}, {unit}" for way in ("library", "npy", "JSON") for unit in ("ns", "× points")]
    with served() as server:
        table, plain = Table("input", "numbers per item", *ways), {}
        for name in options.inputs:
            rng = np.random.default_rng(options.seed)
            settings, items = INPUTS[name](COUNT, rng)
            numbers = items[0].size
            if numbers not in plain:
                plain[numbers] = seconds(server, *points(COUNT, numbers, rng))
            times = seconds(server, settings, items)
            table.row(name, numbers, *np.c_[times / numbers * 1e9, times / plain[numbers]].ravel())


if __name__ == "__main__":
    main()
