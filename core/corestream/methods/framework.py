"""From sensitivities to a coreset: the last step of both papers' constructions."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.methods.protection import UNPROTECTED, Protection
from corestream.numerics.sampling import Sample

# Rows are sampled by sensitivity + max(1, this × total sensitivity) × share of the weight. Line 1 of the
# algorithm has 1 there, against a total of hundreds, so few ordinary rows would be kept, with large weights.
# Theorem B.5 still holds, for a total sensitivity that is 1.5 times as large.
UNIFORM_SHARE = 0.5


def framework_sample(
    weights: Floats,
    sensitivity: Floats,
    size: int,
    order: Ints,
    rng: np.random.Generator,
    protection: Protection = UNPROTECTED,
) -> Sample:
    """Algorithm B.6 of the mixture paper, which is CORESET-FW in the line-set paper.

    As printed it draws with replacement, forgets the first of two draws of a row, and can return twice
    `size` rows. Here lines 2 to 9 are one draw without replacement, spread along `order`: important rows are
    kept for certain with their own weight, and the others share the slots that are left.
    """
    total = weights.sum()
    importance = sensitivity + max(1, UNIFORM_SHARE * sensitivity.sum()) * (weights / total)
    sample = protection.sample_along(order, importance, weights, size, rng)
    return replace(sample, weights=sample.weights * (total / sample.weights.sum()))
