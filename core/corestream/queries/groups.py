"""Sums over groups of the retained items, with their intervals: for each value of a tag, and for a `where`.

No node was raked to a group, so its error is that of plain sampling. With w an item's weight, v the relative
variance of that weight and c its cost, let t = w √v (c - m). Here m is the group's mean cost if its total
weight is known, and otherwise 0. The variance of the group's sum follows Σ t². Costs are skewed, so the
upper end moves out by the first term of the Edgeworth series. Coverage is measured, not proved.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.node import Node
from corestream.data.tag_input import check_tag_name
from corestream.data.tallies import Tally
from corestream.errors import InvalidInput, TooLarge, shown
from corestream.limits import MAX_COUNTED_VALUES, MAX_GROUP_NUMBERS
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import kernel
from corestream.numerics.deferred import scipy
from corestream.trees.retained import Retained
from corestream.work import Demand, reserve

# The variance is multiplied by this, as each raking to the whole has passed some error between the groups.
# Without it, the intervals of large groups held 92% of the time after a million items.
_RAKING = 1.6
# A group's variance also counts this many items with the pooled variance of all groups, as a few items can
# agree by chance.
_PRIOR_ITEMS = 4.0
# With fewer degrees of freedom than this, the pooled deviation is at least the mean cost.
_FEW = 8
# The upper end allows for this many more items like the group's costliest sampled one.
_MISSED = 2.0
# The relative error that is allowed for in a node's weights, even where nothing was dropped.
_ROUNDING = 1e-6
# The fields of a group beside its shares.
_FIELDS = 8
_PER_NUMBER = Demand(2e-7, 100)


@dataclass(frozen=True, eq=False)
class Sums:
    """For each group."""

    costs: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Grouping:
    """The n retained items, in g groups."""

    tally: Tally
    is_known: bool
    """Whether the tally is exact."""
    labels: Ints
    weights: Floats
    """(n,) they sum to each group's total, if it has an item."""
    variances: Floats
    """(n,) of the weights' relative errors."""
    exact: bool

    def __len__(self) -> int:
        return len(self.tally.weights)

    @cached_property
    def sizes(self) -> Ints:
        """The number of retained items in each group."""
        return np.bincount(self.labels, minlength=len(self))

    def may_lack(self, node: Node, by: str) -> NDArray[np.bool_]:
        """For each group, whether the node may stand for an item of it that is not in its sample."""
        if node.statistics.removed or by not in node.tallies:
            return np.ones(len(self), bool)
        own = node.tallies[by]
        labels = self.tally.positions(own.texts)
        sampled = np.bincount(self.tally.labels(node.items.tag(by)), minlength=len(self))
        return sums_by(labels, own.counts.astype(float), len(self)) > sampled

    def served(self, centers: Ints, k: int) -> Floats:
        """(g, k) the weight that each centre serves, given each item's."""
        return sums_by(self.labels * k + centers, self.weights, len(self) * k).reshape(-1, k)

    def served_in_part(self, rows: slice, weights: Floats) -> Floats:
        """(g, k) the same, given the weight (k, m) that each centre serves of each of these rows."""
        return _sums_of_columns(self.labels[rows], weights, len(self))

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def sums(self, each: Floats, least: float, confidence: float, optimism: float = 0.0) -> Sums:
        """`each` are the items' costs, and `least` the lowest possible. `optimism` is per unit of weight."""
        totals = self.tally.weights
        costs = sums_by(self.labels, self.weights * each, len(self))
        if self.exact:
            return Sums(costs, costs, costs)
        below, above = self._margins(each, least, confidence)
        floor = least * totals if self.is_known else 0.0 if least >= 0 else -np.inf
        lower = np.maximum(costs - below, np.minimum(floor, costs))
        upper = costs + above + optimism * totals
        if (lost := self.sizes == 0).any():
            # Nothing is known of these but their weight. Their items are taken to be like some retained one.
            costs[lost] = totals[lost] * np.average(each, weights=self.weights / self.weights.max())
            lower[lost] = totals[lost] * least
            upper[lost] = totals[lost] * each.max()
        return Sums(costs, np.fmax(lower, -sys.float_info.max), np.fmin(upper, sys.float_info.max))

    def _margins(self, each: Floats, least: float, confidence: float) -> tuple[Floats, Floats]:
        # In these units no square overflows.
        weight_units = np.maximum(self.tally.weights, sys.float_info.min)
        cost_unit = max(each.max(), -each.min(), sys.float_info.min)
        moments = _moments(
            self.labels, self.weights, self.variances, each, 1 / weight_units, 1 / cost_unit, self.is_known
        )
        magnitude, means, masses, fourth_powers, scatter, variance, cubes, largest = moments
        rounding = _ROUNDING * magnitude * cost_unit * weight_units
        skew = np.nan_to_num(cubes / variance).clip(0)

        # The effective number of items, which is lower where their weights are uneven.
        items = np.nan_to_num(masses**2 / fourth_powers, posinf=1)
        freedom = (items - 1).clip(0)
        pooled = np.nan_to_num(scatter / masses) @ items / max(freedom.sum(), 1)
        if freedom.sum() < _FEW:
            pooled = np.maximum(pooled, (means - least / cost_unit) ** 2)
        if self.is_known:
            variance *= items / np.maximum(freedom, 1)
        variance += _PRIOR_ITEMS * pooled * masses / np.maximum(items, 1)

        variance *= _RAKING
        degrees, which = np.unique(np.minimum(freedom + _PRIOR_ITEMS, 100).round(), return_inverse=True)
        factors = scipy.special.stdtrit(degrees, (1 + confidence) / 2)[which]
        shift = (2 * scipy.special.ndtri((1 + confidence) / 2) ** 2 + 1) / 6 * skew
        below = factors * np.sqrt(variance)
        above = factors * np.sqrt(variance + _MISSED * largest**2) + shift
        return below * cost_unit * weight_units + rounding, above * cost_unit * weight_units + rounding

    def fields(self, sums: Sums, served: Floats) -> list[dict[str, Any]]:
        """Those of each group in a reply."""
        weights = served.sum(1, keepdims=True)
        shares = np.divide(served, weights, out=np.zeros_like(served), where=weights > 0).tolist()
        tally = self.tally
        columns = (tally.values, tally.counts, tally.weights, sums.costs, sums.lower, sums.upper, self.sizes)
        return [
            {
                "value": value,
                "count": count,
                "total_weight": weight,
                "cost": cost,
                "lower": lower,
                "upper": upper,
                "retained": size,
                "shares": own if size else None,
            }
            for value, count, weight, cost, lower, upper, size, own in zip(
                *(column.tolist() for column in columns), shares, strict=True
            )
        ]


