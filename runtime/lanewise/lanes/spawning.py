"""Start lanes' processes.

The command line uses this before anything else. It imports what a lane needs only once the watchdog
is under way, so that the two start up one after the other and leave a core to the driver.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from lanewise_lanes.system import watchdog
from lanewise_lanes.system.lane_files import LaneFiles
from lanewise_lanes.system.threads import thread_variables
from lanewise_lanes.system.watchdog import MARK

if TYPE_CHECKING:
    from lanewise.plan.launch import Launch

_LONGEST_FOLDER = 60  # an ipc address holds about 100 bytes
_EARLY = "gymnasium", "gymnasium.envs.classic_control"  # the latter's runs are the shortest

_made_early: list[Spawner] = []


class Spawned(NamedTuple):
    """A lane's process, which waits for its driver to connect."""

    process: subprocess.Popen[bytes]
    files: LaneFiles
    launch: Launch
    memory: int | None  # the descriptor of what it shares with the driver


class Spawner:
    """Owns the lanes' private folder, and the watchdog that ends them if this process dies."""

    def __init__(self) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
        self.folder = tempfile.mkdtemp(prefix="lanewise-", dir=None if short else "/tmp")
        self._numbers = count()
        self._early: list[Spawned] = []
        self._watchdog = subprocess.Popen(
            [sys.executable, watchdog.__file__, self.folder, str(os.getpid())],
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @classmethod
    def take(cls) -> Spawner:
        """Return the one that `head_start` has made, or else a new one."""
        return _made_early.pop() if _made_early else cls()

    def new_files(self) -> LaneFiles:
        return LaneFiles(self.folder, f"lane-{next(self._numbers)}")

    def spawn(self, launch: Launch, shares_memory: bool) -> Spawned:
        if self._early and self._early[0].launch == launch and shares_memory:
            return self._early.pop()
        self._end_early()
        return self._start(launch, shares_memory, ())

    def start_early(self) -> None:
        """Start one lane as the default settings would, to import what most tasks need."""
        from lanewise.plan.launch import Launch

        self._early.append(self._start(Launch(None, thread_variables(1), None), True, _EARLY))

    def close(self) -> None:
        self._end_early()
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._watchdog:
            self._watchdog.kill()

    def _start(self, launch: Launch, shares_memory: bool, modules: tuple[str, ...]) -> Spawned:
        from lanewise.plan.launch import start_python

        files, can_share = self.new_files(), hasattr(os, "memfd_create")  # not on macOS
        memory = os.memfd_create("lanewise") if shares_memory and can_share else None
        process = start_python(
            "process.main",
            *files,
            os.getpid(),
            memory,
            modules,
            python=launch.python,
            pass_fds=[] if memory is None else [memory],
            env={**launch.environment(), MARK: files.path("")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        return Spawned(process, files, launch, memory)

    def _end_early(self) -> None:
        while self._early:
            process, _, _, memory = self._early.pop()
            with process:
                process.send_signal(signal.SIGKILL)
            if memory is not None:
                os.close(memory)


@contextmanager
def head_start() -> Iterator[None]:
    """Let a lane start up on another core while this process imports and plans.

    One is enough for the first step, and more would take the core that this process is using.
    """
    if MARK not in os.environ:
        with suppress(OSError):  # it happens again, and is then explained
            _made_early.append(Spawner())
            _made_early[0].start_early()
    try:
        yield
    finally:
        while _made_early:
            _made_early.pop().close()
