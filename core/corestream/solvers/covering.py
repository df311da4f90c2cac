"""Local search for k centres that cover items within a radius, on a table of distances."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel

# Each swap tries this many of the candidates that would cover an uncovered item.
TRIES = 12


@vector_kernel
def swap_until_covered(
    table: Floats,
    limit: float,
    chosen: Ints,
    weights: Floats,
    outlier_weight: float,
    penalties: Floats,
    draws: Floats,
) -> int:
    """Swaps `chosen` rows of `table` (candidates, items) until at most `outlier_weight` is left uncovered.

    An item is covered by an entry below `limit`. Each swap takes a row of `draws` (swaps, 2), picks an
    uncovered item by its penalty, and covers it so that the uncovered penalties fall most. With no outliers
    allowed, an item's penalty grows while it is uncovered, which leads out of local optima.
    Returns the swaps made, or -1 if they were not enough.
    """
    count, n = table.shape
    covers = np.zeros(n, np.int64)
    owners = np.zeros(n, np.int64)
    losses = np.empty(len(chosen))
    for j in range(len(chosen)):
        for i in range(n):
            within = table[chosen[j], i] < limit
            covers[i] += within
            owners[i] += j * within  # The one centre's number, wherever exactly one covers.
    newest = -1
    for swap in range(len(draws)):
        left = 0.0
        uncovered_penalty = 0.0
        for i in range(n):
            if covers[i] == 0:
                left += weights[i]
                penalties[i] += outlier_weight == 0
                uncovered_penalty += penalties[i]
        if left <= outlier_weight:
            return swap
        target = 0
        uncovered_penalty = uncovered_penalty * draws[swap, 0]
        for i in range(n):
            if covers[i] == 0 and uncovered_penalty >= 0:
                target = i
                uncovered_penalty = uncovered_penalty - penalties[i]
        best = -np.inf if outlier_weight == 0 else 0.0
        added = -1
        dropped = -1
        tried = 0
        for turn in range(count):
            c = (int(draws[swap, 1] * count) + turn) % count
            if not table[c, target] < limit:
                continue
            row = table[c]
            gain = 0.0
            losses[:] = 0.0
            for i in range(n):
                if row[i] < limit:
                    gain += penalties[i] if covers[i] == 0 else 0.0
                elif covers[i] == 1:
                    losses[owners[i]] += penalties[i]
            for j in range(len(chosen)):
                if gain - losses[j] > best and (j != newest or losses[j] == 0):
                    best = gain - losses[j]
                    added = c
                    dropped = j
            tried += 1
            if tried == TRIES:
                break
        newest = dropped if len(chosen) > 1 else -1
        if added >= 0:
            for i in range(n):
                change = int(table[added, i] < limit) - int(table[chosen[dropped], i] < limit)
                covers[i] += change
                owners[i] += dropped * change
            chosen[dropped] = added
    return -1
