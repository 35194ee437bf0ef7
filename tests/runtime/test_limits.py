import math
import subprocess
import sys
import threading

import psutil
import pytest

import jaxcausal as jc
from jaxcausal.runtime import cgroups, hardware, limits
from jaxcausal.runtime.threads import run_tasks
from tests.analyses import run_python

GIB = 2**30
NO_CAP = 9223372036854771712  # as version 1 writes it


def limits_of(folder, groups, mounts, files):
    """The CPU quota and memory cap of a made-up process. A mount is (top, name, kind, options)."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    (folder / "cgroup").write_text("\n".join(groups) + "\n")
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for top, name, kind, options in mounts:
        place = str(folder / name).replace(" ", r"\040")
        lines.append(f"37 36 0:33 {top} {place} rw,relatime shared:9 - {kind} {kind} {options}")
    (folder / "mountinfo").write_text("\n".join(lines) + "\n")
    return cgroups.cpu_quota(folder), cgroups.memory_cap(folder)


def test_a_version_2_container(tmp_path):
    files = {"fs/cpu.max": "150000 100000", "fs/memory.max": 2 * GIB, "fs/memory.high": "max"}
    assert limits_of(tmp_path, ["0::/"], [("/", "fs", "cgroup2", "rw")], files) == (1.5, 2 * GIB)


def test_a_version_2_job_is_bound_by_the_tightest_group_above_it_and_by_no_other(tmp_path):
    files = {
        "c groups/slurm/cpu.max": "400000 100000",
        "c groups/slurm/memory.max": 64 * GIB,
        "c groups/slurm/job_7/cpu.max": "800000 100000",
        "c groups/slurm/job_7/memory.max": 8 * GIB,
        "c groups/slurm/job_7/memory.high": 6 * GIB,
        "c groups/slurm/job_7/step_0/cpu.max": "max 100000",
        "c groups/slurm/job_7/step_0/memory.max": "max",
        "c groups/slurm/job_8/cpu.max": "100000 100000",
        "c groups/slurm/job_8/memory.max": GIB,
    }
    mounts = [("/", "c groups", "cgroup2", "rw,nsdelegate")]
    assert limits_of(tmp_path, ["0::/slurm/job_7/step_0"], mounts, files) == (4, 6 * GIB)


def test_a_version_1_job_has_a_group_for_each_controller(tmp_path):
    groups = ["4:memory:/slurm/job_7/step_0", "3:cpuset:/other", "2:cpu,cpuacct:/users/ann", "0::/"]
    mounts = [
        ("/", "memory", "cgroup", "rw,memory"),
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    files = {
        "memory/slurm/job_7/memory.limit_in_bytes": 3 * GIB,
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_CAP,
        "cpu/users/cpu.cfs_quota_us": 100000,
        "cpu/users/cpu.cfs_period_us": 50000,
        "cpu/users/ann/cpu.cfs_quota_us": -1,
        "cpu/users/ann/cpu.cfs_period_us": 100000,
        "cpu/other/cpu.cfs_quota_us": 1000,
        "cpu/other/cpu.cfs_period_us": 100000,
    }
    assert limits_of(tmp_path, groups, mounts, files) == (2, 3 * GIB)


def test_a_version_1_container_sees_its_own_group_at_the_top_and_a_cap_from_above(tmp_path):
    groups = ["4:memory:/docker/abc", "2:cpu:/docker/abc"]
    mounts = [("/docker/abc", name, "cgroup", f"rw,{name}") for name in ("memory", "cpu")]
    files = {
        "memory/memory.limit_in_bytes": NO_CAP,
        "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {GIB}\ntotal_rss 5",
        "cpu/cpu.cfs_quota_us": 50000,
        "cpu/cpu.cfs_period_us": 100000,
    }
    assert limits_of(tmp_path, groups, mounts, files) == (0.5, GIB)


@pytest.mark.parametrize(("own", "top"), [("/ours", "/theirs"), ("/../ours", "/")])
def test_a_mounted_group_that_the_process_is_not_in_does_not_bind_it(tmp_path, own, top):
    files = {"fs/cpu.max": "100000 100000", "fs/memory.max": GIB}
    found = limits_of(tmp_path, [f"0::{own}"], [(top, "fs", "cgroup2", "rw")], files)
    assert found == (math.inf, math.inf)


def test_a_system_without_control_groups_has_no_caps(tmp_path):
    assert cgroups.cpu_quota(tmp_path) == cgroups.memory_cap(tmp_path) == math.inf


def test_a_quota_bounds_the_threads(monkeypatch):
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: 0.5)
    threads, pause = set(), threading.Event()

    def task():
        threads.add(threading.get_ident())
        pause.wait(0.02)
        yield 1

    run_tasks([task() for _ in range(4)])
    assert len(threads) == limits.cores() == 1


def test_a_cap_bounds_requests(monkeypatch):
    monkeypatch.setattr(cgroups, "memory_cap", lambda: GIB)
    hardware.require_memory(0.4 * GIB, "This", "")
    for on_device in (False, True):
        with pytest.raises(jc.TooLargeError, match=r"half of the 1\.0 GiB that this process may"):
            hardware.require_memory(0.6 * GIB, "This", "", on_device=on_device)


def test_a_cap_above_the_machines_memory_gives_no_more(monkeypatch):
    monkeypatch.setattr(cgroups, "memory_cap", lambda: NO_CAP)
    assert limits.memory() <= psutil.virtual_memory().total


RESTRICTED = """
import os, resource
import numpy as np, psutil, pytest
from jaxcausal.runtime import limits

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
used = psutil.Process().memory_info()
resource.setrlimit(resource.RLIMIT_AS, (used.vms + 2**28, resource.getrlimit(resource.RLIMIT_AS)[1]))
spare = limits.memory() - used.rss
np.empty(int(0.8 * spare), np.uint8)
with pytest.raises(MemoryError):
    np.empty(int(1.2 * spare), np.uint8)
print(limits.cores())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has both limits.")
def test_a_pinned_process_counts_one_core_and_the_address_space_that_it_can_fill():
    assert run_python(RESTRICTED, stdout=subprocess.PIPE).communicate()[0] == b"1\n"
