"""Kernel k-means by the Nyström method: the centres lie in the span of landmarks that are drawn by weight."""

import math

import numpy as np

from corestream.arrays import Floats, Ints, members_by, sums_by
from corestream.geometry.features import Kernel
from corestream.numerics.deferred import scipy
from corestream.numerics.distances import nearest_centers
from corestream.numerics.sampling import Sample, sample_along
from corestream.numerics.seeding import kmeans_plusplus
from corestream.solvers.job import Job
from corestream.solvers.kmeans import best_centers, lloyd
from corestream.solvers.nystrom import FeatureSpan, Tables, column_sums, feature_span

# Lloyd's steps run on as many rows as give this many kernel values, which are kept between steps.
_KEPT_VALUES = 12_000_000
_STEPS = 100
_TOLERANCE = 1e-6
# If those were not all the rows, a few steps on all of them follow, within _STEPPED_VALUES kernel values.
_STEPS_ON_ALL_ROWS = 2
_STEPPED_VALUES = 200_000_000
# Starts are compared in the leading principal components of a rough span, on few rows.
_SEARCH_ROWS = 8192
_SEARCH_ROWS_PER_CENTER = 32
_SPARE_COMPONENTS = 24
_SEARCH_STEPS = 20
_BANDWIDTH_ROWS = 512
_MOST_CELLS = 64


def close_distance(rows: Floats, weights: Floats, job: Job) -> float:
    """A typical squared distance within a cluster: the 1/2k quantile over all pairs of rows.

    About one pair in k lies in one cluster, so this is the median of those.
    """
    if len(rows) < 2:
        return 0.0
    sample = _draw(weights, _BANDWIDTH_ROWS, job)
    pairs = np.outer(sample.weights, sample.weights)[np.triu_indices(len(sample.rows), 1)]
    gaps = scipy.spatial.distance.pdist(rows[sample.rows], "sqeuclidean")
    return float(np.quantile(gaps, 1 / (2 * job.k), weights=pairs + math.ulp(0), method="inverted_cdf"))


def _landmarks(rows: Floats, weights: Floats, count: int, job: Job) -> Floats:
    """Rows drawn by weight, in random order. The draws are spread over cells, so that they leave few gaps."""
    cells = min(count, _MOST_CELLS)
    job.work.spend(2 * cells * rows.size)
    labels, _ = nearest_centers(rows, rows[kmeans_plusplus(rows, weights, cells, job.rng)])
    sample = sample_along(np.argsort(labels, kind="stable"), weights, weights, count, job.rng)
    return rows.take(job.rng.permutation(sample.rows), 0)


def _draw(weights: Floats, count: int, job: Job) -> Sample:
    """Up to `count` rows by weight, in random order."""
    return sample_along(
        job.rng.permutation(len(weights)), weights, weights, min(count, len(weights)), job.rng
    )


def best_in_span(
    kernel: Kernel, rows: Floats, weights: Floats, count: int, starts: int, job: Job
) -> tuple[Floats, Floats, bool]:
    """Up to `count` landmarks, the best centres in their span, and whether Lloyd's steps converged.

    Where the table of all rows and landmarks is too large to keep, every step would have to make it again.
    The clusters are then found in a rough span, and only their centres are placed in the whole one.
    """
    span = feature_span(kernel, _landmarks(rows, weights, count, job), job.work)
    values = len(rows) * len(span.landmarks)
    rough = span if values <= _KEPT_VALUES else span.rough(job.k)
    centers, converged = _descend(rough, rows, weights, starts, job)
    if rough is not span:
        members = members_by(rough.labels(centers, rows))
        centers = span.project(np.array([span.mean(rows[at], weights[at]) for at in members]))
    for _ in range(min(_STEPS_ON_ALL_ROWS, _STEPPED_VALUES // values) if values > _KEPT_VALUES else 0):
        centers, _ = span.lloyd_step(centers, span.tables(rows), span.kernel.own(rows), weights)
    return span.landmarks, centers, converged


def _descend(span: FeatureSpan, rows: Floats, weights: Floats, starts: int, job: Job) -> tuple[Floats, bool]:
    """The best start after Lloyd's steps, on as many rows as have a table that can be kept."""
    sample = _draw(weights, _KEPT_VALUES // len(span.landmarks), job)
    some = rows[sample.rows]
    tables = list(span.tables(some))
    own = span.kernel.own(some)
    # The rows are in random order, so the first of them are a sample too.
    first = [
        (at, table) for at, table in tables if at.start < max(_SEARCH_ROWS, _SEARCH_ROWS_PER_CENTER * job.k)
    ]
    searched = sample.weights[: first[-1][0].stop]
    labels = _best_labels(span, first, searched, starts, job)
    mass = sums_by(labels, searched)
    sums = np.sum([column_sums(table, labels[at], searched[at], len(mass)) for at, table in first], 0)
    centers = span.project(sums[mass > 0] / mass[mass > 0, None])
    cost = np.inf
    converged = False
    for _ in range(_STEPS):
        if converged or not job.work.spend(len(some) * len(span.landmarks) * (len(centers) + 2)):
            break
        last = cost
        centers, cost = span.lloyd_step(centers, tables, own, sample.weights)
        converged = last - cost <= _TOLERANCE * cost
    return centers, converged


def _best_labels(span: FeatureSpan, tables: Tables, weights: Floats, starts: int, job: Job) -> Ints:
    """The best clustering that k-means finds among the embedded rows."""
    some = span.rough(job.k)
    if not len(some.basis):
        return np.zeros(len(weights), np.int64)
    job.work.spend(len(weights) * len(some.basis) ** 2 / 4)
    products = np.hstack([table[some.basis] for _, table in tables])
    embedded = scipy.linalg.solve_triangular(some.factor, products, lower=True, check_finite=False).T
    embedded -= np.average(embedded, 0, weights)
    axes = scipy.linalg.eigh((embedded.T * weights) @ embedded)[1][:, -(job.k + _SPARE_COMPONENTS) :]
    reduced = embedded @ axes
    found = []
    # Features are nearly orthogonal, so seeds say little of each other until the lesser components are cut.
    for width in {max(job.k - 1, 1), job.k + 2}:
        leading = np.ascontiguousarray(reduced[:, -width:])
        labels, _ = nearest_centers(leading, best_centers(leading, weights, job.k, starts, job.rng, job.work))
        centers = lloyd(reduced, weights, _means(reduced.T, labels, weights), _SEARCH_STEPS, job.work)
        labels, squared = nearest_centers(reduced, centers)
        found.append((weights @ squared, labels))
    return min(found, key=lambda pair: pair[0])[1]


def _means(columns: Floats, labels: Ints, weights: Floats) -> Floats:
    """The weighted mean of the columns under each label that occurs."""
    mass = sums_by(labels, weights)
    return column_sums(columns, labels, weights, len(mass))[mass > 0] / mass[mass > 0, None]
