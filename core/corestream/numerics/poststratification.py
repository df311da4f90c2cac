"""Post-stratification: making a sample's weights sum to each group's known total."""

import numpy as np

from corestream.arrays import Floats, Ints, sums_by

# The least factor by which a row's share of its group is multiplied, which keeps weights positive.
_LEAST_FACTOR = 1e-6


def post_stratify(weights: Floats, variances: Floats, labels: Ints, totals: Floats) -> tuple[Floats, Floats]:
    """New weights and variances. A group that has no row is left out.

    A row's variance is that of its weight's relative error: 1 - p, for an inclusion probability p. Each
    weight is multiplied by 1 + λ × variance, with one λ ≥ -1 for each group, so a row that was kept for
    certain keeps its weight. Where that cannot meet the total, the whole group is scaled.
    """
    groups = len(totals)
    movable = sums_by(labels, weights * variances, groups)
    shortfall = totals - sums_by(labels, weights, groups)
    steps = np.divide(shortfall, movable, out=np.zeros(groups), where=movable > 1e-12 * totals).clip(-1)
    factors = np.maximum(1 + steps.take(labels) * variances, _LEAST_FACTOR)
    reached = sums_by(labels, weights * factors, groups)
    factors *= np.divide(totals, reached, out=np.ones(groups), where=reached > 0).take(labels)
    # A row whose weight has grown stands for more items that were not seen.
    return np.maximum(weights * factors, 5e-324), np.maximum(variances, 1 - (1 - variances) / factors)
