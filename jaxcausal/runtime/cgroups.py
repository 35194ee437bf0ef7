"""The caps that Linux control groups put on a process: those of a container, a Slurm job or a service.

A process is bound by its own group and by every group above it, in either version of the interface.
joblib, Dask and psutil read at most one of those groups, and so miss the cap of a Slurm job.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_THIS_PROCESS = Path("/proc/self")


def cpu_quota(process: Path = _THIS_PROCESS) -> float:
    """How many cores' worth of time the process with this folder in /proc may use, or infinity."""
    quotas = [math.inf]
    for group in _groups(process, "cpu"):
        version_1 = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        quota, period = _read(group / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():  # No quota is "max", or -1.
            quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_cap(process: Path = _THIS_PROCESS) -> float:
    """How many bytes the process with this folder in /proc may hold, or infinity."""
    caps = []
    for group in _groups(process, "memory"):
        caps += [
            _read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        ]
        # Version 1 also reports the caps of groups above a container, which cannot be seen from it.
        caps += re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
    return min((int(cap) for cap in caps if cap.isdigit()), default=math.inf)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's groups for a controller, and of all the visible ones above them."""
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree for all controllers, and its line names none.
        if controllers and controller not in controllers.split(","):
            continue
        own = PurePosixPath(path)
        for top, folder in _mounts(process, controller if controllers else None):
            if own.is_relative_to(top) and ".." not in own.relative_to(top).parts:
                below = own.relative_to(top)
                yield from (folder / group for group in (below, *below.parents))


def _mounts(process: Path, controller: str | None) -> Iterator[tuple[str, Path]]:
    """Each mount of a version 1 controller's tree, or of version 2's: its top group and its folder."""
    for line in _read(process / "mountinfo").splitlines():
        place, _, system = line.partition(" - ")
        kind, options = system.split()[0], system.split()[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            top, folder = map(_unescape, place.split()[3:5])
            yield top, Path(folder)


def _unescape(path: str) -> str:
    """The table of mounts writes spaces and backslashes as octal codes."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    """A file's text, or none: a group has only the files of its own version and controllers."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
