"""What a solver is given."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.data.items import Items
from corestream.trees.retained import Retained
from corestream.work import Work

_LEAST_RELATIVE = 1e-280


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
