"""From sensitivities to a coreset: the last step of both papers' constructions."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.sampling import Sample, sample_along

# Line 1 adds 1 to a total sensitivity of hundreds, so ordinary rows get few places and large weights. Adding
# this share of the total instead keeps Theorem B.5 true, for a total that is half as large again.
UNIFORM_SHARE = 0.5


def framework_sample(
    weights: Floats, sensitivity: Floats, size: int, order: Ints, rng: np.random.Generator
) -> Sample:
    """Algorithm B.6 of the mixture paper, which is CORESET-FW in the line-set paper.

    As printed it draws with replacement, forgets the first of two draws of a row, and can return twice
    `size` rows. Here lines 2 to 9 are one draw without replacement, spread along `order`: important rows are
    kept for certain with their own weight, and the others share the places that are left.
    """
    total = weights.sum()
    importance = sensitivity + max(1, UNIFORM_SHARE * sensitivity.sum()) * (weights / total)
    sample = sample_along(order, importance, weights, size, rng)
    return replace(sample, weights=sample.weights * (total / sample.weights.sum()))
