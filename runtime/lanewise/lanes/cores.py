"""Work out how many cores this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lanewise_lanes.system.memory import cgroups


def usable_cores(root: Path = Path("/")) -> int:
    """Return the least of the CPU affinity and every cgroup quota above this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def default_lanes(threads: int) -> int:
    return max(1, usable_cores() // threads)


def _quotas(root: Path) -> Iterator[float]:
    for folder, is_version_1 in cgroups("cpu", root):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
        with suppress(OSError, ValueError):  # no such level here, or "max"
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            yield int(quota) / int(period)
