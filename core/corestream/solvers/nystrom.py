"""The span of a few landmarks' features, in which the Nyström method places its centres."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.geometry.features import Kernel, nearest_in_features, pair_work
from corestream.numerics.deferred import scipy
from corestream.work import Work

# A rough span has this many landmarks, or two for each centre.
_ROUGH_LANDMARKS = 384
# A landmark with less than this part of its feature outside the others' span adds only rounding.
_DEPENDENT = 1e-12

Tables = Iterable[tuple[slice, Floats]]


@dataclass(frozen=True, eq=False)
class FeatureSpan:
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
            self.work.spend(table.size * pair_work(rows.shape[1], 0))
            yield part, table

    def rough(self, k: int) -> "FeatureSpan":
        """The span of a few of the landmarks, which tells k clusters apart nearly as well."""
        count = rough_count(k)
        return (
            self
            if len(self.landmarks) <= count
            else feature_span(self.kernel, self.landmarks[:count], self.work)
        )

    def mean(self, rows: Floats, weights: Floats) -> Floats:
        """(m,) the products of the rows' mean feature with the landmarks."""
        return np.asarray(sum(table @ weights[at] for at, table in self.tables(rows)) / weights.sum())

    def labels(self, centers: Floats, rows: Floats) -> Ints:
        norms = self._norms(centers)
        own = self.kernel.own(rows)
        return np.concatenate(
            [nearest_in_features(centers, norms, table, own[at])[0] for at, table in self.tables(rows)]
        )

    def _norms(self, centers: Floats) -> Floats:
        return np.asarray(((centers[:, self.basis] @ self.factor) ** 2).sum(1))

    def project(self, means: Floats) -> Floats:
        """The centres nearest to the mean features that have these (k, m) products with the landmarks."""
        centers = np.zeros_like(means)
        if len(self.basis):
            centers[:, self.basis] = scipy.linalg.cho_solve(
                (self.factor, True), means[:, self.basis].T, check_finite=False
            ).T
        return centers

    def lloyd_step(
        self, centers: Floats, tables: Tables, own: Floats, weights: Floats
    ) -> tuple[Floats, float]:
        """One of Lloyd's steps, and the cost before it."""
        norms = self._norms(centers)
        sums = np.zeros_like(centers)
        mass = np.zeros(len(centers))
        cost = 0.0
        for part, table in tables:
            labels, squared = nearest_in_features(centers, norms, table, own[part])
            sums += column_sums(table, labels, weights[part], len(centers))
            mass += sums_by(labels, weights[part], len(centers))
            cost += float(weights[part] @ squared)
        served = mass[:, None] > 0
        return np.where(served, self.project(sums / np.where(served, mass[:, None], 1)), centers), cost


def feature_span(kernel: Kernel, landmarks: Floats, work: Work) -> FeatureSpan:
    work.spend(len(landmarks) ** 2 * (len(landmarks) / 20 + pair_work(landmarks.shape[1], 0)))
    gram = kernel.table(landmarks, landmarks)
    # Unit lengths make the test of dependence fair to a polynomial kernel's short features.
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    gram /= lengths
    gram /= lengths[:, None]
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram.T, tol=_DEPENDENT, lower=1, overwrite_a=1)
    basis = pivots[:rank].astype(np.int64) - 1
    return FeatureSpan(
        kernel,
        landmarks,
        basis,
        np.asfortranarray(np.tril(factor[:rank, :rank]) * lengths[basis, None]),
        work,
    )


def column_sums(table: Floats, labels: Ints, weights: Floats, k: int) -> Floats:
    """(k, m): the weighted sum of the table's columns under each label."""
    members = np.zeros((k, len(labels)))
    members[labels, np.arange(len(labels))] = weights
    return members @ table.T


def rough_count(k: int) -> int:
    return max(_ROUGH_LANDMARKS, 2 * k)
