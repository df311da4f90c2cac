"""Holds BLAS to one thread while the library computes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any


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
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # Kernels call SciPy's own BLAS, which is found only once it is loaded.
    return ThreadpoolController()


# Our matrices are too small for threads to pay, and a sum's rounding would depend on their number.
serial_blas = _SerialBlas()
