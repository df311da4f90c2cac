"""Local search for k centres that cover items within a radius, on a table of distances."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel

# Each swap tries this many of the candidates that would cover an uncovered item.
TRIES = 12


@vector_kernel
def swap_until_covered(
    table: Floats, limit: float, chosen: Ints, weights: Floats, spare: float, urgency: Floats, draws: Floats
) -> int:
    """Swaps `chosen` rows of `table` (candidates, items) until at most `spare` weight is left uncovered.

    An item is covered by an entry below `limit`. Each swap takes a row of `draws` (swaps, 2) and covers
    the most `urgency`. With nothing to spare, an item grows more urgent while it is uncovered, which leads
    out of local optima. Returns the swaps made, or -1 if they were not enough.
    """
    count, n = table.shape
    covers, owners, losses = np.zeros(n, np.int64), np.zeros(n, np.int64), np.empty(len(chosen))
    for j in range(len(chosen)):
        for i in range(n):
            within = table[chosen[j], i] < limit
            covers[i] += within
            owners[i] += j * within  # The one centre's number, wherever exactly one covers.
    newest = -1
    for swap in range(len(draws)):
        left, urgent = 0.0, 0.0
        for i in range(n):
            if covers[i] == 0:
                left += weights[i]
                urgency[i] += spare == 0
                urgent += urgency[i]
        if left <= spare:
            return swap
        target, urgent = 0, urgent * draws[swap, 0]
        for i in range(n):
            if covers[i] == 0 and urgent >= 0:
                target, urgent = i, urgent - urgency[i]
        best, added, dropped, tried = -np.inf if spare == 0 else 0.0, -1, -1, 0
        for turn in range(count):
            c = (int(draws[swap, 1] * count) + turn) % count
            if not table[c, target] < limit:
                continue
            row, gain = table[c], 0.0
            losses[:] = 0.0
            for i in range(n):
                if row[i] < limit:
                    gain += urgency[i] if covers[i] == 0 else 0.0
                elif covers[i] == 1:
                    losses[owners[i]] += urgency[i]
            for j in range(len(chosen)):
                if gain - losses[j] > best and (j != newest or losses[j] == 0):
                    best, added, dropped = gain - losses[j], c, j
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
