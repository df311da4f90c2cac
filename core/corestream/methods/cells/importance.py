"""Cheap sensitivities: how large a share of some query's cost each row could have."""

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.methods.cells.moments import run_distances
from corestream.methods.cells.pairs import rare_pair_shares
from corestream.methods.cells.partition import Partition
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.distances import nearest_centers
from corestream.numerics.sampling import shares
from corestream.numerics.sketches import FARTHEST
from corestream.numerics.threads import by_halves

# Leverage in the cell, in the component and in the whole; k-means cost; rarity; weight.
SHARES = (1.0, 1.0, 1.0, 2.0, 1.0, 1.0)
# A group's part of a share goes with this power of its weight: 1 is fair to rows, 0 to groups.
GROUP_POWER = 0.5

# Where the rows have rare pairs of departures, those take this part of the whole.
PAIR_SHARE = 0.3
# Rows this far out may lie past the frame's edge, where all look alike. Their true distances get a part.
_WILD = FARTHEST / 1000
WILD_SHARE = 0.1
_OCTAVES = 64


def sensitivities(rows: Floats, weights: Floats, partition: Partition, rng: np.random.Generator) -> Floats:
    """A sum of shares, in the partition's order, that sums to 1.

    The shares are weight; k-means cost; leverage in the row's cell, in its component and over all rows; and
    rarity. Leverage bounds a row's share of the squared distance to any one hyperplane, which is what a thin
    Gaussian measures. But one wild row hides the leverage of a hundred mild ones, which matter once a query
    has a component for the wild one. Rarity sees those: it gives each octave of the pilot's cost a share.
    """
    groups, run_groups = partition.groups, partition.run_groups

    def measured(runs: slice, some: slice, starts: Ints) -> Singles:
        shifts, raw = partition.run_shifts[runs], partition.frame.raw
        return run_distances(partition.offsets[some], starts, groups.whiteners, run_groups[runs], shifts, raw)

    distances = np.hstack(by_halves(measured, partition.starts))
    boosts = np.column_stack([groups.weights[run_groups] ** (GROUP_POWER - 1), np.ones(len(run_groups))])
    parts = np.array(SHARES)
    blend = _blended(
        partition.weights, distances, partition.surprise, partition.starts, boosts, parts / parts.sum()
    )
    if max(np.abs(partition.run_shifts).max(), np.sqrt(distances[-1].max())) > _WILD:
        squared = nearest_centers(rows, partition.frame.origin[None])[1]
        blend = (1 - WILD_SHARE) * blend + WILD_SHARE * shares(weights * squared).take(partition.order)
    pairs = rare_pair_shares(rows, weights, rng)
    return blend if pairs is None else (1 - PAIR_SHARE) * blend + PAIR_SHARE * pairs.take(partition.order)


@vector_kernel
def _blended(
    weights: Floats, distances: Singles, surprise: Singles, starts: Ints, boosts: Floats, parts: Floats
) -> Floats:
    views, n = distances.shape
    exponents, octaves, rarity = surprise.view(np.int32), np.empty(n, np.int64), np.zeros(_OCTAVES)
    for i in range(n):
        octaves[i] = min(max((exponents[i] >> 23 & 255) - 127, 0), _OCTAVES - 1)
        rarity[octaves[i]] += weights[i]
    beyond, total = 0.0, 0.0
    for octave in range(_OCTAVES - 1, -1, -1):
        beyond += rarity[octave]
        if beyond > 0:
            total, rarity[octave] = total + rarity[octave] / beyond, 1 / beyond
    result = np.empty(n)
    for i in range(n):
        result[i] = weights[i] * (parts[views] * rarity[octaves[i]] / total + parts[views + 1])
    for view in range(views):
        least, total = 1.0 if view < views - 1 else 0.0, 0.0
        for run in range(len(boosts)):
            weight, distance, mass = (
                weights[starts[run] : starts[run + 1]],
                distances[view, starts[run] :],
                0.0,
            )
            for i in range(len(weight)):
                mass += weight[i] * (least + distance[i])
            total += boosts[run, view] * mass
        if not 0 < total < np.inf:
            continue
        for run in range(len(boosts)):
            weight, distance = weights[starts[run] : starts[run + 1]], distances[view, starts[run] :]
            out, part = result[starts[run] :], parts[view] * boosts[run, view] / total
            for i in range(len(weight)):
                out[i] += part * weight[i] * (least + distance[i])
    return result
