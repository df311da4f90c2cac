"""Kernel k-means by the Nyström method: the centres lie in the span of landmarks that are drawn by weight."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.linalg import cho_solve, eigh, solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import pdist

from corestream.arrays import Floats, Ints, sums_by
from corestream.errors import InvalidInput
from corestream.fits.base import Fit, Found, Job, relative, too_few_items
from corestream.fits.local_search import best_centers, lloyd
from corestream.fits.work import Work
from corestream.kinds import require_points
from corestream.limits import MAX_MAGNITUDE, MAX_QUERY_NUMBERS
from corestream.numerics.distances import nearest_centers
from corestream.numerics.repeats import distinct_rows
from corestream.numerics.sampling import Sample, sample_along
from corestream.numerics.seeding import seed_rows
from corestream.queries.base import check_query_size
from corestream.queries.kernel_kmeans import (
    MAX_LANDMARKS,
    Gamma,
    Kernel,
    KernelKMeansQuery,
    WithKernel,
    nearest_in_features,
)

# Lloyd's steps run on as many rows as give this many kernel values, which are kept between steps.
_KEPT_VALUES = 12_000_000
_STEPS = 100
_TOLERANCE = 1e-6
# Where not all rows are kept, a few steps on all of them follow, which make at most this many values.
_STEPS_ON_ALL_ROWS = 2
_STEPPED_VALUES = 200_000_000
# A rough span has this many landmarks. Starts are compared in its leading principal components, on few rows.
_ROUGH_LANDMARKS = 384
_SEARCH_ROWS = 8192
_SEARCH_ROWS_PER_CENTER = 32
_SPARE_COMPONENTS = 24
_SEARCH_STEPS = 20
# A landmark with less than this part of its feature outside the others' span adds only rounding.
_DEPENDENT = 1e-12
_BANDWIDTH_ROWS = 512
_MOST_CELLS = 64
# Passes over all rows, those that price the model included, and the part of the work that they may take.
_PASSES = 6
_PASS_SHARE = 0.6

Tables = Iterable[tuple[slice, Floats]]


class KernelKMeansFit(WithKernel, Fit):
    """k-means in a kernel's feature space, which can follow curved clusters."""

    type: Literal["kernel_kmeans"] = "kernel_kmeans"
    gamma: Gamma | None = None
    """Chosen from the data unless given."""
    n_landmarks: int | None = Field(default=None, ge=1, le=MAX_LANDMARKS)
    """The default is the square root of the stream's count. No more than the distinct retained rows."""

    def search(self, job: Job) -> Found:
        require_points(job.retained.scheme.settings, "kernel k-means")
        firsts, groups = distinct_rows(job.items.values)
        rows, weights = job.items.values[firsts], relative(sums_by(groups, job.items.weights))
        kernel = self.function(self.gamma or self._gamma(rows, weights, job))
        count, notes = self._landmark_count(job, *rows.shape)
        if not kernel.own(rows).max() < MAX_MAGNITUDE:
            raise InvalidInput("the polynomial kernel overflows on this data; lower gamma, coef0 or degree")
        span = _span(kernel, _landmarks(rows, weights, count, job), job.work)
        centers, converged = _centers(span, rows, weights, self.n_init, job)
        model = KernelKMeansQuery(
            kernel=self.kernel,
            gamma=kernel.gamma,
            degree=kernel.degree,
            coef0=None if kernel.degree is None else kernel.coef0,
            landmarks=span.landmarks.tolist(),
            coefficients=centers.tolist(),
        )
        return Found(model, converged, notes + too_few_items(job.k, len(centers)))

    def lighter(self, model: KernelKMeansQuery) -> Self:
        count = min(len(model.landmarks), _rough_count(len(model.coefficients)))
        return super().lighter(model).model_copy(update={"gamma": model.gamma, "n_landmarks": count})

    def _gamma(self, rows: Floats, weights: Floats, job: Job) -> float:
        """One over a typical squared length, or for RBF over a typical squared distance within a cluster.

        With k clusters about one pair in k shares one, so that distance is the 1/2k quantile over pairs.
        """
        if self.kernel == "polynomial":
            squared = np.average(np.einsum("nd,nd->n", rows, rows), weights=weights)
        elif len(rows) > 1:
            sample = _drawn(weights, _BANDWIDTH_ROWS, job)
            pairs = np.outer(sample.weights, sample.weights)[np.triu_indices(len(sample.rows), 1)]
            gaps = pdist(rows[sample.rows], "sqeuclidean")
            squared = np.quantile(gaps, 1 / (2 * job.k), weights=pairs + math.ulp(0), method="inverted_cdf")
        else:
            squared = 0
        return 1 / max(float(squared), 1e-300) if squared else 1.0

    def _landmark_count(self, job: Job, n: int, d: int) -> tuple[int, tuple[str, ...]]:
        k = min(job.k, n)
        each = _PASSES * n * _pair_work(d, k) / _PASS_SHARE
        wanted = self.n_landmarks or max(math.isqrt(job.retained.head.count - 1) + 1, 2 * k)
        count, notes = min(wanted, n), tuple[str, ...]()
        if self.n_landmarks is None:
            most = max(k, min(MAX_LANDMARKS, MAX_QUERY_NUMBERS // max(d, k), int(job.work.limit / each)))
            if count > most:
                count, notes = most, (f"the limits of work and size allow {most} landmarks, not {count}",)
        elif count < wanted:
            notes = (f"n_landmarks is {wanted}, but only {n} distinct rows are retained",)
        check_query_size("the model", count * max(d, k))
        job.work.require(count * each, "lower n_landmarks or k")
        return count, notes


def _rough_count(k: int) -> int:
    return max(_ROUGH_LANDMARKS, 2 * k)


def _pair_work(d: int, k: int) -> float:
    return 16 + d / 2 + k / 4


def _landmarks(rows: Floats, weights: Floats, count: int, job: Job) -> Floats:
    """Rows drawn by weight, in random order. The draws are spread over cells, so that they leave few gaps."""
    cells = min(count, _MOST_CELLS)
    job.work.spend(2 * cells * rows.size)
    labels, _ = nearest_centers(rows, rows[seed_rows(rows, weights, cells, job.rng)])
    sample = sample_along(np.argsort(labels, kind="stable"), weights, weights, count, job.rng)
    return rows.take(job.rng.permutation(sample.rows), 0)


def _drawn(weights: Floats, count: int, job: Job) -> Sample:
    """Up to `count` rows by weight, in random order."""
    return sample_along(
        job.rng.permutation(len(weights)), weights, weights, min(count, len(weights)), job.rng
    )


@dataclass(frozen=True, eq=False)
class _Span:
    """The span of the landmarks' features. A centre is a row of coefficients, one for each landmark."""

    kernel: Kernel
    landmarks: Floats
    basis: Ints
    """The landmarks that span it, each the farthest from the span of those before."""
    factor: Floats
    """The lower Cholesky factor of their kernel matrix."""
    work: Work

    def tables(self, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        for part, table in self.kernel.tables(self.landmarks, rows):
            self.work.spend(table.size * _pair_work(rows.shape[1], 0))
            yield part, table

    def rough(self, k: int) -> "_Span":
        """The span of a few of the landmarks, which tells k clusters apart nearly as well."""
        count = _rough_count(k)
        return self if len(self.landmarks) <= count else _span(self.kernel, self.landmarks[:count], self.work)

    def mean(self, rows: Floats, weights: Floats) -> Floats:
        """(m,) the products of the rows' mean feature with the landmarks."""
        return np.asarray(sum(table @ weights[at] for at, table in self.tables(rows)) / weights.sum())

    def labels(self, centers: Floats, rows: Floats) -> Ints:
        norms, own = self._norms(centers), self.kernel.own(rows)
        return np.concatenate(
            [nearest_in_features(centers, norms, table, own[at])[0] for at, table in self.tables(rows)]
        )

    def _norms(self, centers: Floats) -> Floats:
        return np.asarray(((centers[:, self.basis] @ self.factor) ** 2).sum(1))

    def projected(self, means: Floats) -> Floats:
        """The centres nearest to the mean features that have these (k, m) products with the landmarks."""
        centers = np.zeros_like(means)
        if len(self.basis):
            centers[:, self.basis] = cho_solve(
                (self.factor, True), means[:, self.basis].T, check_finite=False
            ).T
        return centers

    def stepped(self, centers: Floats, tables: Tables, own: Floats, weights: Floats) -> tuple[Floats, float]:
        """One of Lloyd's steps, and the cost before it."""
        norms = self._norms(centers)
        sums, mass, cost = np.zeros_like(centers), np.zeros(len(centers)), 0.0
        for part, table in tables:
            labels, squared = nearest_in_features(centers, norms, table, own[part])
            sums += _sums(table, labels, weights[part], len(centers))
            mass += sums_by(labels, weights[part], len(centers))
            cost += float(weights[part] @ squared)
        served = mass[:, None] > 0
        return np.where(served, self.projected(sums / np.where(served, mass[:, None], 1)), centers), cost


def _span(kernel: Kernel, landmarks: Floats, work: Work) -> _Span:
    work.spend(len(landmarks) ** 2 * (len(landmarks) / 20 + _pair_work(landmarks.shape[1], 0)))
    gram = kernel.table(landmarks, landmarks)
    # Unit lengths make the test of dependence fair to a polynomial kernel's short features.
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    gram /= lengths
    gram /= lengths[:, None]
    factor, pivots, rank, _ = dpstrf(gram.T, tol=_DEPENDENT, lower=1, overwrite_a=1)
    basis = pivots[:rank].astype(np.int64) - 1
    return _Span(
        kernel,
        landmarks,
        basis,
        np.asfortranarray(np.tril(factor[:rank, :rank]) * lengths[basis, None]),
        work,
    )


def _sums(table: Floats, labels: Ints, weights: Floats, k: int) -> Floats:
    """(k, m): the weighted sum of the table's columns under each label."""
    members = np.zeros((k, len(labels)))
    members[labels, np.arange(len(labels))] = weights
    return members @ table.T


def _centers(span: _Span, rows: Floats, weights: Floats, starts: int, job: Job) -> tuple[Floats, bool]:
    """The best centres in the span, and whether Lloyd's steps converged.

    Where the table of all rows and landmarks is too large to keep, every step would have to make it again.
    The clusters are then found in a rough span, and only their centres are placed in the whole one.
    """
    values = len(rows) * len(span.landmarks)
    rough = span if values <= _KEPT_VALUES else span.rough(job.k)
    centers, converged = _descended(rough, rows, weights, starts, job)
    if rough is not span:
        labels = rough.labels(centers, rows)
        members = (labels == label for label in np.unique(labels))
        centers = span.projected(np.array([span.mean(rows[at], weights[at]) for at in members]))
    for _ in range(min(_STEPS_ON_ALL_ROWS, _STEPPED_VALUES // values) if values > _KEPT_VALUES else 0):
        centers, _ = span.stepped(centers, span.tables(rows), span.kernel.own(rows), weights)
    return centers, converged


def _descended(span: _Span, rows: Floats, weights: Floats, starts: int, job: Job) -> tuple[Floats, bool]:
    """The best start after Lloyd's steps, on as many rows as have a table that can be kept."""
    sample = _drawn(weights, _KEPT_VALUES // len(span.landmarks), job)
    some = rows[sample.rows]
    tables, own = list(span.tables(some)), span.kernel.own(some)
    # The rows are in random order, so the first of them are a sample too.
    first = [
        (at, table) for at, table in tables if at.start < max(_SEARCH_ROWS, _SEARCH_ROWS_PER_CENTER * job.k)
    ]
    searched = sample.weights[: first[-1][0].stop]
    labels = _best_labels(span, first, searched, starts, job)
    mass = sums_by(labels, searched)
    sums = np.sum([_sums(table, labels[at], searched[at], len(mass)) for at, table in first], 0)
    centers, cost, converged = span.projected(sums[mass > 0] / mass[mass > 0, None]), np.inf, False
    for _ in range(_STEPS):
        if converged or not job.work.spend(len(some) * len(span.landmarks) * (len(centers) + 2)):
            break
        last, (centers, cost) = cost, span.stepped(centers, tables, own, sample.weights)
        converged = last - cost <= _TOLERANCE * cost
    return centers, converged


def _best_labels(span: _Span, tables: Tables, weights: Floats, starts: int, job: Job) -> Ints:
    """The best clustering that k-means finds among the embedded rows."""
    some = span.rough(job.k)
    if not len(some.basis):
        return np.zeros(len(weights), np.int64)
    job.work.spend(len(weights) * len(some.basis) ** 2 / 4)
    products = np.hstack([table[some.basis] for _, table in tables])
    embedded = solve_triangular(some.factor, products, lower=True, check_finite=False).T
    embedded -= np.average(embedded, 0, weights)
    axes = eigh((embedded.T * weights) @ embedded)[1][:, -(job.k + _SPARE_COMPONENTS) :]
    reduced, found = embedded @ axes, []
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
    return _sums(columns, labels, weights, len(mass))[mass > 0] / mass[mass > 0, None]
