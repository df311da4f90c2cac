"""Weighted EM for Gaussian mixtures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from corestream.arrays import Floats
from corestream.geometry.gaussians import MATRIX_TYPES, CovarianceType, Mixture, density_work, mixture
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.covariances import inverse_factor
from corestream.work import Work

_BLOCK = 128
# Memberships are made this many at a time, so that they stay in the cache.
_MEMBERSHIPS = 32_768
# A share of a component's own variance that rounding cannot cancel, which keeps it positive definite.
_ROUNDING_FLOOR = 1e-13
# A row with a smaller part in a component is left out of its sums, which then skip most rows.
_NEGLIGIBLE = 1e-13
# A mean that moves by more deviations than this takes too many digits from the scatter about the old one.
_LARGEST_MOVE = 3.0
_MORE_ROWS = 10


@dataclass(frozen=True, eq=False)
class Components:
    weights: Floats
    """(k,), summing to 1."""
    means: Floats
    """(k, d)."""
    covariances: Floats
    """(k, d, d) if full, (1, d, d) if tied, and (k, 1, d) variances otherwise. Without the floor."""


@dataclass(frozen=True, eq=False)
class Run:
    """Where some steps of EM ended."""

    components: Components
    cost: float
    """The mean negative log-likelihood before the last M step, which does not raise it."""
    converged: bool = False


@dataclass(frozen=True, eq=False)
class Moments:
    """Each component's sums over the rows that it is responsible for."""

    cost: float
    rows: Floats
    mass: Floats
    offsets: Floats
    """(k, d) the weighted mean, less the anchor that the sums were taken about."""
    covariances: Floats


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a problem's rows came to be retained."""

    noise: Floats
    """(n,) the variance that sampling gave each row's weight."""
    richness: Floats
    """(n,) the effective rows per unit of weight in the row's part, over those in the richest part."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Distinct weighted rows, and the form of mixture to fit to them."""

    rows: Floats
    weights: Floats
    excess: Floats
    """(n,) the weight that heavy rows have beside `weights`, and 0 for the others. Both together sum to 1."""
    form: CovarianceType
    floor: Floats
    """(d,) added to every variance."""
    fewest: float
    """A component with fewer rows makes up the number from the covariance that all components pool."""
    work: Work

    @cached_property
    def matrices(self) -> bool:
        return self.form in MATRIX_TYPES

    @cached_property
    def heavy(self) -> "Problem | None":
        rows = np.flatnonzero(self.excess)
        return replace(self, rows=self.rows[rows], weights=self.excess[rows]) if len(rows) else None

    def floored(self, covariances: Floats) -> Floats:
        if not self.matrices:
            return covariances + (self.floor if self.form == "diag" else self.floor.mean())
        floors = self.floor + _ROUNDING_FLOOR * covariances.diagonal(axis1=1, axis2=2)
        return np.asarray(covariances + floors[:, None] * np.eye(len(self.floor)))

    def density(self, components: Components) -> Mixture:
        floored = self.floored(components.covariances)
        if not self.matrices:
            return mixture(components.weights, components.means, floored**-0.5)
        self.work.spend(floored.size * len(self.floor) / 4)
        whiteners = np.array([inverse_factor(covariance) for covariance in floored])
        return mixture(components.weights, components.means, whiteners)

    def run(self, density: Mixture, steps: int, tolerance: float) -> Run:
        """At least one step from `density`, until one gains less than `tolerance` nats per unit of weight."""
        run = self._step(density)
        for _ in range(steps - 1):
            if self.work.exhausted:
                break
            last, run = run, self._step(self.density(run.components))
            if abs(last.cost - run.cost) < tolerance:
                return replace(run, converged=True)
        return run

    def splits(self, density: Mixture) -> Iterator[tuple[slice, Floats, Floats]]:
        """The E step, a stretch of rows at a time: their place, log-densities and memberships."""
        k, d = density.means.shape
        stride = _BLOCK * max(1, _MEMBERSHIPS // max(k, d // 8) // _BLOCK)
        for start in range(0, len(self.rows), stride):
            rows = slice(start, start + stride)
            self.work.spend(density_work(len(self.weights[rows]), k, d, self.form))
            yield rows, *density.memberships(self.rows[rows], self.weights[rows])

    def _step(self, density: Mixture) -> Run:
        anchors, light = density.means, self._moments(density, density.means)
        variances = light.covariances.diagonal(axis1=1, axis2=2) if self.matrices else light.covariances[:, 0]
        if (light.offsets**2 > _LARGEST_MOVE**2 * (variances + self.floor)).any():
            anchors = anchors + light.offsets
            light = self._moments(density, anchors)
        heavy = self.heavy and self.heavy._moments(density, anchors)
        mass = light.mass + (heavy.mass if heavy else 0)
        share = 1 - np.divide(light.mass, mass, out=np.ones_like(mass), where=mass > 0)
        covariances = pooled(light.mass, light.covariances)
        if self.form != "tied":
            # Heavy rows multiply what a shape that suits a few others would gain, so they call for more.
            own = np.minimum(light.rows / (self.fewest * (1 + _MORE_ROWS * share)), 1)[:, None, None]
            covariances = own * light.covariances + (1 - own) * covariances
        offsets, cost = light.offsets, light.cost
        if heavy:
            # A heavy row counts as a cloud of its component's shape, so nothing is won by closing in on it.
            gaps = heavy.offsets - offsets
            added = heavy.covariances + self._squares(gaps * np.sqrt(1 - share[:, None]))
            added *= share[:, None, None]
            covariances = covariances + (pooled(mass, added) if self.form == "tied" else added)
            offsets, cost = offsets + share[:, None] * gaps, cost + heavy.cost
        if self.form == "spherical":
            covariances = covariances.mean(2, keepdims=True).repeat(len(self.floor), 2)
        return Run(Components(mass / mass.sum(), anchors + offsets, covariances), cost)

    def _moments(self, density: Mixture, anchors: Floats) -> Moments:
        k, d = anchors.shape
        counts, mass, sums = np.zeros(k), np.zeros(k), np.zeros((k, d))
        products, cost = np.zeros((k, d if self.matrices else 1, d)), 0.0
        for rows, log_densities, split in self.splits(density):
            weights = self.weights[rows]
            cost -= float(weights @ log_densities)
            _add_moments(self.rows[rows], weights, split, anchors, counts, mass, sums, products)
        divisor = np.where(mass > 0, mass, 1)[:, None]
        offsets = sums / divisor
        return Moments(cost, counts, mass, offsets, products / divisor[:, None] - self._squares(offsets))

    def _squares(self, vectors: Floats) -> Floats:
        return vectors[:, None] * vectors[:, :, None] if self.matrices else vectors[:, None] ** 2


def pooled(mass: Floats, covariances: Floats) -> Floats:
    """The weighted mean of the covariances, as a stack of one."""
    return np.tensordot(mass / mass.sum(), covariances, 1)[None]


@vector_kernel
def _add_moments(
    rows: Floats,
    weights: Floats,
    split: Floats,
    anchors: Floats,
    counts: Floats,
    mass: Floats,
    sums: Floats,
    products: Floats,
) -> None:
    n, d = rows.shape
    members, roots, scaled = np.empty(n + 1, np.int64), np.empty(n), np.empty((n, d))
    product = np.empty((products.shape[1], d))
    for j in range(len(anchors)):
        parts, anchor, found, count, weight = split[j], anchors[j], 0, 0.0, 0.0
        for i in range(n):
            count += parts[i] / weights[i]
            weight += parts[i]
        for i in range(n):
            members[found] = i
            found += parts[i] > _NEGLIGIBLE * weights[i]
        counts[j] += count
        mass[j] += weight
        if not found:
            continue
        for m in range(found):
            i = members[m]
            root = roots[m] = np.sqrt(parts[i])
            for c in range(d):
                scaled[m, c] = root * (rows[i, c] - anchor[c])
        offset = np.dot(roots[:found], scaled[:found])
        if len(product) > 1:
            np.dot(scaled[:found].T, scaled[:found], product)
        else:
            product[:] = 0.0
            for m in range(found):
                for c in range(d):
                    product[0, c] += scaled[m, c] ** 2
        for c in range(d):
            sums[j, c] += offset[c]
        for r in range(len(product)):
            for c in range(d):
                products[j, r, c] += product[r, c]
