"""Cheap sensitivities: estimates of the largest share that each row could have of any query's cost.

A row's sensitivity is a weighted mean of six terms, each scaled to sum to 1 over the rows. With w its weight:

- Leverage in its cell, in its component and in the whole: w × (1 + squared Mahalanobis distance). This bounds
  the row's share of the squared distance to any one hyperplane, which is what a thin Gaussian measures.
- k-means cost: w × squared distance from the mean of its cell, in raw units.
- Rarity: w / the weight of all rows whose pilot cost is in the same power of two, or a higher one. One
  extreme outlier hides the leverage of a hundred mild ones, which matter once a query has a component for the
  extreme one. Rarity still sees them.
- Weight: w.
"""

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, sums_by
from corestream.methods.cells.points.pairs import rare_pair_shares
from corestream.methods.cells.points.partition import Partition
from corestream.methods.cells.points.runs import group_distances
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.distances import nearest_centers
from corestream.numerics.pilot_models import MAX_COORDINATE
from corestream.numerics.sampling import shares
from corestream.numerics.threads import by_halves

# Of the six terms, in the order above.
TERM_WEIGHTS = (1.0, 1.0, 1.0, 2.0, 1.0, 1.0)
# A group's part of a leverage term grows as its weight to this power. 1 treats rows alike, and 0 groups.
GROUP_POWER = 0.5
# If there are rare pairs (`pairs.py`), they get this share of the total.
PAIR_SHARE = 0.3
# Clipped coordinates make extreme outliers look alike. So if any coordinate passes _OUTLIER_COORDINATE, this
# share of the total goes by w × the true squared distance from the origin.
OUTLIER_SHARE = 0.1
_OUTLIER_COORDINATE = MAX_COORDINATE / 1000
_MAX_EXPONENT = 63


def sensitivities(rows: Floats, weights: Floats, partition: Partition, rng: np.random.Generator) -> Floats:
    """(n,) in the partition's order, with a sum of 1. `rows` and `weights` are in the input's order."""
    groups = partition.groups
    run_groups = partition.run_groups

    def measure_half(runs: slice, half: slice, starts: Ints) -> Floats32:
        return group_distances(
            partition.offsets[half],
            starts,
            groups.whitenings,
            run_groups[runs],
            partition.run_shifts[runs],
            partition.frame.to_raw,
        )

    distances = np.hstack(by_halves(measure_half, partition.starts))
    run_factors = np.column_stack([groups.weights[run_groups] ** (GROUP_POWER - 1), np.ones(len(run_groups))])
    *distance_shares, rarity_share, weight_share = shares(np.array(TERM_WEIGHTS))
    result = _rarity_and_weight(partition.weights, partition.pilot_costs, rarity_share, weight_share)
    _add_distance_terms(
        result, partition.weights, distances, partition.starts, run_factors, np.array(distance_shares)
    )

    if max(np.abs(partition.run_shifts).max(), np.sqrt(distances[-1].max())) > _OUTLIER_COORDINATE:
        _, squared = nearest_centers(rows, partition.frame.origin[None])
        result = (1 - OUTLIER_SHARE) * result + OUTLIER_SHARE * shares(weights * squared).take(
            partition.order
        )
    pairs = rare_pair_shares(rows, weights, rng)
    return result if pairs is None else (1 - PAIR_SHARE) * result + PAIR_SHARE * pairs.take(partition.order)


def _rarity_and_weight(weights: Floats, costs: Floats32, rarity_share: float, weight_share: float) -> Floats:
    """The last two terms."""
    # Bits 23 to 30 of a positive float32 are 127 + ⌊log₂⌋. Level 0 has the highest costs.
    levels = (127 + _MAX_EXPONENT - (costs.view(np.int32) >> 23)).clip(0, _MAX_EXPONENT).astype(np.int64)
    masses = sums_by(levels, weights)
    tails = masses.cumsum()
    tails[tails == 0] = np.inf
    total = (masses / tails).cumsum()[-1]
    per_weight: Floats = rarity_share * (1 / tails) / total + weight_share
    return weights * per_weight.take(levels)


@vector_kernel
def _add_distance_terms(
    result: Floats,
    weights: Floats,
    distances: Floats32,
    starts: Ints,
    run_factors: Floats,
    term_shares: Floats,
) -> None:
    """Adds the first four terms: run factor × w × (1 + distance), without the 1 for the k-means cost."""
    terms = len(distances)
    for term in range(terms):
        base = 1.0 if term < terms - 1 else 0.0
        total = 0.0
        for run in range(len(run_factors)):
            first = np.uint64(starts[run])
            mass = 0.0
            for i in range(starts[run + 1] - starts[run]):
                row = first + np.uint64(i)
                mass += weights[row] * (base + distances[term, row])
            total += run_factors[run, term] * mass
        if not 0 < total < np.inf:
            continue
        for run in range(len(run_factors)):
            first = np.uint64(starts[run])
            scale = term_shares[term] * run_factors[run, term] / total
            for i in range(starts[run + 1] - starts[run]):
                row = first + np.uint64(i)
                result[row] += scale * weights[row] * (base + distances[term, row])
