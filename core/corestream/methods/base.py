"""What a method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.tags import Tags, take_tags
from corestream.kinds import Kind
from corestream.methods.protection import Protection, protection_for
from corestream.methods.tuning import Tuning
from corestream.numerics.sampling import Sample, shares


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
    tags: Tags = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)
    uncounted: frozenset[str] = frozenset()

    @cached_property
    def protection(self) -> Protection:
        """The floors and strata that keep small groups in a sample of this size."""
        return protection_for(self.tags, self.weights, self.size, self.served, self.uncounted)

    @property
    def extremes(self) -> int:
        """How many items each ranking keeps for certain. Only a node that leaves some out has any."""
        return 0 if self.served or self.size >= len(self.weights) else int(self.tuning.extremes * self.size)

    def take(self, rows: Ints, weights: Floats) -> "Reduction":
        """The same job on some of its items, which now have these weights."""
        return replace(
            self, values=self.values[rows], weights=shares(weights), tags=take_tags(self.tags, rows)
        )


Method = Callable[[Reduction], Sample]
