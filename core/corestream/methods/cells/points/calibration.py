"""Raking a sample to the moments of each component and then of each cell.

A query's cost is nearly quadratic within a group, so this leaves only the error at the groups' edges.

Let x be a row less its group's mean, and z the same whitened. Its features, from coarse to fine, are:

    1;   ‖x‖² in raw units, and ‖z‖²;   each zᵢ;   each zᵢ²;   each zᵢzⱼ.

A group is raked on as many of these five tiers as it has sampled rows for.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.methods.cells.points.partition import CELL, COMPONENT, Partition
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.raking import rake_groups
from corestream.numerics.sampling import Sample
from corestream.numerics.threads import by_halves

# Ridge penalty = this × features of that sort / sampled rows. Second moments explain less of a cost than
# first ones, so they are matched less closely.
WEIGHT_RIDGE = 0.01
LINEAR_RIDGE = 0.3
QUADRATIC_RIDGE = 1.0
# The products zᵢzⱼ are features up to this many columns. Past it, components keep each zᵢ², and cells do not.
MAX_COLUMNS_FOR_PRODUCTS = {COMPONENT: 12, CELL: 4}
# A group needs this many sampled rows for each feature after the first.
ROWS_PER_FEATURE = 1.5


def calibrate(sample: Sample, partition: Partition) -> Sample:
    """The sample with raked weights. Its rows are positions in the partition's order."""
    runs = np.searchsorted(partition.starts, sample.rows, side="right") - 1
    for grouping in (COMPONENT, CELL):
        sample = replace(sample, weights=_rake_grouping(sample, runs, partition, grouping))
    return replace(sample, groups=partition.run_groups[:, [CELL, COMPONENT]].take(runs, 0))


def _rake_grouping(sample: Sample, runs: Ints, partition: Partition, grouping: int) -> Floats:
    order, starts = sort_by_label(partition.run_groups[:, grouping].take(runs), len(partition.groups.weights))
    plan = _plan(np.diff(starts), partition, grouping)
    weights = np.empty(len(order))

    def rake_half(groups: slice, half: slice, half_starts: Ints) -> None:
        members = order[half]
        shifts = partition.run_shifts[:, grouping].take(runs[members], 0)
        centered = partition.offsets.take(sample.rows[members], 0) + shifts
        weights[members] = rake_groups(
            sample.weights[members],
            sample.probabilities[members],
            _features(
                centered, half_starts, plan.whitenings[groups], plan.raw_metrics[groups], *plan.products
            ),
            half_starts,
            plan.totals[groups],
            plan.ridges[groups],
            plan.feature_counts[groups],
        )

    by_halves(rake_half, starts)
    return weights


class _Plan(NamedTuple):
    """For each group: how to make its features, and what to rake them to."""

    whitenings: Floats
    raw_metrics: Floats
    """(groups, d) such that raw_metric @ x² is the raw squared length, scaled to a mean of 1."""
    products: tuple[Ints, Ints]
    """The i and the j of each zᵢzⱼ."""
    totals: Floats
    ridges: Floats
    feature_counts: Ints


def _plan(counts: Ints, partition: Partition, grouping: int) -> _Plan:
    """`counts` are the sampled rows of each group. Groups of other groupings have none."""
    groups = partition.groups
    d = partition.offsets.shape[1]

    # The covariance of z is the identity. Directions of mere rounding error fall short, and are dropped.
    used = np.flatnonzero(counts)
    z_covariances = np.zeros_like(groups.whitenings)
    z_covariances[used] = (
        groups.whitenings[used] @ groups.covariances[used] @ groups.whitenings[used].transpose(0, 2, 1)
    )
    varying = z_covariances.diagonal(axis1=1, axis2=2) > 0.5
    whitenings = groups.whitenings * varying[:, :, None]
    z_covariances *= varying[:, :, None] & varying[:, None, :]

    raw_squares = partition.frame.to_raw**2
    inertia = groups.covariances.diagonal(axis1=1, axis2=2) @ raw_squares
    raw_metrics = raw_squares / np.where(inertia > 0, inertia, 1)[:, None]

    all_products = d <= MAX_COLUMNS_FOR_PRODUCTS[grouping]
    first, second = np.diag_indices(d if all_products or grouping == COMPONENT else 0)
    if all_products:
        first, second = np.hstack([(first, second), np.triu_indices(d, 1)])
    means = np.column_stack(
        [
            np.ones(len(counts)),
            inertia > 0,
            np.trace(z_covariances, axis1=1, axis2=2),
            np.zeros((len(counts), d)),
            z_covariances[:, first, second],
        ]
    )

    features = means.shape[1]
    tier_ends = np.array([0, 1, 3, 3 + d, min(3 + 2 * d, features), features])
    feature_counts = tier_ends[np.searchsorted(ROWS_PER_FEATURE * (tier_ends - 1), counts, side="right") - 1]
    ridges = np.repeat(
        [WEIGHT_RIDGE, LINEAR_RIDGE, LINEAR_RIDGE * d, QUADRATIC_RIDGE * len(first)], [1, 2, d, len(first)]
    )
    totals = means * groups.weights[:, None]
    return _Plan(
        whitenings,
        raw_metrics,
        (first, second),
        totals,
        ridges / np.maximum(counts, 1)[:, None],
        feature_counts,
    )


@vector_kernel
def _features(
    centered: Floats, starts: Ints, whitenings: Floats, raw_metrics: Floats, first: Ints, second: Ints
) -> Floats32:
    """The features of rows that are sorted by group."""
    m, d = centered.shape
    features = empty((m, 3 + d + len(first)), np.float32)
    whitened = empty((m, d))
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        np.dot(centered[start:end], whitenings[group].T, whitened[start:end])
        for position in range(start, end):
            i = np.uint64(position)
            raw_length = length = 0.0
            for c in range(d):
                raw_length += raw_metrics[group, c] * centered[i, c] ** 2
                length += whitened[i, c] ** 2
                features[i, 3 + c] = whitened[i, c]
            features[i, 0] = 1
            features[i, 1] = min(raw_length, 1e30)
            features[i, 2] = length
            for pair in range(len(first)):
                product = whitened[i, np.uint64(first[pair])] * whitened[i, np.uint64(second[pair])]
                features[i, np.uint64(3 + d + pair)] = product
    return features
