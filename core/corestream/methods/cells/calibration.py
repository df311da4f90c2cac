"""Raking a sample to the moments of each component and each cell."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.methods.cells.partition import CELL, COMPONENT, Partition
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import runs_of
from corestream.numerics.raking import raked_groups
from corestream.numerics.sampling import Sample
from corestream.numerics.threads import by_halves

# Times features per kept row. Second moments explain less of a cost than first ones, so they pull less.
LINEAR_RIDGE = 0.3
QUADRATIC_RIDGE = 1.0
# The most columns at which a component, or a cell, is raked on the product of every pair.
PAIRED_COLUMNS = {COMPONENT: 12, CELL: 4}
ROWS_PER_FEATURE = 1.5


def calibrated(sample: Sample, partition: Partition) -> Sample:
    """The sample, in the partition's order, with weights that match the moments of the groups.

    A query's cost is nearly quadratic within a group, so this leaves only the error at the groups' edges.
    """
    runs = np.searchsorted(partition.starts, sample.rows, side="right") - 1
    for view in (COMPONENT, CELL):
        sample = replace(sample, weights=_raked(sample, runs, partition, view))
    return replace(sample, groups=partition.run_groups[:, [CELL, COMPONENT]].take(runs, 0))


def _raked(sample: Sample, runs: Ints, partition: Partition, view: int) -> Floats:
    order, starts = runs_of(partition.run_groups[:, view].take(runs), len(partition.groups.weights))
    plan, weights = _plan(np.diff(starts), partition, view), np.empty(len(order))

    def rake(groups: slice, some: slice, cuts: Ints) -> None:
        kept = order[some]
        offsets = partition.offsets.take(sample.rows[kept], 0) + partition.run_shifts[:, view].take(
            runs[kept], 0
        )
        features = _features(offsets, cuts, plan.whiteners[groups], plan.metrics[groups], *plan.pairs)
        targets = plan.totals[groups], plan.ridges[groups], plan.widths[groups]
        weights[kept] = raked_groups(
            sample.weights[kept], sample.probabilities[kept], features, cuts, *targets
        )

    by_halves(rake, starts)
    return weights


class _Plan(NamedTuple):
    """For each group: how to make features, in rising order of detail, and what to rake them to."""

    whiteners: Floats
    metrics: Floats
    pairs: tuple[Ints, Ints]
    totals: Floats
    ridges: Floats
    widths: Ints
    """How many of the features the group has enough rows for."""


def _plan(counts: Ints, partition: Partition, view: int) -> _Plan:
    groups, d, live = partition.groups, partition.offsets.shape[1], np.flatnonzero(counts)
    whiteners, spreads = np.zeros_like(groups.whiteners), np.zeros_like(groups.whiteners)
    spreads[live] = (
        groups.whiteners[live] @ groups.covariances[live] @ groups.whiteners[live].transpose(0, 2, 1)
    )
    real = spreads.diagonal(axis1=1, axis2=2) > 0.5  # The other directions hold only rounding error.
    whiteners = groups.whiteners * real[:, :, None]
    spreads *= real[:, :, None] & real[:, None, :]
    raw = partition.frame.raw**2
    inertia = groups.covariances.diagonal(axis1=1, axis2=2) @ raw

    paired = d <= PAIRED_COLUMNS[view]
    first, second = np.diag_indices(d if paired or view == COMPONENT else 0)
    if paired:
        first, second = np.hstack([(first, second), np.triu_indices(d, 1)])
    metrics = raw / np.where(inertia > 0, inertia, 1)[:, None]
    lengths = [np.ones(len(counts)), inertia > 0, np.trace(spreads, axis1=1, axis2=2)]
    means = np.column_stack([*lengths, np.zeros((len(counts), d)), spreads[:, first, second]])

    tiers = np.array([0, 1, 3, 3 + d, min(3 + 2 * d, means.shape[1]), means.shape[1]])
    widths = tiers[np.searchsorted(ROWS_PER_FEATURE * (tiers - 1), counts, side="right") - 1]
    ridges = np.repeat(
        [0.01, LINEAR_RIDGE, LINEAR_RIDGE * d, QUADRATIC_RIDGE * len(first)], [1, 2, d, len(first)]
    )
    totals, ridges = means * groups.weights[:, None], ridges / np.maximum(counts, 1)[:, None]
    return _Plan(whiteners, metrics, (first, second), totals, ridges, widths)


@vector_kernel
def _features(
    offsets: Floats, starts: Ints, whiteners: Floats, metrics: Floats, first: Ints, second: Ints
) -> Singles:
    """1, the raw and the whitened squared length, the whitened coordinates, and their given products."""
    m, d = offsets.shape
    features = np.empty((m, 3 + d + len(first)), np.float32)
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        if start == end:
            continue
        whitened = np.dot(offsets[start:end], whiteners[group].T)
        for i in range(end - start):
            white, out, raw, length = whitened[i], features[start + i], 0.0, 0.0
            for c in range(d):
                raw += metrics[group, c] * offsets[start + i, c] ** 2
                length += white[c] ** 2
                out[3 + c] = white[c]
            out[0], out[1], out[2] = 1, min(raw, 1e30), length
            for pair in range(len(first)):
                out[3 + d + pair] = white[np.uint64(first[pair])] * white[np.uint64(second[pair])]
    return features
