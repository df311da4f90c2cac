"""The use of numba itself: its options, shortcuts for compiling, and a disk cache that survives damage.

Only the first call of a kernel imports this module.
"""

import gc
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import xxhash
from numba import types
from numba.core import caching, cgutils, compiler, serialize
from numba.extending import lower_builtin, type_callable

from corestream.numerics.allocation import empty, zeros

log = logging.getLogger("corestream")

# These serve array expressions, comprehensions and `with`, which kernels do without.
_UNNEEDED_PASSES = {"nopython_rewrites", "inline_closure_likes", "with_lifting"}
# Bytes, as for numba's own arrays.
_ALIGNMENT = 32


def make_dispatcher(function: Callable[..., Any], fastmath: frozenset[str], **options: Any) -> Any:
    """Numba's callable for `function`, which compiles it for each combination of argument types."""
    dispatcher = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=set(fastmath) or False,
        # Without inlining, a kernel would call one copy of another when just compiled and a second copy when
        # loaded from the cache. Their sums round differently, so a restart would change the coreset.
        forceinline=True,
        no_cfunc_wrapper=True,
        pipeline_class=_Compiler,
        **options,
    )
    if not numba.config.DISABLE_JIT:
        try:
            dispatcher._cache = _CheckedCache(function)
        except RuntimeError:  # No cache directory is writable, as in a read-only container.
            dispatcher._cache = _NoCache()
    return dispatcher


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's compiler, a tenth quicker."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [step for step in pipeline.passes if step[0].name() not in _UNNEEDED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Pauses the garbage collector, which would search the compiler's many objects again and again."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


@cache
def _announce_compiling() -> None:
    """Logs once in a process. Python prints a warning on standard error unless logging is configured."""
    log.warning("corestream is compiling its numeric code, which can take some seconds on a first run.")


class _NoCache(caching.NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compiling()


class _ChecksummedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Stores machine code with a checksum, since numba would run damaged code without a check."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        data = serialize.dumps(super().reduce(compiled))
        return xxhash.xxh3_64_intdigest(data), data

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, data = stored
        if checksum != xxhash.xxh3_64_intdigest(data):
            raise ValueError("the cached code fails its checksum")
        return super().rebuild(context, pickle.loads(data))


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache of one function. An entry that cannot be used counts as missing, and is written anew."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise nearly anything.
            compiled = None
            with suppress(OSError):
                self.flush()
        # Two processes that compile different signatures at once can write to the same file.
        if compiled is not None and compiled.signature.args == tuple(signature):
            return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # Such as a full disk. The code that was just compiled still runs.
            log.debug("Compiled code was not cached: %r", error)


# What follows teaches numba the two functions of `allocation.py`, through its low-level extension API.


@type_callable(empty)  # type: ignore[untyped-decorator]
@type_callable(zeros)  # type: ignore[untyped-decorator]
def _allocation_typer(context: Any) -> Callable[..., Any]:
    def array_type(shape: Any, dtype: Any = None) -> Any:
        dimensions = len(shape) if isinstance(shape, types.BaseTuple) else 1
        return types.Array(types.float64 if dtype is None else dtype.dtype, dimensions, "C")

    return array_type


@lower_builtin(empty, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _emit_empty(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _emit_array(context, builder, signature, arguments[0])._getvalue()


@lower_builtin(zeros, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _emit_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = _emit_array(context, builder, signature, arguments[0])
    cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
    return array._getvalue()


def _emit_array(context: Any, builder: Any, signature: Any, shape: Any) -> Any:
    """Emits the code that allocates a C-contiguous array of the signature's return type."""
    array_type = signature.return_type
    shape_type = signature.args[0]
    if isinstance(shape_type, types.BaseTuple):
        given = zip(cgutils.unpack_tuple(builder, shape), shape_type, strict=True)
    else:
        given = zip([shape], [shape_type], strict=True)
    lengths = [context.cast(builder, length, length_type, types.intp) for length, length_type in given]

    element = context.get_data_type(array_type.dtype)
    itemsize = size = context.get_constant(types.intp, context.get_abi_sizeof(element))
    strides: list[Any] = []
    for length in reversed(lengths):
        strides.insert(0, size)
        size = builder.mul(size, length)
    meminfo = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), element.as_pointer())
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array, data=data, shape=lengths, strides=strides, itemsize=itemsize, meminfo=meminfo
    )
    return array
