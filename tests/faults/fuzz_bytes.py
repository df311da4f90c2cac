"""Damaged exports and stored records, with their checksums made good so that they reach the parsers.

`python tests/faults/fuzz_bytes.py -max_total_time=300` searches with atheris and takes libFuzzer's options.
test_fuzzed_bytes.py runs the same check on seeded damage.
"""

import inspect
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import xxhash

from corestream import DamagedData, Incompatible, InvalidInput, Stream
from corestream.methods.schedule import FixedBudget
from corestream.trees import codec

LABEL_BYTES, FRAME_BYTES = 14, 22
NOW = 1_900_000_800.0
WINDOW = {"bucket_seconds": 60, "keep_buckets": 10}
STREAMS = [
    ({}, ()),
    ({"retain": True}, ()),
    ({"window": WINDOW}, ()),
    ({"window": WINDOW, "retain": True}, ()),
    ({"kind": "incomplete_points"}, ()),
    ({"kind": "point_sets", "set_size": 2}, (2,)),
    ({"kind": "line_sets", "set_size": 1}, (1, 2)),
]
TREES = [
    "export_reader",
    "merging",
    "lineage",
    "numbering",
    "forest",
    "transaction",
    "segments",
    "tree",
    "windows",
    "deletion",
    "deletion_log",
]


def filled(choice, seed):
    settings, shape = STREAMS[choice]
    stream = Stream(dim=2, size=4, k=2, method="uniform", clock=lambda: NOW, **settings)
    stream.add(np.random.default_rng(seed).normal(size=(3, *shape, 2)), [1, 2, 0], ids=["a", 1, "c"])
    return stream


@cache
def samples():
    """A byte that chooses the stream, then a sound export that has passed through one merge.

    A larger byte also has the stream hold the sound export first.
    """
    found = []
    for choice, (settings, _) in enumerate(STREAMS):
        stream = filled(choice, 1)
        # Leaves of 4 items and nodes of 2, so that a short export has a node as well as segments.
        stream._scheme = replace(stream._scheme, schedule=FixedBudget(served=4, leaf=4, per_node=2))
        stream.add(np.random.default_rng(3).normal(size=(5, *STREAMS[choice][1], 2)))
        stream.merge(filled(choice, 2).export())
        if settings.get("retain"):
            stream.delete_items(indices=[4, 9])
        found.append(bytes([choice]) + stream.export())
    return found


def as_replacement(sample):
    return bytes([sample[0] + len(STREAMS)]) + sample[1:]


def resealed(data):
    """The label before each record gives its end."""
    data, start = bytearray(data), LABEL_BYTES
    while start + FRAME_BYTES <= len(data):
        end = start + int.from_bytes(data[start - 8 : start], "little")
        data[start + 6 : start + FRAME_BYTES] = xxhash.xxh3_128_digest(data[start + FRAME_BYTES : end])
        start = end + LABEL_BYTES
    return bytes(data)


def is_merged(sample):
    """Raises unless the export is refused and changes nothing, or else leaves a stream that works."""
    choice, data = sum(sample[:1]) % len(STREAMS), resealed(sample[1:])
    for record in data.split(codec.MAGIC)[2::2]:
        for decode in (codec.decode_head, codec.decode_part):
            with suppress(DamagedData):
                decode(codec.MAGIC + record)
    stream = filled(choice, 0)
    if replaces := sum(sample[:1]) >= len(STREAMS):
        stream.merge(samples()[choice][1:])
    try:
        stream.merge(data, overwrite=replaces)
    except (InvalidInput, Incompatible):
        assert stream.info().version == 1 + replaces
        return False
    count = stream.info().count
    assert stream.merge(data).count == count >= 3
    if stream.settings.retain:
        assert stream.delete_items(indices=[0]).count == count - 1
    coreset, summary = stream.coreset(), stream.summary()
    assert np.isclose(coreset.weights.sum(), summary.total_weight)
    assert len(set(coreset.indices)) == len(coreset)
    assert np.isfinite(stream.evaluate({"type": "kmeans", "centers": [[0, 0]]}).cost)
    assert Stream.restore(stream.export(), lambda: NOW).info().count == summary.count
    return True


if __name__ == "__main__":
    import atheris

    # Not the whole package, since numba cannot compile instrumented code.
    for module in (
        codec,
        sys.modules["corestream.reads.view"],
        *(sys.modules[f"corestream.trees.{name}"] for name in TREES),
    ):
        for owner in (module, *filter(inspect.isclass, vars(module).values())):
            for function in filter(inspect.isfunction, vars(owner).values()):
                if function.__code__.co_filename == module.__file__:
                    atheris.instrument_func(function)

    def mutated(data, most, seed):
        """Mostly in place, since bytes that move spoil every length around them."""
        if seed % 8 == 0 or not data:
            return atheris.Mutate(data, most)
        at = seed // 8 % len(data)
        few = atheris.Mutate(data[at : at + 8], 8)
        return (data[:at] + few + data[at + len(few) :])[:most]

    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate([*samples(), *map(as_replacement, samples())]):
            assert is_merged(sample)
            Path(corpus, str(number)).write_bytes(sample)
        limits = ["-timeout=20", "-rss_limit_mb=1500", f"-artifact_prefix={tempfile.gettempdir()}/"]
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], corpus], is_merged, custom_mutator=mutated)
        atheris.Fuzz()