def check_by(retained: Retained, by: object) -> None:
    """Refuses a tag that cannot be grouped by."""
    check_tag_name(by, retained.scheme.settings.tags)
    if any(map(len, retained.parts)) and by not in retained.tallies:
        raise InvalidInput(
            f"the tag {shown(by)} has more than {MAX_COUNTED_VALUES:,} values, which is too many for by",
            remedy="choose some of them with where",
        )


def check_group_numbers(groups: int, shares: int, remedy: str) -> None:
    if (numbers := groups * (shares + _FIELDS)) > MAX_GROUP_NUMBERS:
        raise TooLarge(
            f"the groups would have {numbers:,} numbers; the limit is {MAX_GROUP_NUMBERS:,}", remedy=remedy
        )
    reserve(_PER_NUMBER * numbers)


def group_by(retained: Retained, by: str) -> Grouping:
    """The groups of a counted tag. There must be an item."""
    tally = retained.tallies[by]
    labels = retained.labels(by)
    is_known = retained.has_exact_tally(by)
    weights, variances = retained.post_stratified([by] if is_known else [])
    if (chosen := retained.selection) and not is_known and chosen.whole.has_exact_tally(by):
        # The totals of this tag over all items also say something of those that match.
        names = [by, *(name for name in chosen.strata if name != by)]
        fitted, variances = (each[chosen.rows] for each in chosen.whole.post_stratified(names))
        counts = np.maximum(retained.multiplicities * (fitted / weights), 1)
        weights = fitted * (retained.head.total_weight / fitted.sum())
        tally = Tally(
            tally.values, sums_by(labels, counts).round().astype(np.int64), sums_by(labels, weights)
        )
    return Grouping(tally, is_known, labels, weights, variances, retained.exact)


def one_group(retained: Retained) -> Grouping:
    """All the items that a `where` has left."""
    weights = np.concatenate([part.weights for part in retained.parts])
    tally = Tally(np.array([None]), np.array([retained.head.count]), np.array([retained.head.total_weight]))
    labels = np.zeros(len(weights), np.int64)
    return Grouping(tally, not retained.estimates, labels, weights, retained.weight_variances, retained.exact)


@kernel
def _moments(
    labels: Ints,
    weights: Floats,
    variances: Floats,
    each: Floats,
    per_weight: Floats,
    per_cost: float,
    centred: bool,
) -> Floats:
    """(8, g) the sums of each group that `_margins` names. With s = w √v, they are in turn: Σ w |c|, the mean
    cost of the items that were not seen, Σ s², Σ s⁴, Σ s² (c - mean)², Σ t², Σ t³ and the largest t."""
    sums = zeros((len(per_weight), 8))
    unseen = zeros(len(per_weight))
    for i in range(len(labels)):
        group = labels[i]
        weight = weights[i] * per_weight[group]
        sums[group, 0] += weight * abs(each[i] * per_cost)
        sums[group, 1] += weight * variances[i] * (each[i] * per_cost)
        unseen[group] += weight * variances[i]
    for group in range(len(unseen)):
        sums[group, 1] /= max(unseen[group], 5e-324)
    for i in range(len(labels)):
        if variances[i] > _ROUNDING**2:
            group = labels[i]
            scale = weights[i] * per_weight[group] * np.sqrt(variances[i])
            residual = scale * (each[i] * per_cost - sums[group, 1])
            term = residual if centred else scale * each[i] * per_cost
            sums[group, 2] += scale * scale
            sums[group, 3] += (scale * scale) * (scale * scale)
            sums[group, 4] += residual * residual
            sums[group, 5] += term * term
            sums[group, 6] += term * term * term
            sums[group, 7] = max(sums[group, 7], term)
    return sums.T


@kernel
def _sums_of_columns(labels: Ints, table: Floats, groups: int) -> Floats:
    sums = zeros((len(table), groups))
    for j in range(len(table)):
        for i in range(len(labels)):
            sums[j, labels[i]] += table[j, i]
    return sums.T
