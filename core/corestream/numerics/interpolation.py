"""Linear interpolation in a table, for many unordered arguments."""

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import kernel

_BLOCK = 256


@kernel
def interpolate(arguments: Floats, xs: Floats, ys: Floats) -> Floats:
    """As `np.interp`, for two or more sorted `xs`. Of equal ones the last counts, so the function may step.

    A block's bisections take their steps together and without branches, which is several times as fast.
    """
    values = empty(len(arguments))
    lows = empty(_BLOCK, np.uint64)
    for start in range(0, len(arguments), _BLOCK):
        block = arguments[start : start + _BLOCK]
        for i in range(len(block)):
            lows[i] = 0
        width = len(xs) - 1
        while width > 1:
            half = np.uint64(width // 2)
            for i in range(len(block)):
                lows[i] += half * np.uint64(xs[lows[i] + half] <= block[i])
            width -= width // 2
        for i in range(len(block)):
            low = np.int64(lows[i])
            part = 1.0
            if block[i] < xs[low + 1]:
                part = (block[i] - xs[low]) / (xs[low + 1] - xs[low]) if block[i] > xs[low] else 0.0
            values[start + i] = (
                (1 - part) * ys[low] + part * ys[low + 1] if ys[low] != ys[low + 1] else ys[low]
            )
    return values
