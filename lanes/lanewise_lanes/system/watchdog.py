"""End a runtime's lanes, and all that they started, when the driver dies without doing so.

This file runs as a process of its own, because a lane that is hung or stopped cannot watch
anything. Lanes carry a mark in their environment. Their children inherit it, even those that leave
the process group or outlive their parent.
"""

from __future__ import annotations

import os
import select
import signal
import sys
from contextlib import suppress

MARK = "LANEWISE_LANE"


def kill_marked(prefix: str) -> None:
    """Kill every process whose mark starts with `prefix`, with the group that it leads."""
    import psutil

    killed: set[int] = set()
    found = True
    while found:  # again, for what was started in the meantime
        found = False
        for pid in set(psutil.pids()) - killed:
            with suppress(psutil.Error, OSError):
                if psutil.Process(pid).environ().get(MARK, "").startswith(prefix):
                    found = True
                    killed.add(pid)
                    (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGKILL)


def main(folder: str, driver: int) -> None:
    """Wait for the driver to die, which closes standard input. Then end its lanes and clean up."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A fork of the driver would keep the pipe open, so the parent is checked too.
    while not select.select([sys.stdin], [], [], 0.5)[0] and os.getppid() == driver:
        pass
    kill_marked(folder + os.sep)
    import shutil  # only now, as this process starts beside the first lane

    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
