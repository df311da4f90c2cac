"""Raking, or calibration: the least change to a sample's weights that makes chosen sums come out right.

Row i has weight w, inclusion probability p and features x. Its weight is multiplied by g(t), with the tilt

    t = b + w (1 - p) x·λ.

g(t) is 1 + t down to t = -1/2, and then bends so as to stay positive. The factor w (1 - p) follows the row's
part in the sampling variance, so a row that was kept for certain keeps its weight.

With b = 0, raking has a bias, because each row helps to fit itself. Bias adds up over a tree where noise does
not. b = (1 - p)(h - a) / (1 - h) cancels its leading term, as a jackknife does. h is the row's leverage,
and a is its mean cross-leverage with its two neighbours. Those count because neighbours compete for a slot,
so the rows must come in the order in which they were sampled.

The multipliers λ minimise a convex function whose gradient is the error in the sums plus a ridge penalty on
λ. They are found by nonlinear conjugate gradients, with the Hessian at 0 as the preconditioner.
"""

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import inlined, subroutine, vector_kernel
from corestream.numerics.covariances import inverse_factor

# Added to 1 - p, which is divided by.
_EPSILON = 1e-12
# Added to every ridge, to cover the rounding of a Hessian that is summed in float32.
MIN_RIDGE = 1e-5
# Errors are clipped to this many standard errors. A larger one means a missing row, which no weights mend.
_MAX_ERROR = 8.0
# 1 - leverage counts as at least this, which bounds the tilt of a row that alone decides its fit.
_LEAST_FREEDOM = 0.2
_MAX_STEPS = 20
_MAX_LINE_STEPS = 12
# The search ends when the squared error falls to this × its value at the start.
TOLERANCE = 1e-4


def rake(
    weights: Floats,
    probabilities: Floats,
    features: Reals,
    totals: Floats,
    ridge: float | Floats,
    factor: Floats | None = None,
) -> Floats:
    """Positive weights near `weights` whose sums of `features` (m, f) are near `totals` (f,).

    A larger `ridge`, which is relative to each feature's variance, changes the weights less. With the
    `preconditioner` of a similar sample as its `factor`, it takes time in proportion to f, and not to f².
    b is then 0, which suits a sample that is never reduced again.
    """
    m, f = features.shape
    unit = np.maximum(np.abs(features).max(0), np.finfo(np.float32).tiny)
    scaled = np.ascontiguousarray(features / unit, np.float32)
    ridges = np.full((1, f), ridge, np.float64)
    factor = None if factor is None else factor * unit
    return rake_groups(
        weights, probabilities, scaled, np.array([0, m]), (totals / unit)[None], ridges, np.array([f]), factor
    )


def preconditioner(weights: Floats, probabilities: Floats, features: Reals, ridge: float | Floats) -> Floats:
    """The inverse of the lower Cholesky factor of the Hessian at 0, up to a scale."""
    design = features * (weights / weights.max() * np.sqrt(1 - probabilities))[:, None]
    hessian = design.T @ design
    variances = hessian.diagonal()
    penalty = np.where(variances > 1e-30 * variances.max(), (ridge + MIN_RIDGE) * variances, 1e30)
    return np.ascontiguousarray(inverse_factor(hessian + np.diag(penalty)))


def rake_groups(
    weights: Floats,
    probabilities: Floats,
    features: Floats32,
    starts: Ints,
    totals: Floats,
    ridges: Floats,
    feature_counts: Ints,
    factor: Floats | None = None,
) -> Floats:
    """`rake`, for each group of rows by itself.

    Group g has the rows from starts[g] to starts[g + 1], and uses the first feature_counts[g] features, with
    totals[g] and ridges[g].
    """
    known = np.empty((0, 0)) if factor is None else factor
    return _rake_groups(weights, probabilities, features, starts, totals, ridges, feature_counts, known)


@vector_kernel
def _rake_groups(
    weights: Floats,
    probabilities: Floats,
    features: Floats32,
    starts: Ints,
    totals: Floats,
    ridges: Floats,
    feature_counts: Ints,
    known: Floats,
) -> Floats:
    raked = weights.copy()
    for group in range(len(feature_counts)):
        start = starts[group]
        m = starts[group + 1] - start
        f = feature_counts[group]
        group_weight = uncertainty = 0.0
        for i in range(m):
            group_weight += weights[start + i]
            uncertainty += 1 - probabilities[start + i]
        if not f or not uncertainty:
            continue
        # With the group's weights scaled to sum to 1: roots = √(1 - p), and design = w × roots × x.
        design = empty((m, f), np.float32)
        roots = empty(m)
        shortfall = empty(f)
        for c in range(f):
            shortfall[c] = totals[group, c] / group_weight
        for i in range(m):
            share = weights[start + i] / group_weight
            row = features[start + i]
            roots[i] = np.sqrt(1 + _EPSILON - probabilities[start + i])
            for c in range(f):
                shortfall[c] -= share * row[c]
                design[i, c] = share * roots[i] * row[c]
        tilts = _solve_tilts(design, roots, shortfall, ridges[group], known)
        for i in range(m):
            raked[start + i] *= _link(tilts[i])
    return raked


@subroutine
def _link(tilt: float) -> float:
    bent = min(tilt, -0.5)
    return tilt - bent - 0.25 / bent


