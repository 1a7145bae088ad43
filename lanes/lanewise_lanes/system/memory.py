"""How much memory this process uses, and how much more it can have. Only Linux says."""

from __future__ import annotations

import math
import mmap
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

_ROOT = Path("/")
# The files of a cgroup's limits and its use, and the keys of the cache that the kernel would drop.
_VERSION_1 = (
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_VERSION_2 = ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")


def in_use() -> int:
    """Return the bytes of this process that are in memory, or 0 if that is not known."""
    return _sizes()[1]


def address_space() -> int:
    return _sizes()[0]


def available(root: Path = _ROOT) -> float:
    """Return the bytes that the machine, and every cgroup above this process, have to spare."""
    spare = math.inf
    with suppress(OSError, KeyError):
        spare = _table(root / "proc/meminfo")["MemAvailable:"] * 1024
    lowest = 0.0  # of all the limits; not known until one level has been read in full
    for folder, is_version_1 in cgroups("memory", root):
        limits, used, dropped = _VERSION_1 if is_version_1 else _VERSION_2
        with suppress(OSError, ValueError):  # no such level here
            size = int((folder / used).read_text())
            limit = min(_limit(folder / name) for name in limits)
            if min(limit, lowest) - size >= spare:
                continue  # the kernel takes a millisecond to add up the statistics
            stat = _table(folder / "memory.stat")
            # That key holds the limit of the cgroups above, which a container cannot see.
            above = stat.get("hierarchical_memory_limit", math.inf)
            lowest = lowest or above
            held = size - sum(stat.get(key, 0) for key in dropped)
            spare = min(spare, max(min(limit, above) - held, 0))  # `memory.high` can be passed
    return spare


def address_space_left() -> float:
    """Return the bytes that `ulimit -v` still allows this process."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - address_space()


def shown(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB" if math.isfinite(size) else "an unknown amount"


@cache
def cgroups(controller: str, root: Path = _ROOT) -> list[tuple[Path, bool]]:
    """Return the folder of each cgroup that may limit this process, and if it is version 1."""
    found = []
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                found.append((root / "sys/fs/cgroup" / controllers / level, bool(controllers)))
    return found


def _limit(path: Path) -> float:
    try:
        return int(path.read_text())
    except (OSError, ValueError):  # "max"
        return math.inf


def _sizes() -> list[int]:
    with suppress(OSError):
        return [int(n) * mmap.PAGESIZE for n in Path("/proc/self/statm").read_text().split()[:2]]
    return [0, 0]


def _table(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
