"""Post-stratification: making a sample's weights sum to each group's known total."""

from corestream.arrays import Floats, Ints
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import kernel

# The least factor by which a row's share of its group is multiplied, which keeps weights positive.
_LEAST_FACTOR = 1e-6


@kernel
def post_stratify(weights: Floats, variances: Floats, labels: Ints, totals: Floats) -> tuple[Floats, Floats]:
    """New weights and variances. A group that has no row is left out.

    A row's variance is that of its weight's relative error: 1 - p, for an inclusion probability p. Each
    weight is multiplied by 1 + λ × variance, with one λ ≥ -1 for each group, so a row that was kept for
    certain keeps its weight. Where that cannot meet the total, the whole group is scaled.
    """
    n = len(weights)
    held = zeros(len(totals))
    movable = zeros(len(totals))
    for i in range(n):
        held[labels[i]] += weights[i]
        movable[labels[i]] += weights[i] * variances[i]
    steps = zeros(len(totals))
    for group in range(len(totals)):
        if movable[group] > 1e-12 * totals[group]:
            steps[group] = max((totals[group] - held[group]) / movable[group], -1.0)
    factors = empty(n)
    reached = zeros(len(totals))
    for i in range(n):
        factors[i] = max(1 + steps[labels[i]] * variances[i], _LEAST_FACTOR)
        reached[labels[i]] += weights[i] * factors[i]
    new_weights = empty(n)
    new_variances = empty(n)
    for i in range(n):
        factor = factors[i] * totals[labels[i]] / max(reached[labels[i]], 5e-324)
        new_weights[i] = max(weights[i] * factor, 5e-324)
        # A row whose weight has grown stands for more items that were not seen.
        new_variances[i] = max(variances[i], 1 - (1 - variances[i]) / factor)
    return new_weights, new_variances
