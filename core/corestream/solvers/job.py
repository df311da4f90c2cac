"""What a solver is given."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.data.items import Items
from corestream.trees.retained import Retained
from corestream.work import Work

_LEAST_RELATIVE = 1e-280
_CEILING_ROWS = 256
_CEILING_FACTOR = 100


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a fit."""

    retained: Retained
    items: Items
    """Everything that is retained. There is at least one item."""
    k: int
    rng: np.random.Generator
    work: Work


def relative(weights: Floats) -> Floats:
    """The weights over the largest. None underflows to 0, which could leave a cell without weight."""
    return np.asarray(np.maximum(weights / weights.max(), _LEAST_RELATIVE))


def typical_ceiling(values: Floats) -> float:
    """A bound on the mean of `values` that no few far rows can raise: 100 times a sample's 90% quantile.

    Tolerances and scales take the mean only up to this, since one sentinel value would otherwise set them.
    """
    some = values[:: 1 + len(values) // _CEILING_ROWS]
    some = np.sort(some[some > 0])
    return _CEILING_FACTOR * float(some[9 * (len(some) - 1) // 10]) if len(some) else np.inf
