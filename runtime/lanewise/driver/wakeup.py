"""Let tasks sleep until some state changes."""

from __future__ import annotations

import anyio


class Wakeup:
    """A waiter checks its condition, waits, and checks again."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    def wake(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None
