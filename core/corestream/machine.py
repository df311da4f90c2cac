"""The cores and the memory that this process may use: those of the machine, or less in a container.

A container's limits are those of its Linux control group (cgroup) and of the groups above that one.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_ROOT = Path("/")

_sharers = 1


def share_cores_among(processes: int) -> None:
    """Declares that this many processes, this one included, divide the container's CPU quota evenly."""
    global _sharers
    _sharers = processes


def usable_cores() -> int:
    """The cores that this process may run on, or its share of the CPU quota, rounded up, if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota() / _sharers))


def usable_memory() -> int:
    """Bytes of physical memory, or the container's limit if that is less. All its processes share them."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(physical, memory_limit()))


@cache
def cpu_quota(root: Path = _ROOT) -> float:
    """CPU seconds per second that the cgroups allow, or infinity. `root` holds `proc` and `sys`."""
    quotas = [math.inf]
    for group in _cgroups("cpu", root):
        words = _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if words and words[0].isdecimal():  # No quota is "max" in version 2, and -1 in version 1.
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_limit(root: Path = _ROOT) -> float:
    """Bytes past which a cgroup kills or throttles its processes, or infinity."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    words = _words(*(group / name for group in _cgroups("memory", root) for name in names))
    return min((int(word) for word in words if word.isdecimal()), default=math.inf)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The directories of this process's cgroups that may have the controller, and of their ancestors.

    cgroups(7) and proc_pid_mountinfo(5) give the two formats. Version 2 names no controller in either.
    """
    paths = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2":
            own = paths.get("")
        elif kind == "cgroup" and controller in options.split(","):
            own = paths.get(controller)
        else:
            continue
        mounted_group, mount_point = mount.split(" ")[3:5]
        if own is not None and own.is_relative_to(mounted_group):
            inner = own.relative_to(mounted_group)
            yield from (root / mount_point.lstrip("/") / group for group in (inner, *inner.parents))


def _words(*files: Path) -> list[str]:
    return [word for file in files for word in _text(file).split()]


def _text(file: Path) -> str:
    """Empty if the file cannot be read, as on a system without cgroups."""
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
