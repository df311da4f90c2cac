"""`np.empty` and `np.zeros` for kernels.

Numba compiles NumPy's own as a function of their own for each shape and type, which adds seconds to a first
run. For these two, `jit.py` emits the allocation in place.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    return np.empty(shape, dtype)


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    return np.zeros(shape, dtype)
