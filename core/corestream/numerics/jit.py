"""The use of numba itself: its options, and a disk cache that survives damage.

Only the first call of a kernel imports this module.
"""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import xxhash
from numba.core import caching, serialize

log = logging.getLogger("corestream")


def make_dispatcher(function: Callable[..., Any], fastmath: frozenset[str]) -> Any:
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
    )
    if not numba.config.DISABLE_JIT:
        try:
            dispatcher._cache = _CheckedCache(function)
        except RuntimeError:  # No cache directory is writable, as in a read-only container.
            dispatcher._cache = _NoCache()
    return dispatcher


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
