"""The thread in which an agent in this process is loaded and called.

It blocks on the lanes' channels, so a step wakes this thread and no other. It runs no event loop,
since the agent may start one of its own.
"""

from __future__ import annotations

import asyncio
import math
import selectors
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from lanewise_lanes.system.faults import user_stack
from lanewise_lanes.system.threads import running_users_code

T = TypeVar("T")
Work = Callable[[], float]  # does what it can, and returns the time at which it has more to do

_READ, _WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE


class Abandoned(BaseException):
    """Ends a thread whose hung call has returned after all."""


class AgentThread:
    """Runs calls and watches sockets in a daemon thread, which can be replaced if a call hangs.

    Its methods for sockets are named like an event loop's, and only its own thread may use them.
    """

    def __init__(self) -> None:
        self.works: list[Work] = []  # each is run whenever anything has happened
        self._calls: deque[Callable[[], object]] = deque()
        self._selector = selectors.DefaultSelector()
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
        self._selector.register(descriptor, _READ, [callback, None])

    def remove_reader(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(descriptor)

    def add_writer(self, descriptor: int, callback: Callable[[], object]) -> None:
        on_readable = self._selector.get_key(descriptor).data[0]
        self._selector.modify(descriptor, _READ | _WRITE, [on_readable, callback])

    def remove_writer(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._selector.modify(descriptor, _READ, self._selector.get_key(descriptor).data)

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
            for each in (self._selector, self._bell, self._button):
                each.close()

    def _turn(self) -> bool:
        while self._calls:
            self._calls.popleft()()
        if self._is_closed:
            return False
        due = min([work() for work in self.works], default=math.inf)
        ready: Any = self._selector.select(None if due == math.inf else due - monotonic())
        for key, events in ready:
            if events & _WRITE:
                key.data[1]()
            if events & _READ:
                key.data[0]()
        return True
