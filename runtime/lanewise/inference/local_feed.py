"""Feed an agent in this process. Its own thread reads the lanes' channels and answers them."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from lanewise.inference.agent_thread import Abandoned
from lanewise.inference.batching import ActionRequest, CallQueue, RequestPart
from lanewise.inference.feed import Feed
from lanewise.inference.interface import TaskInfo
from lanewise.inference.lane_channel import LaneChannel
from lanewise.inference.local import LocalAgent
from lanewise.inference.session import Session, open_session
from lanewise.store.timings import Timings
from lanewise_lanes.system import affinity
from lanewise_lanes.wire.messages import Reply

# Sharing a call among lanes takes about a tenth of this, so a quicker agent is just called again.
_WORTH_SHARING_SECONDS = 300e-6
_SHORT_WAIT_SECONDS = 1e-3  # for a lane whose core the agent takes meanwhile
# A busier agent would often be moved in the middle of a call, and leaves cores free anyway.
_MOSTLY_IDLE, _WINDOW_SECONDS = 0.4, 0.02


class LocalFeed(Feed):
    """Gives a quick agent each message as it is, and merges the lanes' rows for a slow one."""

    _session: Session
    _queue: CallQueue

    def __init__(
        self, local: LocalAgent, timings: Timings, warn: Callable[[str], None], has_own_core: bool
    ) -> None:
        super().__init__(local.traits(), timings, warn)
        self._local = local
        self._has_own_core = has_own_core
        self._whole: deque[ActionRequest] = deque()  # those that need no merging
        self._call_seconds = math.inf  # the least of late
        self._hints: list[Any] = [False, 0]  # for every lane; see `batch/asks.py`
        self._cores = affinity.free_cores()
        self._may_be_bound = False
        self._window_start, self._busy_seconds = monotonic(), 0.0

    async def run(self, task_info: TaskInfo, any_row: bool) -> None:
        self._queue = self._new_queue(task_info, any_row)
        async with open_session(self._local, task_info, self._warn) as self._session:
            thread = self._local.thread
            thread.call_soon_threadsafe(partial(thread.works.append, self._on_turn))
            await self._serve_on(thread)

    def _on_request(self, request: ActionRequest) -> None:
        if self._may_be_bound:  # or any thread that the agent starts would inherit the one core
            affinity.bind(0, self._cores)
        if self._call_seconds < _WORTH_SHARING_SECONDS and self._queue.may_leave_early:
            self._whole.append(request)
        else:
            for part in request.parts():
                self._queue.add(part, monotonic())

    def _on_turn(self) -> float:
        try:
            while self._whole:
                request = self._whole.popleft()
                done = partial(self._on_whole_reply, request)
                self._session.act([request.part], request.batches, done)
            if not self._queue.parts:
                return math.inf
            if (due := self._queue.due(now := monotonic())) <= now:
                call = self._queue.take_call(now)
                done = partial(self._on_shared_reply, call)
                self._session.act([each.part for each in call], 1, done)
            return due
        except Abandoned:
            raise
        except BaseException as error:
            self._on_failure(error)
            return math.inf

    def _on_whole_reply(
        self, request: ActionRequest, reply: Reply, calls: int, seconds: float
    ) -> None:
        self._note(calls, seconds, len(request.part.rows))
        request.send(reply)

    def _on_shared_reply(
        self, call: list[RequestPart], reply: Reply, calls: int, seconds: float
    ) -> None:
        self._note(calls, seconds, sum(len(each.part.rows) for each in call))
        self._queue.share_out(call, reply, monotonic())

    def _note(self, calls: int, seconds: float, live_rows: int) -> None:
        # A call may seem slow because another process had the core, and never seems quick.
        self._call_seconds = min(seconds / calls, 1.1 * self._call_seconds)
        self._on_calls(0, calls, seconds, live_rows)
        self._hints[0] = not self._has_own_core and self._call_seconds < _SHORT_WAIT_SECONDS
        self._busy_seconds += seconds
        if (span := monotonic() - self._window_start) > _WINDOW_SECONDS:
            visits = self._hints[0] and self._cores and self._busy_seconds < _MOSTLY_IDLE * span
            self._hints[1] = threading.get_native_id() if visits else 0
            self._may_be_bound |= bool(visits)
            self._window_start, self._busy_seconds = self._window_start + span, 0.0

    def _on_end(self, tickets: list[int]) -> None:
        self._queue.end(tickets)
        self._session.forget(tickets)

    def _on_attach(self, lane: int, channel: LaneChannel) -> None:
        channel.hints = self._hints
        super()._on_attach(lane, channel)

    def _on_detach(self, lane: int) -> None:
        super()._on_detach(lane)
        self._queue.drop_lane(lane)
        self._whole = deque(each for each in self._whole if each.lane != lane)

    def _on_close(self) -> None:
        super()._on_close()
        if self._may_be_bound:
            affinity.bind(0, self._cores)
        self._local.thread.works.remove(self._on_turn)
