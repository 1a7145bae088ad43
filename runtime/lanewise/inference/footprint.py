"""Judge from how an agent loads whether each lane can have a copy of it."""

from __future__ import annotations

import inspect
import os
import sys
import time
from contextlib import suppress
from typing import Any

from lanewise_lanes.loading import names
from lanewise_lanes.loading.modules import source_of
from lanewise_lanes.loading.sources import follow_imports, imports_in
from lanewise_lanes.system import memory

_MOST_BYTES, _MOST_SECONDS = 1 << 29, 5.0  # with the libraries that it imports
_SHARE_OF_MEMORY = 0.25  # for all the copies
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg", "/dev/accel", "/dev/vfio/")
_LIGHT_PACKAGES = {"numpy", "gymnasium"}


class Footprint:
    """What an agent takes. Make it just before the agent's code is imported."""

    def __init__(self) -> None:
        self._bytes, self._seconds = memory.in_use(), time.monotonic()

    def against_copies(self, name: str, agent: Any, lanes: int) -> str | None:
        """Return why the agent, which has just been built, should stay single, or None."""
        size, seconds = memory.in_use() - self._bytes, time.monotonic() - self._seconds
        if _uses_accelerator():
            return "it may be using a GPU"
        if size > min(_MOST_BYTES, _SHARE_OF_MEMORY * memory.available() / max(lanes, 1)):
            return f"it takes {memory.shown(size)}"
        if seconds > _MOST_SECONDS:
            return f"it takes {seconds:.0f} s to load"
        if inspect.iscoroutinefunction(getattr(agent, "act", agent)):
            return "it is async, and lanes step on while it waits"
        if hasattr(agent, "setup") and _packages_of(name) - _LIGHT_PACKAGES:
            return "its setup may yet load a large model"
        return None


def _packages_of(name: str) -> set[str]:
    """Return the installed packages that the named code may import, at any time."""
    module, file = names.split(name)[0], names.source_file(name, "agent")
    if file and module.endswith(".py"):
        found = follow_imports(imports_in(source_of(file)), os.path.dirname(file), source_of)
    else:
        found = follow_imports([module], None, source_of)
    return found.installed - sys.stdlib_module_names


def _uses_accelerator() -> bool:
    """Return whether this process has a device open, whichever library opened it."""
    with suppress(OSError), os.scandir("/proc/self/fd") as descriptors:
        for each in descriptors:
            with suppress(OSError):
                if os.readlink(each).startswith(_ACCELERATORS):
                    return True
    return False
