"""Gaussian mixtures, in scikit-learn's types and shapes."""

import sys
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import logsumexp

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput
from corestream.items import Items
from corestream.kinds import require_points
from corestream.numerics.compiled import serial_blas
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.gaussians import Mixture, mixture
from corestream.queries.base import Centers, Costs, SumQuery, center_array, check_query_size
from corestream.retained import Retained
from corestream.schema import Finite
from corestream.settings import Settings
from corestream.validation import place, real_array

CovarianceType = Literal["full", "tied", "diag", "spherical"]

# Both leave room for a model that was fitted in float32.
_SUM_TOLERANCE = 1e-6
_SYMMETRY_TOLERANCE = 1e-5


class MixtureQuery(SumQuery):
    """The negative log-likelihood of the stream."""

    least_cost: ClassVar[float] = -sys.float_info.max

    type: Literal["gmm"] = "gmm"
    weights: list[Annotated[Finite, Field(ge=0, le=1 + _SUM_TOLERANCE)]]
    means: Centers
    covariances: list[Any]
    """(k, d, d) for full, (d, d) for tied, (k, d) for diag and (k,) for spherical."""
    covariance_type: CovarianceType = "full"

    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        require_points(retained.scheme.settings, "a Gaussian mixture")
        center_array("means", self.means, retained)
        density = self.density()

        def price(items: Items) -> Costs:
            log_densities, served = density.log_densities(items.values, items.weights)
            return Costs(-log_densities, served)

        return price

    def predict(self, items: Any, settings: Settings | None = None) -> Ints:
        return np.asarray(self.predict_proba(items, settings).argmax(1))

    def predict_proba(self, items: Any, settings: Settings | None = None) -> Floats:
        """(n, k): the chance that each row came from each component. If all overflow, their weights."""
        _, checked = self._prepared(items, settings)
        with serial_blas():
            chances = self.density().memberships(checked.values, checked.weights)[1].T
        return np.where(np.isnan(chances), self.weights, chances)

    def extras(self, cost: float, retained: Retained) -> dict[str, Any]:
        weight = retained.head.total_weight
        log_z = float(logsumexp(self.density().log_peaks)) + 1  # Equation 51 of the mixture paper.
        return {"phi": cost + weight * log_z, "mean_log_likelihood": -cost / weight if weight else None}

    @property
    def free_parameters(self) -> int:
        k, d = len(self.means), len(self.means[0])
        matrix = d * (d + 1) // 2
        spreads = {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}[self.covariance_type]
        return k - 1 + k * d + spreads

    def density(self) -> Mixture:
        means, weights = real_array("means", self.means), np.array(self.weights)
        if len(weights) != len(means):
            raise InvalidInput(f"weights has {len(weights)} values; means has {len(means)} components")
        if abs(weights.sum() - 1) > _SUM_TOLERANCE:
            raise InvalidInput(f"weights sum to {weights.sum():.9g}; they must sum to 1")
        return mixture(weights, means, self._whiteners(*means.shape))

    def _whiteners(self, k: int, d: int) -> Floats:
        covariances = _covariance_array(self.covariances)
        shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[self.covariance_type]
        if covariances.shape != shape:
            raise InvalidInput(
                f"covariances has shape {covariances.shape}; covariance_type {self.covariance_type!r} "
                f"with {k} components and {d} columns needs {shape}"
            )
        if self.covariance_type == "full":
            return np.array([_whitener(f"covariances[{j}]", matrix) for j, matrix in enumerate(covariances)])
        if self.covariance_type == "tied":
            return _whitener("covariances", covariances)[None]
        if (covariances <= 0).any():
            raise InvalidInput(f"{place('covariances', np.argwhere(covariances <= 0)[0])} must be positive")
        return np.broadcast_to(covariances.reshape(k, 1, -1), (k, 1, d)) ** -0.5


def _covariance_array(data: list[Any]) -> Floats:
    covariances = real_array("covariances", data)
    check_query_size("covariances", covariances.size)
    if not np.isfinite(covariances).all():
        raise InvalidInput(
            f"{place('covariances', np.argwhere(~np.isfinite(covariances))[0])} must be finite"
        )
    return covariances


def _whitener(name: str, covariance: Floats) -> Floats:
    """The inverse of the Cholesky factor."""
    deviations = np.sqrt(np.abs(covariance.diagonal()))
    if (
        np.abs(covariance / 2 - covariance.T / 2) > _SYMMETRY_TOLERANCE * np.outer(deviations, deviations)
    ).any():
        raise InvalidInput(f"{name} is not symmetric")
    try:
        return inverse_factor(covariance)
    except np.linalg.LinAlgError:
        raise InvalidInput(f"{name} is not positive definite") from None
