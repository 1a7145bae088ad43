"""A pool's socket to one lane. Commands block their thread, while an event loop watches."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import anyio
import zmq
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal

from lanewise.lanes.interface import LaneLost
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.processes import LocalLane, ProcessLane
from lanewise.pool.commands import Command
from lanewise.settings import Settings
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.messages import Controls, pool_address
from lanewise_lanes.process.link import open_socket, receive_on, send_on
from lanewise_lanes.wire.codec import encode

WAIT_MS = 50


class Channel:
    """Borrows one lane, and matches its replies to the commands sent, in order."""

    def __init__(
        self,
        portal: BlockingPortal,
        lanes: LocalLanes,
        context: zmq.Context[Any],
        settings: Settings,
        job: Job,
        job_number: int,
    ) -> None:
        self.pending: deque[Command] = deque()
        self._portal = portal
        self._controls: Controls | None = None
        self._lane: LocalLane
        self._holding, self._lane = portal.start_task(self._hold, lanes, settings, job)
        self.socket = open_socket(context, WAIT_MS)
        self.socket.reconnect_ivl = 5
        self.socket.connect(pool_address(self._lane.files.address, job_number))

    def frames(self, command: Command, controls: Controls) -> list[Any]:
        """Encode a command, with `controls` if the lane does not have them yet."""
        is_known = controls is self._controls
        message = command.message if is_known else {**command.message, "controls": controls}
        return encode(message, local=True)

    def send(self, command: Command, controls: Controls, frames: list[Any]) -> None:
        send_on(self.socket, frames)
        self._controls = controls
        self.pending.append(command)

    def receive(self) -> Command | None:
        """Return the oldest command with its reply, or None after `WAIT_MS`; see `check`."""
        if (reply := receive_on(self.socket)) is None or self._lane.is_hung:
            self.check()
            return None
        command = self.pending.popleft()
        if isinstance(self._lane, ProcessLane) and reply["type"] == "moved":
            rows = command.message["rows"]
            rows = range(len(rows)) if type(command.slots) is range else rows
            for name in ("observations", "masks"):
                if name in reply:
                    reply[name] = self._lane.shared.borrow(reply[name], rows)
        command.reply = reply
        return command

    def check(self) -> None:
        """Raise `LaneLost` if the lane has been lost."""
        if self._holding.done():
            self._holding.result()
        if self._lane.death is not None:
            raise LaneLost(self._lane.death)

    def end(self) -> Future[None]:
        """Give the lane back. The caller closes `socket` once the returned future is done."""
        with suppress(zmq.Again):
            self.socket.send_multipart(encode({"type": "stop"}), zmq.DONTWAIT)
        self._portal.start_task_soon(self._ended.set)
        return self._holding

    async def _hold(
        self, lanes: LocalLanes, settings: Settings, job: Job, task_status: TaskStatus[LocalLane]
    ) -> None:
        self._ended = anyio.Event()
        async with lanes.borrow(settings) as lane:
            lane.start(job)
            task_status.started(lane)
            await self._ended.wait()
