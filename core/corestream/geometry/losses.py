"""The losses of k-means, each from squared distances."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from corestream.arrays import Floats

LossName = Literal["squared", "distance", "huber", "tukey"]
SCALED_LOSSES = ("huber", "tukey")


@dataclass(frozen=True)
class Loss:
    """A loss of a distance d, with a scale s.

    `huber` is d²/2 up to s, then s(d - s/2). `tukey` is s²/6 × (1 - (1 - (d/s)²)³) up to s, then s²/6.
    """

    name: LossName = "squared"
    scale: float = 1.0

    def __call__(self, squared: Floats) -> Floats:
        if self.name == "squared":
            return squared
        distance = np.sqrt(squared)
        if self.name == "distance":
            return distance
        clipped = np.minimum(distance, self.scale)
        if self.name == "huber":
            return np.asarray(clipped * (distance - clipped / 2))
        ratio = (clipped / self.scale) ** 2
        # Multiplied out, since 1 - (1 - ratio)³ cancels to nothing when the ratio is small.
        return np.asarray(clipped**2 / 6 * (3 - 3 * ratio + ratio**2))

    def influence(self, squared: Floats) -> Floats | float:
        """loss′(d) / d, scaled to at most 1: the weights of iteratively reweighted least squares.

        For `distance` that is unbounded at 0, so it takes the weights of `huber`, which agree past `scale`.
        """
        if self.name == "squared":
            return 1.0
        distance = np.sqrt(squared)
        if self.name == "tukey":
            return np.asarray((1 - (np.minimum(distance, self.scale) / self.scale) ** 2) ** 2)
        return np.asarray(self.scale / np.maximum(distance, self.scale))
