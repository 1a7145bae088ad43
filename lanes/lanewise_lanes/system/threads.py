"""What belongs to a process or a thread: numerical libraries' settings, and whose code runs."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise_lanes.system.watchdog import MARK as LANE_MARK

is_command = False  # whether this process is a `lanewise` command, which no program embeds
_thread = threading.local()
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def thread_variables(threads: int) -> dict[str, str]:
    """Return the environment variables that give BLAS, OpenMP and torch `threads` threads."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def torch_grad() -> bool:
    return "torch" not in sys.modules or bool(sys.modules["torch"].is_grad_enabled())


def set_torch_grad(enabled: bool) -> None:
    """Carry the caller's `torch.no_grad()` to the agent's thread, which does not inherit it."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(enabled)


def runs_users_code() -> bool:
    """Return whether this thread works for an evaluation, not for a program that embeds one."""
    return LANE_MARK in os.environ or getattr(_thread, "runs_users_code", False)


@contextmanager
def running_users_code() -> Iterator[None]:
    was, _thread.runs_users_code = runs_users_code(), True
    try:
        yield
    finally:
        _thread.runs_users_code = was
