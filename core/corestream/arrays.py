"""The array types that the package passes around."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Reals = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Labels = NDArray[np.int32]
Objects = NDArray[np.object_]


def widened(values: Reals) -> Floats:
    """As float64, which holds every float32 exactly. Values that are float64 already are not copied."""
    return np.asarray(values, np.float64)


def in_either_precision(values: Reals) -> tuple[Floats, Floats32]:
    """The values and an empty array of the other precision, so that one compiled kernel can take either."""
    if values.dtype == np.float32:
        return np.empty((0, *values.shape[1:])), np.asarray(values, np.float32)
    return widened(values), np.empty((0, *values.shape[1:]), np.float32)


def sums_by(labels: Ints | Labels, values: Floats, groups: int = 0) -> Floats:
    """The sum of the values under each label, for at least `groups` labels."""
    return np.asarray(np.bincount(labels, values, groups), np.float64)


def members_by(labels: Ints | Floats) -> Iterator[Ints]:
    """The positions of each label that occurs, from the least label up. It takes a pass for each."""
    return (np.flatnonzero(labels == label) for label in np.unique(labels))
