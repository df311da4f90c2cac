"""How narrow a component may be: as narrow as its items show, and no narrower.

Plain EM gains without bound by closing in on one row, or on one value of a discrete column. Here:
- A value stands for the whole step of its column, so it has a variance of its own, step² / 12.
- What a component's n observed items are too few to show, it takes from the other components.
- Where those n were sampled from many more, `sampling` corrects the final covariance for that.

Covariances come in stacks: (k, d, d) if full, (1, d, d) if tied, and otherwise (k, 1, d) of variances.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.gaussians import MATRIX_TYPES, CovarianceType
from corestream.numerics.covariances import positive_definite, spectrum
from corestream.solvers.mixtures.columns import ColumnScales

# The share of each column's spread that keeps a block of repeated readings from having no variance at all.
_DEFAULT_FLOOR = 1e-12
# The share of a component's own variance that rounding cannot cancel, which keeps it positive definite.
_ROUNDING_FLOOR = 1e-13
# From this many items, exp(-(n - 1) / 2) is below any floor.
_AMPLE_ITEMS = 70
# A component with this many times the median one's deviation is left out of the shared covariance, since a
# far row may have stretched it.
_STRETCHED = 100


@dataclass(frozen=True, eq=False)
class Widths:
    """The rules for the covariances of one fit."""

    covariance_type: CovarianceType
    spreads: Floats
    """(d,) a robust squared scale of each column."""
    floor: Floats
    """(d,) added to every variance."""
    step_variances: Floats
    """(d,) step² / 12, the variance of a value that is uniform over its column's step."""

    @cached_property
    def matrices(self) -> bool:
        return self.covariance_type in MATRIX_TYPES

    @cached_property
    def row_variances(self) -> Floats:
        """(d,) EM treats each row as a small Gaussian with these variances, so a narrower component gains
        nothing."""
        return self.floor + self.step_variances

    @cached_property
    def parameters(self) -> int:
        """The free parameters of one component: its weight, its mean, and its covariance unless tied."""
        d = len(self.floor)
        return 1 + d + {"full": d * (d + 1) // 2, "tied": 0, "diag": d, "spherical": 1}[self.covariance_type]

    @cached_property
    def least_items(self) -> int:
        """Twice the sample size below which the inverse of a sample covariance has no finite mean."""
        return 2 * ((len(self.floor) if self.covariance_type == "full" else 1) + 2)

    def select(self, columns: Ints) -> "Widths":
        """The rules for these columns alone."""
        return Widths(
            self.covariance_type, self.spreads[columns], self.floor[columns], self.step_variances[columns]
        )

    def constrain(self, variances: Floats) -> Floats:
        """The variances (…, d) of the columns, or their mean in every column if the type is spherical."""
        if self.covariance_type != "spherical":
            return variances
        return np.asarray(variances.mean(-1, keepdims=True).repeat(len(self.floor), -1))

    def diagonals(self, covariances: Floats) -> Floats:
        return covariances.diagonal(axis1=1, axis2=2) if self.matrices else covariances[:, 0]

    def blur(self, covariances: Floats) -> Floats:
        """The covariances with `row_variances` added to their diagonals."""
        return self._add(covariances, self.row_variances)

    def whiteners(self, covariances: Floats) -> Floats:
        """A stack of the inverse Cholesky factors, or inverse deviations, of the blurred covariances."""
        blurred = self.blur(covariances)
        return np.array([positive_definite(each)[1] for each in blurred]) if self.matrices else blurred**-0.5

    def whiten(self, offsets: Floats, whitener: Floats) -> Floats:
        return offsets @ whitener.T if self.matrices else offsets * whitener

    def _add(self, covariances: Floats, variances: Floats) -> Floats:
        if not self.matrices:
            return np.abs(covariances) + self.constrain(variances)
        result = covariances.copy()
        diagonals = result.reshape(len(result), -1)[:, :: len(variances) + 1]
        diagonals[:] = np.abs(diagonals) * (1 + _ROUNDING_FLOOR) + variances
        return result

    def regularize(self, scatters: Floats, items: Floats, distinct: Floats) -> Floats:
        """The covariances of components with these scatter matrices, observed items (k,) and distinct rows.

        With P for the covariance that the components share, and n for a component's items:
        - Its shape needs `least_items`. Each missing one is P, scaled down to the component's own size.
        - Its size needs fewer. P keeps a share of exp(-(n - 1) / 2).
        """
        scarce = np.flatnonzero(items < max(self.least_items, _AMPLE_ITEMS))
        if not len(scarce):
            return scatters
        shared = self.shared(scatters, np.minimum(distinct, items))
        n = np.maximum(items[scarce], 1)[:, None, None]
        own = scatters[scarce]
        if n.min() < self.least_items:
            whitener = self.whiteners(shared)[0]
            precision = whitener.T @ whitener if self.matrices else whitener**2
            sizes = np.minimum((own * precision).sum((1, 2), keepdims=True) / len(self.floor), 1)
            own = blend(own, sizes * shared, np.maximum(1 - n / self.least_items, 0))
        covariances = scatters.copy()
        covariances[scarce] = blend(own, shared, shared_part(n))
        return covariances

    def shared(self, scatters: Floats, distinct: Floats) -> Floats:
        """The components' mean scatter, weighted by `distinct` - 1, so that a lone row adds nothing."""
        votes = np.maximum(distinct - 1, 1e-100)
        sizes = (np.sqrt(self.diagonals(scatters).clip(0)) / np.sqrt(self.spreads)).max(1)
        order = np.argsort(sizes)
        median = sizes[order[np.searchsorted(np.cumsum(votes[order]), votes.sum() / 2)]]
        return pooled(votes * (sizes <= _STRETCHED * median), scatters)

    def optimism(self, weights: Floats, items: Floats) -> Floats:
        """(k,) how much better, in nats per unit of weight, each component looks on its items than on others.

        This is Akaike's term with its correction for small samples: weight × p / n × n / (n - d - 2).
        """
        n = np.maximum(items, self.least_items)
        return np.asarray(weights / np.maximum(items, 1) * self.parameters * n / (n - self.least_items / 2))

    def finish(self, covariances: Floats) -> Floats:
        """The model's covariances: raised to the steps' variances where they are below those."""
        floored = self._add(covariances, self.floor)
        if not self.matrices:
            return np.maximum(floored, self.constrain(self.step_variances))
        steps = np.diag(self.step_variances)
        for j, covariance in enumerate(floored):
            # Along these axes the steps have the variances `shares`, and the component has 1 - shares.
            shares, axes = spectrum(steps, covariance + steps)
            raised = covariance + axes * np.maximum(2 * shares - 1, 0) @ axes.T
            floored[j] = positive_definite((raised + raised.T) / 2)[0]
        return floored


def widths_for(scales: ColumnScales, covariance_type: CovarianceType, variance_floor: float | None) -> Widths:
    """A `variance_floor` that the user gives takes the place of the columns' steps."""
    spreads = scales.spreads
    if variance_floor is None:
        return Widths(covariance_type, spreads, _DEFAULT_FLOOR * spreads, scales.steps**2 / 12)
    return Widths(covariance_type, spreads, variance_floor * spreads, np.zeros(len(spreads)))


def shared_part(items: Floats) -> Floats:
    """The share of a component's covariance that comes from the others: all for one item, 1% for ten."""
    return np.asarray(np.exp((1 - np.minimum(items, 2 * _AMPLE_ITEMS)) / 2))


def blend(own: Floats, other: Floats, share: Floats | float) -> Floats:
    """`own` with this share of `other` in its place. No difference is taken, as it might cancel."""
    return np.asarray((1 - share) * own + share * other)


def pooled(weights: Floats, covariances: Floats) -> Floats:
    """The weighted mean of the covariances, as a stack of one."""
    return np.asarray(np.einsum("k,kij->ij", weights / weights.sum(), covariances)[None])
