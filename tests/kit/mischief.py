"""The ways in which simulators and agents go wrong."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading


def ring(doorbell, *words):
    with open(doorbell, "w") as pipe:
        print(*words, file=pipe)


def first_times(folder, name, times=1):
    """True the first `times` that any process asks with this name."""
    for turn in range(times):
        try:
            os.mkdir(os.path.join(folder, f"{name}-{turn}"))
            return True
        except FileExistsError:
            pass
    return False


def misbehave(kind, doorbell=None):
    if kind == "exception":
        raise ValueError("the simulator blew up")
    if kind == "sys.exit":
        sys.exit(7)
    if kind == "segfault":
        print("about to touch address zero", file=sys.stderr)
        ctypes.string_at(0)
    elif kind == "os._exit":
        os._exit(3)
    elif kind in ("SIGSTOP", "SIGKILL"):
        os.kill(os.getpid(), getattr(signal, kind))
    elif kind == "flood":
        os.write(1, b"noise\n" * 200_000)
    elif kind in ("sleep", "spin"):
        if doorbell:
            sleeper = [sys.executable, "-c", "import signal; signal.pause()"]
            ring(doorbell, os.getpid(), subprocess.Popen(sleeper, start_new_session=True).pid)
        if kind == "spin":
            ctypes.PyDLL(None).sleep(3600)  # holds the GIL, as does what follows a signal
            re.match("(a*)*b", "a" * 200)
        threading.Event().wait()
