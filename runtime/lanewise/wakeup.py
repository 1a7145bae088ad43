"""Let tasks sleep until some state changes."""

from __future__ import annotations

import asyncio


class Wakeup:
    """Wakes all waiting tasks. A waiter checks its condition, waits, and checks again."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    async def wait(self) -> None:
        self._waiters.append(woken := asyncio.get_running_loop().create_future())
        try:
            await woken
        finally:
            self._waiters.remove(woken)

    def wake(self) -> None:
        for woken in self._waiters:
            if not woken.done():
                woken.set_result(None)
