"""Make this process the command line's own: its streams, signals, threads and exit status."""

from __future__ import annotations

import errno
import io
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TextIO

from threadpoolctl import threadpool_limits

from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.threads import thread_variables

SOME_ERRORS, BAD_INPUT, CHECK_FAILED, UNFINISHED = 1, 2, 3, 4
ARGUMENTS: list[str] = []  # those of this command, once it has hidden them


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.status = 128 + signal_number


class _Output(io.FileIO):
    """When its terminal or its pipe goes away, what is written is dropped and the run goes on."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() > 2 and error.errno not in (errno.EPIPE, errno.EIO):
                raise  # results that do not fit on their disk
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def _stream(descriptor: int) -> TextIO:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    encoding = getattr(sys.__stdout__, "encoding", None)
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def say(text: str) -> None:
    # sys.stderr is looked up each time, since a progress bar replaces it.
    print(f"lanewise: {text}", file=sys.stderr, flush=True)


def status_of(error: LanewiseError | Interrupted) -> int:
    if isinstance(error, Interrupted):
        return error.status
    say(f"error: {error}")
    return BAD_INPUT if isinstance(error, InputError) else UNFINISHED


@contextmanager
def command() -> Iterator[TextIO]:
    """Yields the stream for results. Everything else that is printed goes to stderr."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # in place of a stream that is closed
        os.set_inheritable(spare, True)
    os.close(spare)
    results = _stream(os.dup(1))
    os.dup2(2, 1)
    sys.stdout, sys.stderr = _stream(1), _stream(2)
    ARGUMENTS[:], sys.argv[1:] = sys.argv[1:], []  # an agent's own parser must not see our flags
    log = logging.getLogger("lanewise")
    log.addHandler(_ToStderr())
    log.setLevel(logging.INFO)
    log.propagate = False
    _on_signals(_interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup sets it
        signal.signal(signal.SIGHUP, _interrupt)
    _allow_many_sockets()
    try:
        yield results
    except (LanewiseError, Interrupted) as error:
        sys.exit(status_of(error))
    finally:
        results.flush()


def use_threads(threads: int) -> None:
    """For the libraries that are already loaded, and those that the agent will load."""
    os.environ.update(thread_variables(threads))
    threadpool_limits(threads)


def _allow_many_sockets() -> None:
    """The usual 1,024 open files are too few for hundreds of lanes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def _on_signals(handler: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)  # type: ignore[arg-type]


def _interrupt(number: int, _: FrameType | None) -> None:
    _on_signals(_exit_at_once)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closing terminal and its shell each send one
    raise Interrupted(number)


def _exit_at_once(number: int, _: FrameType | None) -> None:
    """The watchdog ends the lanes."""
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the progress bar hides the cursor
    os._exit(128 + number)
