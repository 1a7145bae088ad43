"""The private files and signals by which a lane and its driver know each other."""

from __future__ import annotations

import os
import signal
from typing import NamedTuple

STACK_SIGNAL = signal.SIGUSR2  # has the lane write its stack to a file, and end
INTERRUPTED = 130  # its exit status after SIGINT


class LaneFiles(NamedTuple):
    """The paths of one lane's private files and socket."""

    folder: str
    name: str

    def path(self, suffix: str) -> str:
        return os.path.join(self.folder, f"{self.name}.{suffix}")

    @property
    def address(self) -> str:
        return f"ipc://{self.path('sock')}"


def job_path(folder: str, job: int) -> str:
    return os.path.join(folder, f"job-{job}.pickle")


def picture_path(progress_path: str) -> str:
    """Return where a lane leaves its picture: a msgpack map with `png`, or else `why` not."""
    return f"{progress_path}.picture"
