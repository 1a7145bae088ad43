"""Work out how many cores this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Return the least of the CPU affinity and every cgroup quota above this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def default_lanes(threads: int) -> int:
    return max(1, usable_cores() // threads)


def _quotas(root: Path) -> Iterator[float]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError, ValueError):  # no such level here, or "max"
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                yield int(quota) / int(period)
