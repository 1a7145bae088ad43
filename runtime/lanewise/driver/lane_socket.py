"""The driver's socket to one of its own lanes. Unlike `zmq.asyncio`'s, a send needs no future."""

from __future__ import annotations

import asyncio
from typing import Any

import zmq

from lanewise.wakeup import Wakeup
from lanewise_lanes.link import is_readable


class LaneSocket(zmq.Socket[bytes]):
    _loop: asyncio.AbstractEventLoop | None = None
    _arrived: Wakeup

    def watch(self) -> None:
        self._loop, self._arrived = asyncio.get_running_loop(), Wakeup()
        self._loop.add_reader(self.fileno(), self.look)

    def look(self) -> None:
        """Also after each send, which may use up the signal that a message has come."""
        if is_readable(self):
            self._arrived.wake()

    async def readable(self) -> None:
        if is_readable(self):
            await asyncio.sleep(0)  # or a busy lane would starve every other task
        else:
            await self._arrived.wait()

    def close(self, linger: Any = None) -> None:
        if self._loop is not None and not self.closed:
            self._loop.remove_reader(self.fileno())
        super().close(linger)
