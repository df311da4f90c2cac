"""Finds equal rows."""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import kernel


def distinct_rows(rows: Floats) -> tuple[Ints, Ints]:
    """One place for each distinct row, and for each row the number of its kind among those.

    The order is that of a 64-bit hash: as good as random, and the same however the rows were ordered.
    """
    hashes = _hashes((rows + 0.0).view(np.uint64))  # The sum turns -0 into 0.
    order = np.argsort(hashes)
    opens = np.r_[True, np.diff(hashes[order]) != 0]
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(opens) - 1
    return order[opens], groups


@kernel
def _hashes(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        state = np.uint64(0)
        for word in words[i]:  # SplitMix64's step, fed with each word.
            state = (state ^ word) + np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state ^= state >> np.uint64(31)
        hashes[i] = state
    return hashes
