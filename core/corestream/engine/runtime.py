"""Cores, memory, caches, the supervision of long computations, and the compiling of kernels."""

from corestream.cache import Cache, Scope
from corestream.machine import share_cores_among, usable_cores, usable_memory
from corestream.numerics.threads import parallelism
from corestream.warmup import warm_up
from corestream.work import SECONDS_PER_WORK, Demand, Watcher, checkpoint, reserve, supervised_by, watched_by

__all__ = [
    "SECONDS_PER_WORK",
    "Cache",
    "Demand",
    "Scope",
    "Watcher",
    "checkpoint",
    "parallelism",
    "reserve",
    "share_cores_among",
    "supervised_by",
    "usable_cores",
    "usable_memory",
    "warm_up",
    "watched_by",
]
