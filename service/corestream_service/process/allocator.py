"""Sets malloc up so that the process's memory follows what it has in use."""

import ctypes
import platform

_M_ARENA_MAX = -8  # From glibc's malloc.h.


def use_one_arena() -> None:
    """Call this before any thread is started.

    glibc gives threads separate heaps (arenas), and each keeps much of what it has freed. As heavy work moves
    from thread to thread, every arena would grow to its size, outside the memory budget.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
