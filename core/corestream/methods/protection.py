"""Protecting small groups: the items that share a value of a tag.

Each row gets a floor on its inclusion probability, so that every group keeps about as many rows however light
it is, or all that it has. The small groups are also strata, so that each one's sample is spread over it.
"""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.tags import Tags
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample

# The floors sum to at most this share of the sample's size.
FLOOR_SHARE = 0.6
# A group's rows in the sample go as (the number of its tag's values) to the minus this. At 0 all groups would
# be equal, and a tag with many values would starve the others. At 1 all tags would be equal.
VALUES_POWER = 0.5
# The probabilities have found their scale when they sum to within this share of the size.
_TOLERANCE = 1e-12
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Protection:
    """Of n rows, in one reduction. Without tags both arrays are None, and it changes nothing."""

    floors: Floats | None = None
    """(n,) the least inclusion probabilities."""
    strata: Ints | None = None
    """(n,) from 1, the small group that sets the row's floor; or 0 if all its groups are large."""

    def probabilities(self, sensitivity: Floats, size: int) -> Floats:
        """clip(scale × sensitivity, floor, 1), with the scale at which they sum to `size`."""
        free = inclusion_probabilities(sensitivity, size)
        if self.floors is None or (free >= self.floors).all():
            return free
        # The sum is piecewise linear in the scale: Newton's steps, kept within a bracket.
        slopes = np.where(free < 1, free, 1e6)
        low = 0.0
        high = scale = 1.0
        for _ in range(_MOST_STEPS):
            scaled = scale * slopes
            probabilities = np.clip(scaled, self.floors, 1)
            excess = probabilities.sum() - size
            if abs(excess) <= _TOLERANCE * size:
                break
            low, high = (low, scale) if excess > 0 else (scale, high)
            scale -= excess / max(float(slopes @ (scaled == probabilities)), _TOLERANCE)
            scale = scale if low < scale < high else (low + high) / 2
        return probabilities

    def stratified(self, order: Ints) -> Ints:
        """A sampling order in which each small group's rows are together, and keep their order."""
        if self.strata is None:
            return order
        return order.take(sort_by_label(self.strata.take(order), self.strata.max() + 1)[0])

    def sample_along(
        self, order: Ints, sensitivity: Floats, weights: Floats, size: int, rng: np.random.Generator
    ) -> Sample:
        """`numerics.sampling.sample_along`, with these floors and strata."""
        return pivotal_sample(
            self.stratified(order), self.probabilities(sensitivity, size), weights, size, rng
        )


UNPROTECTED = Protection()


def protection_for(tags: Tags, weights: Floats, size: int) -> Protection:
    """For a sample of `size` of these rows, which are more than that."""
    counted = [tag.grouped for _, tag in sorted(tags.items()) if tag.is_counted]
    counted = [groups for groups in counted if len(groups.values) > 1]
    if not counted:
        return UNPROTECTED
    # A group's rate is the share of a quota that a unit of its weight gets. A row has its groups' highest.
    rates = np.concatenate(
        [len(groups.values) ** -VALUES_POWER / sums_by(groups.codes, weights) for groups in counted]
    )
    ranking = np.argsort(rates, kind="stable")
    ranks = np.argsort(ranking)
    smallest = np.zeros(len(weights), np.int64)
    start = 0
    for groups in counted:
        np.maximum(smallest, ranks[start : start + len(groups.values)].take(groups.codes), out=smallest)
        start += len(groups.values)
    claims = weights * rates[ranking].take(smallest)
    floors = inclusion_probabilities(claims, max(int(FLOOR_SHARE * size), 1))
    # A group is small if its floors give it more rows than its weight would.
    is_small = sums_by(smallest, floors) > size * sums_by(smallest, weights) / weights.sum()
    return Protection(floors, (is_small.cumsum() * is_small).take(smallest))
