"""What a kind of item supplies to `cells`."""

from typing import Protocol

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.numerics.sampling import Sample


class Pool(Protocol):
    """Random queries like those that users ask. It holds no items, and never changes."""

    @property
    def nbytes(self) -> int: ...

    def costs(self, values: Floats) -> Floats32:
        """(queries, n) the costs of any items, as sent. Each query has a unit of its own."""


class Strata(Protocol):
    """What is known of a reduction's items before any is sampled. Rows are positions in its input."""

    @property
    def sensitivity(self) -> Floats:
        """(n,) estimates of the largest share that each item could have of any cost, scaled to sum to 1."""

    def order(self, probabilities: Floats, samples_per_leaf: float) -> Ints:
        """An order in which neighbours are alike, down to leaves with about this sum of probabilities."""

    def calibrate(self, sample: Sample) -> Sample:
        """The sample with raked weights, and its groups."""

    def random_queries(self, rng: np.random.Generator) -> Pool: ...
