"""One of a pool's lanes. Commands block the calling thread; an event loop elsewhere supervises."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import zmq
from anyio.from_thread import BlockingPortal

from lanewise.lanes.local import Fleet
from lanewise.lanes.processes import ProcessLane
from lanewise.lanes.supervision import Death, watch
from lanewise.pool.commands import Command
from lanewise.settings import Settings
from lanewise_lanes.link import open_socket, receive_on, send_on
from lanewise_lanes.pool.messages import Controls, pool_address
from lanewise_lanes.progress import Phase, Reading
from lanewise_lanes.wire.codec import encode

WAIT_MS = 50


class LaneLost(Exception):
    def __init__(self, death: Death, reading: Reading) -> None:
        super().__init__(death.cause["message"])
        self.death = death
        self.attempts = reading.attempts()
        self.in_step = reading.phase in (Phase.STEPPING, Phase.STEPPING_TOGETHER)


class Line:
    def __init__(
        self,
        portal: BlockingPortal,
        fleet: Fleet,
        context: zmq.Context[Any],
        settings: Settings,
        job: int,
    ) -> None:
        self.pending: deque[Command] = deque()
        self._portal = portal
        self._fleet = fleet
        self._controls: Controls | None = None
        self._lane = lane = portal.call(fleet.take, settings)
        self._watching = portal.start_task_soon(watch, lane, settings)
        portal.call(partial(lane.send, {"type": "start", "job": job}))
        self.socket = open_socket(context, WAIT_MS)
        self.socket.reconnect_ivl = 5
        self.socket.connect(pool_address(lane.files.address, job))

    def frames(self, command: Command, controls: Controls) -> list[Any]:
        is_known = controls is self._controls
        message = command.message if is_known else {**command.message, "controls": controls}
        return encode(message, local=True)

    def send(self, command: Command, controls: Controls, frames: list[Any]) -> None:
        send_on(self.socket, frames)
        self._controls = controls
        self.pending.append(command)

    def receive(self) -> Command | None:
        """The oldest command, with its reply, if that comes soon. Raises `LaneLost`."""
        if (reply := receive_on(self.socket)) is None or self._lane.is_hung:
            self.check()
            return None
        command = self.pending.popleft()
        if isinstance(self._lane, ProcessLane) and reply["type"] == "moved":
            rows = command.message["rows"]
            rows = range(len(rows)) if type(command.slots) is range else rows
            for name in ("observations", "masks"):
                if name in reply:
                    reply[name] = self._lane.borrower.borrow(reply[name], rows)
        command.reply = reply
        return command

    def check(self) -> None:
        if self._watching.done():
            death = self._watching.result()
            raise LaneLost(death, Reading.take(self._lane.files.path("beacon")))

    def end(self) -> Future[None]:
        """When the future is done, `socket` is to be closed."""
        self._watching.cancel()
        with suppress(zmq.Again):
            self.socket.send_multipart(encode({"type": "stop"}), zmq.DONTWAIT)
        return self._portal.start_task_soon(self._fleet.give_back, self._lane, True, True)
