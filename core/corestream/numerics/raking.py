"""Raking: the least change to a sample's weights that makes chosen sums come out right."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from corestream.arrays import Floats

# A row kept for certain has no sampling error to correct, so it barely moves.
_CERTAIN_FREEDOM = 1e-3
# No weight moves by more than this many e-folds.
_LARGEST_TILT = 2.0
_STEPS = 6


def raked(weights: Floats, probabilities: Floats, features: Floats, totals: Floats, ridge: float) -> Floats:
    """Positive weights near `weights` whose sums of `features` (m, f) are near `totals` (f,).

    Each weight is multiplied by exp(freedom × features·λ), where freedom is weight × (1 - probability):
    the row's part in the sampling variance. `ridge`, relative to each feature's own variance, trades a
    closer match for a smaller change.
    """
    freedom = weights * (1 + _CERTAIN_FREEDOM - probabilities)
    scaled = features * np.sqrt(weights * freedom)[:, None]
    hessian = scaled.T @ scaled
    penalty = ridge * hessian.diagonal() + np.finfo(float).tiny
    hessian[np.diag_indices_from(hessian)] += penalty
    factor = cho_factor(hessian, check_finite=False)

    multipliers, best = np.zeros(len(totals)), weights
    gap = totals - weights @ features
    step = cho_solve(factor, gap, check_finite=False)
    miss, stride = gap @ step, 1.0
    for _ in range(_STEPS):
        trial = multipliers + stride * step
        tilted = weights * np.exp((freedom * (features @ trial)).clip(-_LARGEST_TILT, _LARGEST_TILT))
        gap = totals - tilted @ features - penalty * trial
        next_step = cho_solve(factor, gap, check_finite=False)
        if gap @ next_step < miss:
            multipliers, best, step, miss = trial, tilted, next_step, gap @ next_step
        else:
            stride /= 2
    return best
