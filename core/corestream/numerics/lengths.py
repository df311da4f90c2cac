"""Rows scaled to length 1, for the cosine metric. This has no kernel, because clients run it too."""

import numpy as np

from corestream.arrays import Ints, Reals

# A length within this many units in the last place of 1 is 1. So scaling twice is the same as scaling once.
_ROUNDING_UNITS = 8


def zero_rows(rows: Reals) -> Ints:
    suspects = np.flatnonzero(rows[:, 0] == 0)
    return suspects[~rows[suspects].any(1)]


def unit_rows(rows: Reals) -> Reals:
    """Finite rows other than zero, scaled in their own type. If all have length 1, they are not copied."""
    floats = np.finfo(rows.dtype)
    with np.errstate(over="ignore", under="ignore"):
        squared = np.einsum("nd,nd->n", rows, rows)
    extreme = np.flatnonzero((squared < floats.tiny / floats.eps**2) | np.isinf(squared))
    lengths = np.sqrt(squared)
    lengths[np.abs(lengths - 1) <= _ROUNDING_UNITS * floats.eps] = 1
    if (lengths == 1).all():
        return rows
    lengths[extreme] = 1
    unit: Reals = rows / lengths[:, None]
    if len(extreme):  # Their squares overflow, or lose digits.
        unit[extreme] = unit_rows(rows[extreme] / np.abs(rows[extreme]).max(1, keepdims=True))
    return unit
