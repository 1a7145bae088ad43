"""Run the real command, and wait on what its processes do."""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

import psutil

import lanewise
import lanewise_lanes
from tests.kit.needs import ROOT

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class Doorbell(ExitStack):
    """A pipe that an environment or agent in any process can `ring`."""

    def __init__(self, path):
        super().__init__()
        self.path = str(path)
        os.mkfifo(path)
        self._pipe = self.enter_context(os.fdopen(os.open(path, os.O_RDWR)))

    def wait(self):
        """The process ids that came with the next ring."""
        return [int(word) for word in self._pipe.readline().split()]


class Commands(ExitStack):
    """Runs commands in `folder`, with a TMPDIR of their own. `words` is split as a shell would."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.temporary = self.enter_context(tempfile.TemporaryDirectory())
        self.variables = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": self.temporary}
        self._usual_variables = dict(self.variables)

    def python(self, *arguments, before=(), **popen):
        process = subprocess.Popen(
            [*before, sys.executable, *map(str, arguments)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
            cwd=self.folder,
            env=self.variables,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        if _CORES and not before:  # so that it starts one lane, unless the test asks for more
            os.sched_setaffinity(process.pid, [_CORES[process.pid % len(_CORES)]])
        return process

    def start(self, words, **popen):
        return self.python("-m", "lanewise", *shlex.split(words), **popen)

    def __call__(self, words, status=0, **popen):
        """Run a command to its end: in this process, unless it needs something of its own."""
        if popen or self.variables != self._usual_variables:
            return self.in_own_process(words, status, **popen)
        from lanewise.cli.main import main  # not above, or each lane that loads a test would too

        stdout, stderr, here = io.StringIO(), io.StringIO(), os.getcwd()
        with mock.patch.dict(os.environ, self.variables), ExitStack() as stack:
            stack.enter_context(redirect_stdout(stdout))
            stack.enter_context(redirect_stderr(stderr))
            # Unless a test asks for more lanes, one is enough, and starts in half the time.
            stack.enter_context(mock.patch("os.sched_getaffinity", return_value={0}, create=True))
            stack.callback(os.chdir, here)
            os.chdir(self.folder)
            ended = main(shlex.split(words))
        return _checked(
            CompletedProcess(words, ended, stdout.getvalue(), stderr.getvalue()), status
        )

    def in_own_process(self, words, status=0, **popen):
        return finish(self.start(words, **popen), status)

    def serve(self, words, **popen):
        """The server's process and its address, once it has loaded its agent."""
        process = self.start(f"serve {words}", **popen)
        return process, read_until(process.stderr, r"serving .* at (\S+)")[1]


def finish(process, status=0):
    stdout, stderr = process.communicate()
    return _checked(CompletedProcess(process.args, process.returncode, stdout, stderr), status)


def _checked(ended, status):
    assert ended.returncode == status, ended.stderr
    assert not shows_our_frames(ended.stderr), ended.stderr
    return ended


def shows_our_frames(text):
    return any(f'File "{package.__path__[0]}' in text for package in (lanewise, lanewise_lanes))


def read_until(stream, pattern):
    lines = []
    for line in stream:
        lines.append(line)
        if found := re.search(pattern, line):
            return found
    raise AssertionError(f"no {pattern!r} in:\n{''.join(lines)}")


def survivors(pids, seconds=5):
    """Those that still run after `seconds`. A zombie has ended, whenever init may reap it."""
    processes = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    for _ in range(seconds * 20):
        processes = [each for each in psutil.wait_procs(processes, 0.05)[1] if _runs(each)]
        if not processes:
            break
    return processes


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
