"""A thread for a synchronous agent, so that it never blocks the event loop."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from lanewise_lanes.causes import user_stack

T = TypeVar("T")


class AgentThread:
    """A daemon thread. A hung call in one of anyio's would block cancelling, and then exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = (
            SimpleQueue()
        )
        self._thread = threading.Thread(target=self._serve, name="lanewise-agent", daemon=True)
        self._thread.start()

    async def call(self, function: Callable[[], T]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._calls.put((function, future))
        return await future

    def stack(self) -> str:
        return user_stack(sys._current_frames().get(self._thread.ident or 0))

    def close(self) -> None:
        """The thread ends when its call does."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            if future.cancelled():
                continue
            try:
                outcome = future.set_result, function()
            except BaseException as error:
                outcome = future.set_exception, error
            with suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(_settle, future, *outcome)


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        setter(value)
