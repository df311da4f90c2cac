"""Kernels: functions on plain arrays that numba compiles to machine code.

Defining a kernel is free. Its first call imports numba, and loads the code from the cache or compiles it.

Numba's cache notices a change only in the file of the kernel itself, so a kernel calls only kernels of
its own module.

A first run waits for every line of a kernel to compile. So a kernel has one type signature, is made of plain
loops, allocates through `allocation.py`, and leaves to NumPy what NumPy does as quickly.
"""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# LLVM's flags that let a sum be reordered and fused. NaN and infinity keep their meaning.
_VECTOR_MATH = frozenset({"reassoc", "contract", "nsz"})


class _Kernel:
    """A function that is handed to numba when it is first needed."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func = function
        self._options = options

    @cached_property
    def _dispatcher(self) -> Any:
        from corestream.numerics.jit import make_dispatcher

        return make_dispatcher(self.py_func, **self._options)

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when it compiles another kernel that calls this one."""
        return self._dispatcher._numba_type_

    @property
    def targetoptions(self) -> Any:
        """Numba reads this and `py_func` to inline a call."""
        return self._dispatcher.targetoptions

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def kernel(function: Function) -> Function:
    """Compiled on first use, run without the GIL, with IEEE arithmetic."""
    return cast(Function, _Kernel(function, fastmath=frozenset()))


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered and fused, so that they run in SIMD lanes."""
    return cast(Function, _Kernel(function, fastmath=_VECTOR_MATH))


def inlined(function: Function) -> Function:
    """A part of a vector kernel. It is copied into its caller, which pays if it is short or called once."""
    return cast(Function, _Kernel(function, fastmath=_VECTOR_MATH, inline="always"))


def subroutine(function: Function) -> Function:
    """A vector kernel that only other kernels call, so that no entry for Python is compiled."""
    return cast(Function, _Kernel(function, fastmath=_VECTOR_MATH, no_cpython_wrapper=True))
