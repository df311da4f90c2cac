"""From sensitivities to a coreset: the last step of both papers' constructions."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.sampling import Sample, sample_along


def framework_sample(
    weights: Floats, sensitivity: Floats, size: int, order: Ints, rng: np.random.Generator
) -> Sample:
    """Algorithm B.6 of the mixture paper, which is CORESET-FW in the line-set paper.

    As printed it draws with replacement, forgets the first of two draws of a row, and can return twice
    `size` rows. Here lines 2 to 9 are one draw without replacement, spread along `order`: important rows are
    kept for certain with their own weight, and the others share the places that are left.
    """
    total = weights.sum()
    sample = sample_along(order, sensitivity + weights / total, weights, size, rng)
    return replace(sample, weights=sample.weights * (total / sample.weights.sum()))
