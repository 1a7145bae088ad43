"""The thread in which an agent in this process is loaded and called.

It blocks on the lanes' channels, so a step wakes this thread and no other. It runs no event loop,
since the agent may start one of its own.
"""

from __future__ import annotations

import asyncio
import math
import select
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from lanewise_lanes.system.faults import user_stack
from lanewise_lanes.system.threads import running_users_code

T = TypeVar("T")
Work = Callable[[], float]  # does what it can, and returns the time at which it has more to do

_READ, _WRITE = select.POLLIN, select.POLLOUT


class Abandoned(BaseException):
    """Ends a thread whose hung call has returned after all."""


class AgentThread:
    """Runs calls and watches sockets in a daemon thread, which can be replaced if a call hangs.

    Its methods for sockets are named like an event loop's, and only its own thread may use them.
    """

    def __init__(self) -> None:
        self.works: list[Work] = []  # each is run whenever anything has happened
        self._calls: deque[Callable[[], object]] = deque()
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], object]] = {}
        self._writers: dict[int, Callable[[], object]] = {}
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._is_closed = False
        self.add_reader(self._bell.fileno(), lambda: self._bell.recv(4096))
        self._start()

    def call_soon_threadsafe(self, function: Callable[[], object]) -> None:
        self._calls.append(function)
        with suppress(OSError):  # it has been rung many times over, or is closed
            self._button.send(b"\0")

    async def call(self, function: Callable[[], T]) -> T:
        """Return the function's result. If this is cancelled in time, it is not called."""
        return await self.settle(lambda result: result.set_result(function()))

    async def settle(self, work: Callable[[Future[T]], object]) -> T:
        """Return the result that `work` sets, or has a new thread set after it has hung."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    work(result)
                except Abandoned:
                    raise
                except BaseException as error:
                    result.set_exception(error)

        self.call_soon_threadsafe(run)
        return await asyncio.wrap_future(result)

    def add_reader(self, descriptor: int, callback: Callable[[], object]) -> None:
        self._readers[descriptor] = callback
        self._poll.register(descriptor, _READ)

    def remove_reader(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def add_writer(self, descriptor: int, callback: Callable[[], object]) -> None:
        self._writers[descriptor] = callback
        self._poll.modify(descriptor, _READ | _WRITE)

    def remove_writer(self, descriptor: int) -> None:
        if self._writers.pop(descriptor, None):
            self._poll.modify(descriptor, _READ)

    def check_current(self) -> None:
        """Raise `Abandoned` in a thread that has been replaced."""
        if threading.get_ident() != self._thread.ident:
            raise Abandoned

    def abandon(self, first: Callable[[str], object]) -> None:
        """Leave a hung call running, and go on in a new thread. `first` gets the call's stack."""
        stack = user_stack(sys._current_frames().get(self._thread.ident or 0))
        self._calls.appendleft(lambda: first(stack))
        self._start()

    def close(self) -> None:
        """Let the thread end after the calls that are already queued."""
        self.call_soon_threadsafe(lambda: setattr(self, "_is_closed", True))

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._serve, name="lanewise-agent", daemon=True)
        self._thread.start()

    @running_users_code()
    def _serve(self) -> None:
        with suppress(Abandoned):
            while self._turn():
                pass
            self._bell.close()
            self._button.close()

    def _turn(self) -> bool:
        while self._calls:
            self._calls.popleft()()
        if self._is_closed:
            return False
        due = math.inf
        for work in self.works:
            due = min(due, work())
        wait = None if due == math.inf else max(due - monotonic(), 0) * 1000
        for descriptor, events in self._poll.poll(wait):
            if events & _WRITE and descriptor in self._writers:
                self._writers[descriptor]()
            if events != _WRITE and descriptor in self._readers:
                self._readers[descriptor]()
        return True
