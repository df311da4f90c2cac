"""What a method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.kinds import Kind
from corestream.numerics.sampling import Sample


@dataclass(frozen=True, eq=False)
class Reduction:
    """One call of CORESET in Algorithm F.4. There are always more items than `size`."""

    kind: Kind
    values: Floats
    """(n, *kind.item_shape)."""
    weights: Floats
    """Positive, and scaled to sum to 1. The caller scales the sample's weights back to the true total."""
    size: int
    """The most items that the sample may have."""
    k: int
    """The number of centres or components that it is tuned for."""
    rng: np.random.Generator
    """The only source of randomness that a method may use."""
    served: bool
    """True for the coreset that users get, which is worth more work than a node."""


Method = Callable[[Reduction], Sample]
