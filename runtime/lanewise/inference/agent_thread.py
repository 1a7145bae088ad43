"""Run a synchronous agent in a thread, so that a long call never blocks the event loop."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from lanewise_lanes.faults import user_stack
from lanewise_lanes.threads import running_users_code

T = TypeVar("T")

# After a quick call the loop blocks this long for the next, which is faster than being woken.
_QUICK_SECONDS = 0.002


class Call:
    """One function call in the agent's thread, whose result the event loop can await."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.is_done = self.is_cancelled = False
        self.ended = threading.Lock()
        self.ended.acquire()
        self._function = function
        self._value: Any = None
        self._error: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None

    def run(self) -> None:
        try:
            self._value = self._function()
        except BaseException as error:
            self._error = error

    def announce(self) -> None:
        self.is_done = True
        self.ended.release()
        if (waiter := self._waiter) is not None:
            with suppress(RuntimeError):  # the loop has closed
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)

    async def result(self) -> Any:
        if not self.is_done:
            self._waiter = asyncio.get_running_loop().create_future()
            try:
                if not self.is_done:  # again, as it may have ended before it had a waiter
                    await self._waiter
            finally:
                self.is_cancelled = not self.is_done
        if self._error is not None:
            raise self._error
        return self._value


class AgentThread:
    """Runs calls in a daemon thread. A hung call in anyio's would block cancelling and exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._was_quick = False
        self._thread = threading.Thread(target=self._serve, name="lanewise-agent", daemon=True)
        self._thread.start()

    def start(self, function: Callable[[], Any]) -> Call:
        """Queue a call and return it. If the last call was quick, wait briefly for this one."""
        is_quick, self._was_quick = self._was_quick, False
        self._calls.put(call := Call(function))
        if is_quick:
            call.ended.acquire(timeout=_QUICK_SECONDS)
        return call

    async def call(self, function: Callable[[], T]) -> T:
        self._calls.put(call := Call(function))
        return await call.result()  # type: ignore[no-any-return]

    def stack(self) -> str:
        return user_stack(sys._current_frames().get(self._thread.ident or 0))

    def close(self) -> None:
        """Let the thread end after the calls that are already queued."""
        self._calls.put(None)

    @running_users_code()
    def _serve(self) -> None:
        while call := self._calls.get():
            if not call.is_cancelled:
                started = time.monotonic()
                call.run()
                self._was_quick = time.monotonic() - started < _QUICK_SECONDS / 2
                call.announce()
            del call  # or it would keep the agent's last batch, or the agent, alive


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
