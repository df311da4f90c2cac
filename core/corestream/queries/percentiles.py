"""Where a score stands among a stream's scores: the part of its weight, 0 to 100, that scored higher."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.interpolation import interpolate

# A score is kept for every step of this size in logit(share). So the percentile is resolved to 0.5 in the
# middle, and in each tail to 2% of what lies beyond it, down to a share of e^-_LARGEST_LOGIT = 1e-12.
_LOGIT_STEP = 0.02
_LARGEST_LOGIT = 27.6
# Scores that differ by less than this part are equal. A row's last digits depend on the batch that it is in.
_TIE = 1e-9
# Lower scores count as this one, which keeps differences of scores finite.
LEAST_SCORE = -1e300


@dataclass(frozen=True, eq=False)
class Percentiles:
    """A falling, piecewise linear function of the score. It steps down at each score that it has kept."""

    scores: Floats
    percentiles: Floats

    @classmethod
    def of(cls, scores: Floats, weights: Floats) -> Self:
        """For items of positive weight. It is exact for up to 100 distinct scores of equal weight."""
        distinct, labels = np.unique(scores, return_inverse=True)
        shares = np.bincount(labels, weights / weights.sum())
        at_most = np.minimum(np.cumsum(shares), 1)
        below = np.append(0, at_most[:-1])
        levels = 1 / (1 + np.exp(np.arange(-_LARGEST_LOGIT, _LARGEST_LOGIT, _LOGIT_STEP)))
        last = len(distinct) - 1
        kept = np.unique([0, last, *np.minimum(at_most.searchsorted(levels), last)])
        at_most[last] = 1
        steps = distinct[kept] - _TIE * np.abs(distinct[kept])
        return cls(np.repeat(steps, 2), 100 * (1 - np.column_stack([below[kept], at_most[kept]]).ravel()))

    def at(self, scores: Floats) -> Floats:
        return interpolate(scores, self.scores, self.percentiles)

    def to_bytes(self) -> bytes:
        return np.concatenate([self.scores, self.percentiles]).astype("<f8").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(*np.frombuffer(data, "<f8").reshape(2, -1).astype(np.float64))
