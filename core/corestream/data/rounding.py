"""A node's weights and inclusion probabilities, rounded to values that take few bytes to store.

A node is rounded when it is made, and the byte format loses nothing. So a node in memory equals a stored one.
"""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.node import Node

# The odds against inclusion are 0, or a float with three bits of mantissa between 2^-6 and 2^26.
_CODES = np.arange(255, 0, -1)
INCLUSION_LEVELS: Floats = 1 / (1 + np.append(np.ldexp(8.0 + _CODES % 8, _CODES // 8 - 9), 0))
"""The 256 inclusion probabilities that a byte stands for, rising to 1."""

_FLOAT32 = np.finfo(np.float32)


def inclusion_codes(inclusion: Floats) -> Ints:
    """The position of the nearest of INCLUSION_LEVELS. Only 1 itself is rounded to 1, as it means certain."""
    # Past the first 49, the bits of a float64 are its exponent and three bits of its mantissa.
    odds = ((1 - inclusion) / inclusion.clip(1e-30)).view(np.int64)
    steps = ((odds + 2**48) >> 49) - 8 * (1023 - 6)
    return 255 - np.where(inclusion < 1, steps.clip(1, 255), 0)


def rounded(node: Node) -> Node:
    items = replace(node.items, weights=_rounded_weights(node.items.weights, node.inclusion))
    return replace(node, items=items, inclusion=INCLUSION_LEVELS[inclusion_codes(node.inclusion)])


def _rounded_weights(weights: Floats, inclusion: Floats) -> Floats:
    """Weights with the same sum, most of which fit float32.

    Items that were kept for certain keep their weights. The heaviest other one takes up all the rounding.
    """
    free = np.flatnonzero((inclusion < 1) & (weights > _FLOAT32.tiny) & (weights < _FLOAT32.max))
    result = weights.copy()
    if len(free):
        before = weights[free]
        result[free] = before.astype(np.float32)
        result[free[before.argmax()]] += (before - result[free]).sum()
    return result
