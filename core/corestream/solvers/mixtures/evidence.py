"""What the retained rows show: how many observed items stand behind each of them."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.numerics.repeats import group_copies
from corestream.solvers.job import Job
from corestream.solvers.mixtures.columns import ColumnScales, column_scales

# A weight counts as whole if it is this close to a whole number, and small enough for that to tell.
_WHOLE_TOLERANCE = 1e-6
_LARGEST_COUNT = 1e12
# Besides the rows that repeat by chance, this share of the distinct rows may be repeated readings.
_REPEATED_READINGS = 0.05
# Where weights are not counts, fewer copies of a row than this only add weight, as a weight of 3 would.
_LEAST_BLOCK = 30
# Weights are uneven if most items have less than this share of the mean.
_UNEVEN = 0.75
# Among uneven weights, at most this many of the heaviest rows can count as blocks of copies.
_MOST_BLOCKS = 10
_LEAST_RATE = 1e-12
_TINY = 1e-200


@dataclass(frozen=True, eq=False)
class Observations:
    """Distinct weighted rows."""

    rows: Floats
    """(n, d)."""
    weights: Floats
    """(n,), which sum to 1."""
    item_weights: Floats
    """(n,) each row's weight over the number of times that it was observed. Sampling raises it."""
    sampling_rates: Floats
    """(n,) the effective items per unit of weight in each row's node, relative to the greatest."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def effective_items(self) -> float:
        """Kish's effective sample size, (Σw)² / Σw², over the observed items."""
        return float(1 / (self.weights @ self.item_weights))

    def subset(self, chosen: Ints | slice, probabilities: Floats | float = 1.0) -> "Observations":
        """The `chosen` rows, which were drawn with these probabilities. Their weights again sum to 1."""
        weights = self.weights[chosen] / probabilities
        total = weights.sum()
        item_weights = self.item_weights[chosen] / probabilities / total
        return Observations(self.rows[chosen], weights / total, item_weights, self.sampling_rates[chosen])

    def evened(self, power: float = 1.0) -> "Observations":
        """The same rows, with each node counting by its effective items in place of its weight.

        Buffered rows and young nodes are most of what is retained, but have little of the weight. Unless the
        stream drifts, they show a shape as well as any other rows. A `power` below 1 goes part of the way.
        """
        return self.subset(slice(None), self.sampling_rates**-power)


def read_evidence(job: Job) -> tuple[Observations, ColumnScales]:
    """The job's rows in order of arrival, with equal rows joined, and the scales of their columns."""
    firsts, groups = group_copies(job.items.values)
    rows = job.items.take(firsts).values64
    weights = np.maximum(sums_by(groups, job.items.weights / job.items.weights.sum()), _TINY)
    scales = column_scales(rows, weights)
    item_weights = weights / _times_observed(job, rows, groups, scales)
    return Observations(rows, weights, item_weights, _sampling_rates(job)[firsts]), scales


def _sampling_rates(job: Job) -> Floats:
    """For each item, Σw / Σw² over its node or the buffer, relative to the greatest."""
    parts = [part.weights for part in job.retained.parts if len(part)]
    typical = np.array([weights @ (weights / weights.sum()) for weights in parts])
    return np.repeat(np.maximum(typical.min() / typical, _LEAST_RATE), list(map(len, parts)))


def _times_observed(job: Job, rows: Floats, groups: Ints, scales: ColumnScales) -> Floats:
    """How many observed items each of the distinct `rows` holds. The scale of the weights does not matter."""
    retained = job.retained
    weights = np.concatenate([part.weights for part in retained.parts])
    if retained.exact:
        copies = np.bincount(groups).astype(float)
        counts = _as_counts(sums_by(groups, weights), rows, scales)
        if counts is None:
            return np.where(copies >= _LEAST_BLOCK, copies, 1)
        # Copies on a grid are separate observations. Elsewhere, a common factor is a table sent again.
        return np.maximum(counts, copies) if scales.gridded else counts
    # Reductions join equal rows. Weight × inclusion probability undoes the sampling, and leaves the weight
    # of the copies that were joined.
    assert retained.statistics is not None
    joined = weights * retained.inclusion
    item_weight = retained.statistics.weight / retained.statistics.count
    if np.average(joined < _UNEVEN * item_weight, weights=1 / retained.inclusion) > 0.5:
        # A heavy row may then be a single item, unless it stands out even among the heaviest.
        item_weight = max(item_weight, np.sort(sums_by(groups, joined))[-_MOST_BLOCKS:][0])
    return sums_by(groups, np.maximum(np.floor(joined / item_weight + 0.25), 1))


def _as_counts(weights: Floats, rows: Floats, scales: ColumnScales) -> Floats | None:
    """How often each row occurred, if that is what the weights say.

    They do in a histogram, and in a table whose equal rows were counted. A coreset's or a survey's weights
    do not, nor do the populations of towns: each of those rows is one observation, however much it weighs.
    """
    if scales.gridded and _is_whole(weights):
        counts = np.round(weights)
        return np.asarray(counts / np.gcd.reduce(counts.astype(np.int64)))
    counts = weights / np.maximum(weights.min(), weights.max() / _LARGEST_COUNT)
    if scales.gridded or (
        _is_whole(counts) and _can_repeat(float(np.mean(counts > 1.5)), rows, scales.steps)
    ):
        return np.asarray(np.maximum(counts.round(), 1))
    return None


def _can_repeat(share: float, rows: Floats, steps: Floats) -> bool:
    """Whether this share of the distinct rows can have occurred more than once.

    Where rows are equal by chance, more of them are nearly equal: they share a cell that is two steps wide.
    """
    if share <= _REPEATED_READINGS:
        return True
    widths = np.where(steps > 0, 2 * steps, 1)
    # The quarter keeps values of the grid away from the cells' edges.
    _, cells = group_copies(np.where(steps > 0, np.floor(rows / widths + 0.25), rows))
    return bool(share <= _REPEATED_READINGS + np.mean(np.bincount(cells)[cells] > 1))


def _is_whole(weights: Floats) -> bool:
    if weights.min() < 0.5 or weights.max() >= _LARGEST_COUNT:
        return False
    return bool(np.abs(weights - weights.round()).max() < _WHOLE_TOLERANCE)
