"""Rows that occur more than once, which one row can stand for with no error at all."""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import kernel

_PROBES = 1024
# With fewer repeats among the probes, a search of all rows would not repay its time.
_WORTHWHILE = 8


def without_repeats(values: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Ints, Floats] | None:
    """The first of each distinct item and the weight of all its copies, or None if repeats are rare."""
    bits = values.reshape(len(values), -1).view(np.uint64)
    probes = (
        np.unique(rng.integers(len(values), size=_PROBES))
        if len(values) > _PROBES
        else np.arange(len(values))
    )
    if len(probes) - len(_distinct(bits[probes], weights[probes])[0]) < min(_WORTHWHILE, len(probes) / 64):
        return None
    return _distinct(bits, weights)


@kernel
def _distinct(bits: NDArray[np.uint64], weights: Floats) -> tuple[Ints, Floats]:
    n, d = bits.shape
    slots = 2
    while slots < 2 * n:
        slots *= 2
    table, firsts, sums, found = np.full(slots, -1, np.int32), np.empty(n, np.int64), np.zeros(n), 0
    for i in range(n):
        code = np.uint64(0)
        for c in range(d):
            code = (code ^ bits[i, c] ^ (bits[i, c] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(code >> np.uint64(33)) & (slots - 1)
        while table[slot] >= 0:
            differences, other = 0, firsts[table[slot]]
            for c in range(d):
                differences += bits[i, c] != bits[other, c]
            if not differences:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot], firsts[found], found = found, i, found + 1
        sums[table[slot]] += weights[i]
    return firsts[:found], sums[:found]
