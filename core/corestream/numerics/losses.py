"""The losses of k-means, each from squared distances and a scale."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from corestream.arrays import Floats

Loss = Literal["squared", "distance", "huber", "tukey"]


def huber(squared: Floats, scale: float) -> Floats:
    """d²/2 up to `scale`, then scale × (d - scale/2)."""
    distance = np.sqrt(squared)
    return np.where(distance <= scale, squared / 2, scale * (distance - scale / 2))


def tukey(squared: Floats, scale: float) -> Floats:
    """scale²/6 × (1 - (1 - (d/scale)²)³) up to `scale`, then scale²/6."""
    clipped = np.minimum(np.sqrt(squared), scale)
    ratio = (clipped / scale) ** 2
    # Multiplied out, since 1 - (1 - ratio)³ cancels to nothing when the ratio is small.
    return np.asarray(clipped**2 / 6 * (3 - 3 * ratio + ratio**2))


LOSSES: dict[Loss, Callable[[Floats, float], Floats]] = {
    "squared": lambda squared, _: squared,
    "distance": lambda squared, _: np.sqrt(squared),
    "huber": huber,
    "tukey": tukey,
}
SCALED_LOSSES = ("huber", "tukey")