@inlined
def _solve_tilts(design: Floats32, roots: Floats, shortfall: Floats, ridges: Floats, known: Floats) -> Floats:
    """The t = roots × (design @ λ) at which design.T @ ((g(t) - 1) / roots) + penalty × λ = shortfall."""
    m, f = design.shape
    variances = zeros(f, np.float32)
    for i in range(m):
        for c in range(f):
            variances[c] += design[i, c] * design[i, c]
    penalty = empty(f)
    for c in range(f):
        # A feature that no sampled row has cannot be matched, so a huge penalty switches it off.
        penalty[c] = (ridges[c] + MIN_RIDGE) * variances[c] if variances[c] > 1e-30 else 1e30
        limit = _MAX_ERROR * np.sqrt(variances[c])
        shortfall[c] = min(max(shortfall[c], -limit), limit)
    factor = known
    tilts = zeros(m)
    if not len(known):
        hessian = empty((f, f), np.float32)
        np.dot(design.T, design, hessian)
        factor = _inverse_factor(hessian, penalty)
        tilts = _unbiasing_tilts(design, roots, factor)

    tilt_slopes = empty(m)
    projected = empty(m, np.float32)
    changes = zeros(m, np.float32)
    multipliers = zeros(f)
    direction = zeros(f, np.float32)
    gained = empty(f, np.float32)
    residual = zeros(f)
    last_residual = empty(f)
    whitened = empty(f)
    preconditioned = empty(f)
    first_error = last_error = 0.0
    for step in range(_MAX_STEPS):
        for i in range(m):
            changes[i] = (_link(tilts[i]) - 1) / roots[i]
        np.dot(changes, design, gained)
        for c in range(f):
            last_residual[c] = residual[c]
            residual[c] = shortfall[c] - gained[c] - penalty[c] * multipliers[c]
        np.dot(factor, residual, whitened)
        np.dot(whitened, factor, preconditioned)
        error = overlap = 0.0
        for c in range(f):
            error += residual[c] * preconditioned[c]
            overlap += last_residual[c] * preconditioned[c]
        first_error = first_error if step else error
        if not TOLERANCE * first_error < error < 1e30:
            break
        beta = max(0.0, (error - overlap) / last_error) if step else 0.0  # Polak and Ribière's.
        last_error = error

        target = penalty_curvature = 0.0
        for c in range(f):
            direction[c] = preconditioned[c] + beta * direction[c]
            target += direction[c] * (shortfall[c] - penalty[c] * multipliers[c])
            penalty_curvature += penalty[c] * direction[c] ** 2
        np.dot(design, direction, projected)
        for i in range(m):
            tilt_slopes[i] = roots[i] * projected[i]
        length = _line_search(tilts, tilt_slopes, roots, target, penalty_curvature)
        if not 0 < length < 1e30:
            break

        for i in range(m):
            tilts[i] += length * tilt_slopes[i]
        for c in range(f):
            multipliers[c] += length * direction[c]
    return tilts


@inlined
def _unbiasing_tilts(design: Floats32, roots: Floats, factor: Floats) -> Floats:
    """The b of the module's docstring. Rows that were kept for certain are nobody's neighbours."""
    m, f = design.shape
    narrow = empty((f, f), np.float32)
    for r in range(f):
        for c in range(f):
            narrow[r, c] = factor[r, c]
    whitened = empty((m, f), np.float32)
    np.dot(design, narrow.T, whitened)
    tilts = zeros(m)
    before = -1
    scale_before = 0.0
    for i in range(m):
        if roots[i] ** 2 > 2 * _EPSILON:
            neighbour = np.uint64(max(before, 0))
            leverage = shared = np.float32(0)
            for c in range(f):
                leverage += whitened[i, c] * whitened[i, c]
                shared += whitened[i, c] * whitened[neighbour, c]
            scale = roots[i] ** 2 / max(1 - leverage, _LEAST_FREEDOM)
            half = shared / 2 if before >= 0 else 0.0
            tilts[i] = scale * (leverage - half)
            tilts[neighbour] -= scale_before * half
            before = i
            scale_before = scale
    return tilts


@subroutine
def _line_search(
    tilts: Floats, tilt_slopes: Floats, roots: Floats, target: float, penalty_curvature: float
) -> float:
    """A step length at which the residual along one direction is under a tenth of what it is at 0.

    It takes Newton's steps, and bisects when one would leave the bracket from `low` to `high`.
    """
    length = low = first_residual = 0.0
    high = np.inf
    for attempt in range(_MAX_LINE_STEPS):
        residual = target - penalty_curvature * length
        curvature = penalty_curvature
        for i in range(len(tilts)):
            tilt = tilts[i] + length * tilt_slopes[i]
            coefficient = tilt_slopes[i] / roots[i] ** 2
            residual -= coefficient * (_link(tilt) - 1)
            curvature += coefficient * tilt_slopes[i] * (0.5 / min(tilt, -0.5)) ** 2
        first_residual = first_residual if attempt else residual
        if not first_residual > 0 or abs(residual) < 0.1 * first_residual:
            return length
        low, high = (length, high) if residual > 0 else (low, length)
        length += residual / curvature
        length = length if low < length < high else (low + high) / 2
    return low


@subroutine
def _inverse_factor(hessian: Floats32, penalty: Floats) -> Floats:
    """`inverse_factor` of hessian + diag(penalty), in which no squared pivot falls below its penalty."""
    f = len(penalty)
    inverse = zeros((f, f))
    # Row r of the factor is inverse[:r, :r] @ hessian[r, :r].
    for r in range(f):
        row = inverse[r]
        rest = np.float64(hessian[r, r])
        for t in range(r):
            earlier = inverse[t]
            entry = 0.0
            for c in range(t + 1):
                entry += earlier[c] * hessian[r, c]
            rest -= entry * entry
            for c in range(t + 1):
                row[c] -= entry * earlier[c]
        row[r] = 1
        inverse_pivot = 1 / np.sqrt(max(rest, 0.0) + penalty[r])
        for c in range(r + 1):
            row[c] *= inverse_pivot
    return inverse
