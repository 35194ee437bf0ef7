"""The cores and the memory that this process may use, which can be far less than the machine has."""

import math
import os
import sys

import psutil

from jaxcausal.runtime import cgroups


def cores() -> int:
    """The cores that the process may run on, or its CPU quota rounded up if that is fewer."""
    if sys.platform == "darwin":  # macOS has no affinity.
        return os.cpu_count() or 1
    return math.ceil(min(len(psutil.Process().cpu_affinity()), cgroups.cpu_quota()))


def memory() -> int:
    """The bytes that the process may hold: the least of the machine's, its groups' and its own limit."""
    return int(min(psutil.virtual_memory().total, cgroups.memory_cap(), _address_space()))


def _address_space() -> float:
    """What `ulimit -v` leaves. Threads and libraries reserve gigabytes of it that they never fill."""
    if sys.platform != "linux":
        return math.inf
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    if limit == psutil.RLIM_INFINITY:
        return math.inf
    used = process.memory_info()
    return max(limit - (used.vms - used.rss), 0)
