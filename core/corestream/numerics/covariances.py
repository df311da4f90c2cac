"""Covariance matrices: their factors, and their repair when too few rows stand behind them."""

from contextlib import suppress

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.deferred import scipy

# Against a metric of its own scale, a direction with less variance than this has none.
_FLAT = 1e-9
# The shrinkage formula needs more rows than columns.
_MOST_COLUMNS_PER_ROW = 0.9
_DIAGONAL_SHARES = 10.0 ** np.arange(-12, 5, 2)


def inverse_factor(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor. Raises LinAlgError unless the matrix is positive definite."""
    # LAPACK is called directly: on small matrices, SciPy's checks take several times as long as the work.
    factor, failed = scipy.linalg.lapack.dpotrf(covariance, lower=1)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.asarray(scipy.linalg.lapack.dtrtri(factor, lower=1)[0])


def positive_definite(covariance: Floats) -> tuple[Floats, Floats]:
    """A covariance with a positive diagonal, and its `inverse_factor`.

    Where rounding has left it indefinite, its diagonal is first raised by a share that mends it.
    """
    for share in _DIAGONAL_SHARES:
        with suppress(np.linalg.LinAlgError):
            return covariance, inverse_factor(covariance)
        covariance = covariance + np.diag(share * covariance.diagonal())
    return covariance, inverse_factor(covariance)


def spectrum(covariance: Floats, metric: Floats) -> tuple[Floats, Floats]:
    """Variances (d,) and axes (d, d) with covariance = axes × variances × axesᵀ and metric = axes × axesᵀ."""
    metric, whitener = positive_definite(metric)
    variances, turns = scipy.linalg.eigh(whitener @ covariance @ whitener.T, check_finite=False)
    return variances, scipy.linalg.lapack.dpotrf(metric, lower=1)[0] @ turns


def shrink_eigenvalues(covariance: Floats, metric: Floats, rows: float) -> Floats:
    """The covariance that new rows will show, from the one that `rows` sampled rows showed.

    A sample's eigenvalues are too spread out. This is the quadratic-inverse shrinkage of Ledoit and Wolf
    (2022), which moves each only toward its neighbours in ratio, so that a thin direction stays thin.
    """
    variances, axes = spectrum(covariance, metric)
    kept = variances > _FLAT * max(variances.max(), 1)
    if kept.sum() < 2:
        return covariance
    inverse = 1 / variances[kept]
    axes = axes[:, kept]
    ratio = min(len(inverse) / rows, _MOST_COLUMNS_PER_ROW)
    width = (ratio**2 / len(inverse)) ** 0.35
    gaps = 1 - inverse[:, None] / inverse
    # The eigenvalues' density, smoothed by a Cauchy kernel, and its Hilbert transform.
    density = (width / (gaps**2 + width**2)).mean(1)
    pull = (gaps / (gaps**2 + width**2)).mean(1)
    factors = (1 - ratio + ratio * pull) ** 2 + (ratio * density) ** 2
    return np.asarray(covariance + axes * ((1 / factors - 1) / inverse) @ axes.T)
