"""Let a lane that is about to wait give its core to the thread that will answer it.

With a lane on every core, Linux wakes that thread on another lane's core about half of the time.
Both lanes then wait, and a core idles.
"""

from __future__ import annotations

import ctypes
import os

_CAN_BIND = hasattr(os, "sched_setaffinity")  # not on macOS
_this_core = ctypes.PyDLL(None).sched_getcpu if _CAN_BIND else int


def free_cores() -> set[int]:
    """Return the cores that this process may use, or none if threads cannot be bound."""
    return os.sched_getaffinity(os.getpid()) if _CAN_BIND else set()


def bind(thread: int, cores: set[int] | None = None) -> None:
    """Keep a thread of any process to these cores, or to the one that the caller is on."""
    try:
        os.sched_setaffinity(thread, cores or (_this_core(),))
    except OSError:  # it has ended, or may not run there
        return
