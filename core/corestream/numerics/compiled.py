"""How kernels are compiled, and how BLAS runs under them.

Numba's cache notices a change only in the file of the kernel itself, so a kernel calls only kernels of
its own module.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import numba
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, which kernels call, before it is looked for.
from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, fastmath: set[str] | bool) -> Function:
    # Without inlining, a kernel would call one copy of another when just compiled and a second copy when
    # loaded from the cache. Their sums round differently, so a restart would change the coreset.
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "forceinline": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No cache directory is writable, as in a read-only container.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compiled on first use, run without the GIL, with IEEE arithmetic."""
    return _compiled(function, False)


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered and fused, so that they run in SIMD lanes."""
    return _compiled(function, {"reassoc", "contract", "nsz"})


class _SerialBlas:
    """Holds BLAS to one thread while any caller needs that. The setting is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


@cache
def _controller() -> Any:
    return ThreadpoolController()


# Our matrices are too small for threads to pay, and a sum's rounding would depend on their number.
serial_blas = _SerialBlas()
