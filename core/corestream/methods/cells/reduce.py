"""Importance sampling (Algorithm B.6) with cheap sensitivities and most of its variance taken out.

1. Embed the items in coordinates. This is the one step that depends on their kind (`embedding.py`).
2. Stratify them into cells, and take each cell's exact moments (`moments.py`).
3. Score each item by an estimate of its sensitivity.
4. Sample along an order in which neighbours are alike.
5. Calibrate the weights to the moments of the cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals, widened
from corestream.data.tags import group_labels
from corestream.kinds import Kind
from corestream.kinds.points import Points
from corestream.methods.base import Reduction
from corestream.methods.cells import points, sets
from corestream.methods.cells.embedding import Embedder, Embedding, Pool
from corestream.methods.cells.moments import Moments
from corestream.methods.tuning import Tuning
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import kd_order, largest_rows
from corestream.numerics.raking import rake, rake_groups
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import LEAST_SHARE, Sample, pivotal_sample, shares
from corestream.numerics.threads import by_halves


@dataclass(frozen=True, eq=False)
class Strata:
    """What is known of a reduction's items before any is sampled."""

    embedding: Embedding
    moments: Moments
    sensitivity: Floats
    """(n,) estimates of the largest share that each item could have of any cost, scaled to sum to 1."""

    def order(self, probabilities: Floats, samples_per_leaf: float) -> Ints:
        """By stratum, and then by a k-d tree whose leaves have about this sum of probabilities."""
        moments = self.moments
        landmarks = self.embedding.landmarks
        rows = moments.offsets if landmarks is None else landmarks.take(moments.order, 0)
        within = kd_order(rows, moments.label_starts, probabilities.take(moments.order), samples_per_leaf)
        return moments.order.take(within)

    def random_queries(self, rng: np.random.Generator) -> Pool:
        return self.embedding.random_queries(rng)


def cells_sample(job: Reduction) -> Sample:
    """Joins repeated items, and then samples the distinct ones."""
    distinct = without_repeats(job.values, job.weights, job.rng, group_labels(job.tags))
    if distinct is None:
        return sample_node(job)
    rows, weights = distinct
    if len(rows) <= job.size:
        return Sample(rows, weights, np.ones(len(rows)))
    sample = sample_node(job.take(rows, weights))
    return replace(sample, rows=rows[sample.rows])


def sample_node(job: Reduction) -> Sample:
    strata = stratify(job)
    probabilities = job.protection.probabilities(_favor_extremes(strata, job), job.size)
    order = job.protection.stratified(strata.order(probabilities, job.tuning.samples_per_leaf))
    sample = pivotal_sample(order, probabilities, job.weights, job.size, job.rng)
    raked = replace(sample, probabilities=job.protection.for_raking(sample.rows, sample.probabilities))
    raked = _rake_to_cells(raked, strata.moments, job.tuning)
    if (costs := strata.embedding.pilot_costs) is not None:
        raked = _rake_to_pilots(raked, costs, job)
    return replace(raked, probabilities=sample.probabilities)


def stratify(job: Reduction) -> Strata:
    embedding = _embedder(job.kind).embed(job)
    moments = Moments(embedding.coordinates, job.weights, embedding.strata, embedding.parts)
    return Strata(embedding, moments, _sensitivities(moments, embedding.scores, job.tuning))


def node_features(
    kind: Kind, values: Reals, weights: Floats, groups: Ints, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats32, Floats]]:
    """What a node was raked on, from its items and its `groups` alone.

    For each group: its rows (m,), their features (m, f), and each feature's ridge relative to its variance.
    """
    if not groups.size:
        return
    weights = shares(weights).clip(LEAST_SHARE)
    cells = np.unique(groups[:, 0], return_inverse=True)[1].astype(np.int32)
    coordinates = _embedder(kind).coordinates(kind.geometry, widened(values), weights, cells, rng)
    features = Moments(coordinates, weights, cells).features(np.arange(len(cells)), Tuning())
    for cell, count in enumerate(features.counts):
        rows = slice(*features.starts[cell : cell + 2])
        yield features.order[rows], features.values[rows, :count], features.ridges[cell, :count]


def _embedder(kind: Kind) -> Embedder:
    return points if isinstance(kind, Points) else sets


def _sensitivities(moments: Moments, scores: Floats, tuning: Tuning) -> Floats:
    """Adds to `scores` the terms that every kind has, which `Tuning` describes, and scales them."""
    cell_factors = moments.weights.clip(LEAST_SHARE) ** (tuning.cell_power - 1)
    terms = np.array([tuning.weight, tuning.cost, tuning.leverage], np.float64)
    _add_terms(
        scores, moments.order, moments.starts, moments.row_weights, moments.lengths, cell_factors, terms
    )
    scores /= scores.sum()
    return scores


@vector_kernel
def _add_terms(
    scores: Floats,
    order: Ints,
    starts: Ints,
    weights: Floats,
    lengths: Floats32,
    cell_factors: Floats,
    terms: Floats,
) -> None:
    costs = leverages = 0.0
    for cell in range(len(cell_factors)):
        for i in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            costs += weights[i] * lengths[i, 0]
            leverages += weights[i] * (1 + lengths[i, 1]) * cell_factors[cell]
    per_cost = terms[1] / costs if costs > 1e-300 else 0.0
    for cell in range(len(cell_factors)):
        per_leverage = terms[2] * cell_factors[cell] / leverages
        for i in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            density = terms[0] + per_cost * lengths[i, 0] + per_leverage * (1 + lengths[i, 1])
            scores[np.uint64(order[i])] += weights[i] * density


def _favor_extremes(strata: Strata, job: Reduction) -> Floats:
    """The sensitivities, with those of the extreme items raised so far that they are sure to be kept."""
    if not len(strata.embedding.extremes):
        return strata.sensitivity
    moments = strata.moments
    sensitivity = strata.sensitivity.copy()
    sensitivity[strata.embedding.extremes] = 1
    sensitivity[moments.order[largest_rows(moments.lengths[:, 1].copy(), job.extremes)]] = 1
    return sensitivity


def _rake_to_cells(sample: Sample, moments: Moments, tuning: Tuning) -> Sample:
    features = moments.features(sample.rows, tuning)
    weights = np.empty(len(sample.rows))

    def rake_half(cells: slice, half: slice, starts: Ints) -> None:
        members = features.order[half]
        weights[members] = rake_groups(
            sample.weights[members],
            sample.probabilities[members],
            features.values[half],
            starts,
            features.totals[cells],
            features.ridges[cells],
            features.counts[cells],
        )

    by_halves(rake_half, features.starts)
    return replace(sample, weights=weights, groups=moments.cells[sample.rows, None].astype(np.int64))


def _rake_to_pilots(sample: Sample, costs: Floats32, job: Reduction) -> Sample:
    """The features are 1, which has no penalty, and each query's cost less its mean of 1."""
    features = np.vstack([np.ones(len(sample.rows), np.float32), costs[:, sample.rows] - 1]).T
    totals = np.r_[1, costs @ job.weights.astype(np.float32) - 1]
    ridges = np.r_[0, np.full(len(costs), job.tuning.pilot_ridge)]
    return replace(sample, weights=rake(sample.weights, sample.probabilities, features, totals, ridges))
