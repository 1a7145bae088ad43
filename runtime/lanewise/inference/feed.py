"""Feed an agent outside the lanes with their observations, in a thread that does nothing else.

The driver's event loop only says which lanes there are and which attempts have ended.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import time

import anyio

from lanewise.inference.batching import ActionRequest, AnyRowQueue, CallQueue, LockstepQueue
from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise.inference.lane_channel import LaneChannel, Loop
from lanewise.store.timings import Timings
from lanewise_lanes.batch.table import Part
from lanewise_lanes.wire.messages import Ask, Reply, ToLane

_COUNT_SECONDS = 0.25


class Feed:
    """One task's lanes, joined to its agent. The public methods are for the driver's event loop.

    Those that start with `_on` run in the agent's thread, and a subclass has most of them.
    """

    def __init__(self, traits: AgentTraits, timings: Timings, warn: Callable[[str], None]) -> None:
        self.traits = traits
        self._timings = timings
        # No bound method, as a cycle would keep the agent until the collector runs.
        self._tell_driver = partial(_call_on, asyncio.get_running_loop())
        self._warn = partial(self._tell_driver, warn)
        self._loop: Loop | None = None  # of the agent's thread, while the feed runs
        self._early: list[Callable[[], object]] = []  # what was posted before that
        self._channels: dict[int, LaneChannel] = {}
        self._calls: deque[tuple[int, int, float, int, float]] = deque()
        self._failure: BaseException | None = None
        self._has_failed = anyio.Event()

    async def run(self, task_info: TaskInfo, any_row: bool) -> None:
        """Serve until cancelled, or raise what stops the agent from playing the task."""
        raise NotImplementedError

    def attach(self, lane: int, channel: LaneChannel) -> None:
        """Answer the asks of a lane on this machine from now on."""
        self._post(partial(self._on_attach, lane, channel))

    def ask(self, lane: int, ask: Ask, batch_size: int, send: Callable[[ToLane], None]) -> None:
        """Answer one ask of a remote lane, which comes over the driver's own socket."""

        def answer(reply: Reply) -> None:
            self._tell_driver(send, {"type": "answer", "group": ask["group"], "reply": reply})

        part = Part.from_message(ask["rows"])
        request = ActionRequest(lane, ask["group"], 1, batch_size, ask["alone"], part, answer)
        self._post(partial(self._on_request, request))

    def end(self, tickets: list[int], of_lane: int | None = None) -> None:
        """Drop these attempts' state, and with `of_lane` that lane and its waiting requests."""
        if of_lane is not None:
            self._post(partial(self._on_detach, of_lane))
        if tickets:
            self._post(partial(self._on_end, tickets))

    def _post(self, function: Callable[[], object]) -> None:
        (self._loop.call_soon_threadsafe if self._loop else self._early.append)(function)

    async def _serve_on(self, loop: Loop) -> None:
        """Let the thread of this loop answer the lanes, until it fails or this is cancelled."""
        self._loop = self._own_loop = loop
        for function in self._early:
            self._post(function)
        self._early.clear()
        try:
            while self._failure is None:
                with anyio.move_on_after(_COUNT_SECONDS):
                    await self._has_failed.wait()
                self._count_calls()
            raise self._failure
        finally:
            self._post(self._on_close)
            self._loop = None
            self._count_calls()

    def _count_calls(self) -> None:
        while self._calls:
            self._timings.add_calls(*self._calls.popleft())

    def _new_queue(self, task_info: TaskInfo, any_row: bool) -> CallQueue:
        kind = LockstepQueue if self.traits.row_state else AnyRowQueue if any_row else CallQueue
        return kind(task_info.batch_size)

    def _on_calls(self, replica: int, calls: int, seconds: float, live_rows: int) -> None:
        self._calls.append((replica, calls, seconds, live_rows, time()))

    def _on_failure(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._tell_driver(self._has_failed.set)

    def _on_attach(self, lane: int, channel: LaneChannel) -> None:
        self._channels[lane] = channel
        channel.watch(self._own_loop, lane, self._on_request)

    def _on_detach(self, lane: int) -> None:
        if channel := self._channels.pop(lane, None):
            channel.close()

    def _on_close(self) -> None:
        for lane in list(self._channels):
            self._on_detach(lane)

    def _on_request(self, request: ActionRequest) -> None:
        raise NotImplementedError

    def _on_end(self, tickets: list[int]) -> None:
        raise NotImplementedError


def _call_on(
    loop: asyncio.AbstractEventLoop, function: Callable[..., object], *given: object
) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(function, *given)
