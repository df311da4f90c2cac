"""The sampling error of a sum over the retained items."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from corestream.arrays import Floats
from corestream.retained import Retained


def margin(retained: Retained, costs: Sequence[Floats], confidence: float) -> float:
    """The half-width of the interval about a sum, from the items' costs in each of the retained parts."""
    errors = [np.zeros(1)]
    for node, each in zip(retained.nodes, costs, strict=False):
        weights = node.items.weights
        errors.append(weights * np.sqrt(1 - node.inclusion) * (each - np.average(each, weights=weights)))
    return float(ndtri((1 + confidence) / 2) * np.hypot.reduce(np.concatenate(errors)))


def weight_errors(retained: Retained, rng: np.random.Generator) -> Floats:
    """Random errors of the kind that sampling gave the weights of `retained.items()`."""
    weights = np.concatenate([part.weights for part in retained.parts])
    return np.asarray(weights * np.sqrt(1 - retained.inclusion) * rng.choice([-1, 1], len(weights)))
