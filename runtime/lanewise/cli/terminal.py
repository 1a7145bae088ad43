"""What surrounds a command: its streams, signals, threads and exit status."""

from __future__ import annotations

import errno
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from types import FrameType
from typing import Any, TextIO

import click

from lanewise.settings.secrets import Secrets, masked, masked_arguments
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.system import threads
from lanewise_lanes.value_classes import value_class

SOME_ERRORS, BAD_INPUT, CHECK_FAILED, UNFINISHED = 1, 2, 3, 4

_stopped_by = 0  # the signal that has come


@value_class
class Invocation:
    """The arguments of one call of the command line, and whether it has the process to itself."""

    arguments: list[str]
    owns_process: bool  # and so may take over its streams and signals


class Interrupted(KeyboardInterrupt):
    """Raised when a signal stops the command."""


class _Output(io.FileIO):
    """A stream that drops its output once its terminal or pipe is gone, so the run goes on."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() > 2 and error.errno not in (errno.EPIPE, errno.EIO):
                raise  # results must not be lost silently, as on a full disk
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def _stream(descriptor: int) -> TextIO:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    encoding = getattr(sys.__stdout__, "encoding", None)
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


class _ToStderr(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._secrets = _secrets()  # now, as other threads log too

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        say(self._secrets.hide(text) if record.levelno >= logging.WARNING else text)


def _secrets() -> Secrets:
    """Return those in the command's flags. An error in the user's code may quote them."""
    return Secrets([click.get_current_context().params])


def say(text: str) -> None:
    # sys.stderr is looked up each time, since a progress bar replaces it.
    print(f"lanewise: {masked(text)}", file=sys.stderr, flush=True)


def status_of(error: LanewiseError | KeyboardInterrupt) -> int:
    """Return the exit status for an error or an interruption. An error is printed too."""
    if _stopped_by or isinstance(error, KeyboardInterrupt):
        return 128 + (_stopped_by or signal.SIGINT)
    say(f"error: {_secrets().hide(str(error))}")
    return BAD_INPUT if isinstance(error, InputError) else UNFINISHED


@contextmanager
def command() -> Iterator[TextIO]:
    """Yield the stream for results. Everything else that is printed goes to stderr."""
    given: Invocation = click.get_current_context().obj
    with (
        _own_process() if given.owns_process else _shared_process() as results,
        _logging_to_stderr(),
    ):
        try:
            yield results
        except (LanewiseError, KeyboardInterrupt) as error:
            sys.exit(status_of(error))
        except Exception:
            if not _stopped_by:
                raise
            sys.exit(128 + _stopped_by)  # the code that it broke into raised an error of its own
        finally:
            results.flush()


def arguments() -> list[str]:
    """Return the arguments that the command was given, to show: their secrets are masked."""
    given: Invocation = click.get_current_context().obj
    return masked_arguments(given.arguments)


def use_threads(count: int) -> None:
    """Set the thread count of the libraries that are loaded, and of those that will be."""
    variables = threads.thread_variables(count)
    if not (threads.is_command and variables.items() <= os.environ.items()):  # as they loaded
        from threadpoolctl import threadpool_limits

        os.environ.update(variables)
        click.get_current_context().with_resource(threadpool_limits(count))


@contextmanager
def _own_process() -> Iterator[TextIO]:
    gc.freeze()  # `main` may have turned the collector off for the imports
    gc.enable()
    threads.is_command = True
    results = _stream(os.dup(1))
    os.dup2(2, 1)
    sys.stdout, sys.stderr = _stream(1), _stream(2)
    del sys.argv[1:]  # an agent's own parser must not see our flags
    sys.unraisablehook = _interrupt_again
    _on_signals(_interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup sets it
        signal.signal(signal.SIGHUP, _interrupt)
    yield results


@contextmanager
def _shared_process() -> Iterator[TextIO]:
    results, folder = sys.stdout, os.getcwd()
    variables = {name: os.environ.get(name) for name in threads.thread_variables(1)}
    try:
        with redirect_stdout(sys.stderr):
            yield results
    finally:
        os.chdir(folder)
        for name, text in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if text is None else {name: text})


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log = logging.getLogger("lanewise")
    level, propagates = log.level, log.propagate
    log.addHandler(handler := _ToStderr())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def _on_signals(handler: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)  # type: ignore[arg-type]


def _interrupt(number: int, _: FrameType | None) -> None:
    global _stopped_by
    _stopped_by = number
    _on_signals(_exit_at_once)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closing terminal and its shell each send one
    raise Interrupted


def _interrupt_again(lost: sys.UnraisableHookArgs) -> None:
    """Send a signal again that broke into a finaliser, where Python drops any exception."""
    if isinstance(lost.exc_value, Interrupted):
        signal.signal(_stopped_by, _interrupt)
        threading.Timer(0.01, os.kill, [os.getpid(), _stopped_by]).start()
    else:
        sys.__unraisablehook__(lost)


def _exit_at_once(number: int, _: FrameType | None) -> None:
    """Exit with no clean-up, on a second signal. The watchdog ends the lanes."""
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the progress bar hides the cursor
    os._exit(128 + number)
