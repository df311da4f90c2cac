"""Limits are read from files laid out as Docker, Kubernetes and systemd lay them out."""

import math
import os

import psutil
import pytest

from corestream import machine

GIGABYTE = 2**30
OTHER_MOUNTS = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n23 22 0:5 / /a\\040b rw shared:2 - tmpfs  rw\n"
V2_MOUNT = "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1_MOUNTS = (
    "31 22 0:27 {0} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 22 0:28 {0} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    "33 22 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)
V1_GROUPS = "5:memory:{0}\n4:cpu,cpuacct:{0}\n3:cpuset:/\n0::/\n"

LAYOUTS = {
    "version 2 in a container": (
        "0::/\n",
        V2_MOUNT,
        {"cpu.max": "150000 100000", "memory.max": 2 * GIGABYTE, "memory.high": "max"},
        (1.5, 2 * GIGABYTE),
    ),
    "version 2 with limits on an ancestor": (
        "0::/pods.slice/a:b.scope\n",
        V2_MOUNT,
        {
            "pods.slice/cpu.max": "25000 50000",
            "pods.slice/memory.max": GIGABYTE,
            "pods.slice/a:b.scope/cpu.max": "max 100000",
            "pods.slice/a:b.scope/memory.max": 4 * GIGABYTE,
            "other.slice/memory.max": 1,
        },
        (0.5, GIGABYTE),
    ),
    "version 2 with a throttle": ("0::/a\n", V2_MOUNT, {"a/memory.high": GIGABYTE}, (math.inf, GIGABYTE)),
    "version 1 in a container": (
        V1_GROUPS.format("/docker/abc"),
        V1_MOUNTS.format("/docker/abc"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 300_000,
            "cpu,cpuacct/cpu.cfs_period_us": 100_000,
            "memory/memory.limit_in_bytes": GIGABYTE,
        },
        (3, GIGABYTE),
    ),
    "version 1 on a host": (
        V1_GROUPS.format("/job"),
        V1_MOUNTS.format("/"),
        {
            "cpu,cpuacct/job/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/job/cpu.cfs_period_us": 100_000,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/memory.limit_in_bytes": GIGABYTE,
        },
        (math.inf, GIGABYTE),
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "limits"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_tightest_limits_of_the_container_are_found(tmp_path, groups, mounts, files, limits):
    texts = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    texts |= {"proc/self/cgroup": groups, "proc/self/mountinfo": OTHER_MOUNTS + mounts}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cpu_quota(tmp_path), machine.memory_limit(tmp_path)) == limits


def test_a_system_without_cgroups_has_no_limits(tmp_path):
    assert machine.cpu_quota(tmp_path) == machine.memory_limit(tmp_path) == math.inf


@pytest.mark.parametrize(
    ("quota", "processes", "cores"), [(math.inf, 1, 64), (100, 1, 64), (1.5, 1, 2), (0.1, 1, 1), (8, 4, 2)]
)
def test_a_large_host_counts_only_as_far_as_the_quota_goes(monkeypatch, quota, processes, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    monkeypatch.setattr(machine, "_sharers", 1)
    machine.share_cores_among(processes)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize("limit", [2**20, math.inf])
def test_memory_is_the_lesser_of_the_machine_and_the_container(monkeypatch, limit):
    monkeypatch.setattr(machine, "memory_limit", lambda: limit)
    assert machine.usable_memory() == min(limit, psutil.virtual_memory().total)
