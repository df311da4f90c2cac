"""Protecting small groups: the items that share a value of a tag.

Each row gets a floor on its inclusion probability, so that every group keeps about as many rows however light
it is, or all that it has. The small groups are also strata, so that each one's sample is spread over it.
"""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.tags import Tags
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample

# The floors sum to this share of a node's size. At 0.6 the error on the whole stream doubles.
FLOOR_SHARE = 0.45
# In the served coreset they take only what gives each value about SERVED_ROWS rows, but at least this share.
LEAST_SERVED_SHARE = 0.25
SERVED_ROWS = 3
# Within a group, this share of the floors goes by sensitivity, which steadies the group's cost. The rest goes
# by weight, which steadies its shares.
BY_SENSITIVITY = 0.4
# A group's rows in the sample go as (the number of its tag's values) to the minus this. At 0 all groups would
# be equal, and a tag with many values would starve the others. At 1 all tags would be equal.
VALUES_POWER = 0.5
# The probabilities have found their scale when they sum to within this share of the size.
_TOLERANCE = 1e-12
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Protection:
    """Of n rows, in one reduction."""

    groups: Ints
    """(n,) the smallest group that each row is in."""
    claims: Floats
    """(n,) the row's share of that group's weight × the group's quota."""
    places: int
    """The sum of the floors. With 0, as without tags, nothing is protected and the arrays are empty."""
    strata: Ints
    """For each group, a number from 1 if it is small, and otherwise 0."""

    def probabilities(self, sensitivity: Floats, size: int) -> Floats:
        """clip(scale × sensitivity, floor, 1), with the scale at which they sum to `size`."""
        free = inclusion_probabilities(sensitivity, size)
        if not self.places:
            return free
        ratios = sums_by(self.groups, self.claims) / np.maximum(sums_by(self.groups, free), _TOLERANCE**2)
        claims = (1 - BY_SENSITIVITY) * self.claims + free * (BY_SENSITIVITY * ratios).take(self.groups)
        floors = inclusion_probabilities(claims, self.places)
        # The sum is piecewise linear in the scale: Newton's steps, kept within a bracket.
        slopes = np.where(free < 1, free, 1e6)
        low = 0.0
        high = scale = 1.0
        for _ in range(_MOST_STEPS):
            scaled = scale * slopes
            probabilities = np.clip(scaled, floors, 1)
            excess = probabilities.sum() - size
            if abs(excess) <= _TOLERANCE * size:
                break
            low, high = (low, scale) if excess > 0 else (scale, high)
            scale -= excess / max(float(slopes @ (scaled == probabilities)), _TOLERANCE)
            scale = scale if low < scale < high else (low + high) / 2
        return probabilities

    def strata_of(self, rows: slice) -> Ints | None:
        """The stratum of each of these rows, if any group is small."""
        return self.strata.take(self.groups[rows]) if self.strata.any() else None

    def stratified(self, order: Ints) -> Ints:
        """A sampling order in which each small group's rows are together, and keep their order."""
        if (strata := self.strata_of(slice(None))) is None:
            return order
        return order.take(sort_by_label(strata.take(order), self.strata.max() + 1)[0])

    def for_raking(self, rows: Ints, probabilities: Floats) -> Floats:
        """The probabilities of some rows, with 1 for those of small groups, so that raking leaves them alone.

        Raking lightens heavy rows more often than light ones, which would move weight into the small groups.
        """
        return (
            np.where(self.strata.take(self.groups[rows]), 1, probabilities) if self.places else probabilities
        )

    def sample_along(
        self, order: Ints, sensitivity: Floats, weights: Floats, size: int, rng: np.random.Generator
    ) -> Sample:
        """`numerics.sampling.sample_along`, with these floors and strata."""
        return pivotal_sample(
            self.stratified(order), self.probabilities(sensitivity, size), weights, size, rng
        )


UNPROTECTED = Protection(np.empty(0, np.int64), np.empty(0), 0, np.empty(0, np.int64))


def protection_for(
    tags: Tags, weights: Floats, size: int, served: bool = False, uncounted: Container[str] = ()
) -> Protection:
    """For a sample of `size` of these rows, which are more than that."""
    counted = [tag.grouped for name, tag in sorted(tags.items()) if name not in uncounted and tag.is_counted]
    # With one value, or one for each row, no group is smaller than another.
    counted = [groups for groups in counted if 1 < len(groups.values) < len(weights)]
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
    share = FLOOR_SHARE
    if served:
        values = np.array([len(groups.values) for groups in counted])
        needed = SERVED_ROWS * (values ** (1 - VALUES_POWER)).sum() * values.max() ** VALUES_POWER
        share = np.clip(needed / size, LEAST_SERVED_SHARE, FLOOR_SHARE)
    places = int(share * size)
    if not places:
        return UNPROTECTED
    # A group is small if its floors give it more rows than its weight would, of the places that are left.
    floors = inclusion_probabilities(claims, places)
    is_small = sums_by(smallest, floors) > (size - places) * sums_by(smallest, weights) / weights.sum()
    return Protection(smallest, claims, places, is_small.cumsum() * is_small)
