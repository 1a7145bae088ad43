"""A pool's lanes together: send commands, wait for replies, and replace a lane that is lost."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, closing
from functools import partial

import zmq
from anyio.from_thread import BlockingPortal

from lanewise.lanes.local import Fleet
from lanewise.pool.channel import WAIT_MS, LaneLost, Line
from lanewise.pool.commands import Command
from lanewise.pool.episodes import Roster
from lanewise.pool.orders import Orders
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, LanewiseError, RunError
from lanewise_lanes.job import Job
from lanewise_lanes.pool.messages import Controls, Message
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Cause

log = logging.getLogger("lanewise")

_MOST_LOSSES_IN_A_ROW = 10


class Crew:
    controls: Controls

    def __init__(
        self,
        portal: BlockingPortal,
        fleet: Fleet,
        settings: Settings,
        job: Job,
        shares: list[range],
        roster: Roster,
    ) -> None:
        self.shares = shares
        self.rebuilds = 0
        self._roster = roster
        self._lines: list[Line] = []
        self._losses = [0] * len(shares)
        self._warnings: set[str] = set()
        self._ruin: LanewiseError | None = None
        self._is_open = False
        self._owned = ExitStack()
        number = self._owned.enter_context(fleet.posted(job, settings.in_process))
        self.orders = self._owned.enter_context(closing(Orders(fleet.folder, number, shares)))
        context = self._owned.enter_context(zmq.Context())
        self._new_line = partial(Line, portal, fleet, context, settings, number)

    def open(self, cancelled: threading.Event) -> Message:
        """What the first lane says of the simulator."""
        commands = []
        for lane in range(len(self.shares)):
            self._lines.append(self._new_line())
            commands.append(self._open(lane))
        self.wait_for(commands, cancelled)
        self._is_open = True
        return commands[0].reply

    def check(self) -> None:
        if self._ruin is not None:
            raise self._ruin

    def send(self, commands: Sequence[Command]) -> None:
        self.check()
        # All are encoded first: the first lane to wake may take this thread's core.
        lines, controls = self._lines, self.controls
        try:
            encoded = [lines[command.lane].frames(command, controls) for command in commands]
        except WireError as error:
            raise InputError(f"this cannot reach the lanes: {error}") from None
        for command, frames in zip(commands, encoded, strict=True):
            lines[command.lane].send(command, controls, frames)

    def wait_for(self, commands: Sequence[Command], cancelled: threading.Event) -> None:
        for command in commands:
            while not command.reply:
                if cancelled.is_set():
                    raise CancelledError
                self._attend(command.lane, Line.receive)

    def wait_for_more(self, wait_ms: int = WAIT_MS) -> None:
        """Take in the replies that are there, or come soon."""
        self.check()
        busy = {line.socket: lane for lane, line in enumerate(self._lines) if line.pending}
        ready = dict(zmq.zmq_poll([(socket, zmq.POLLIN) for socket in busy], wait_ms))
        for socket, lane in busy.items():
            self._attend(lane, Line.receive if socket in ready else Line.check)

    def close(self) -> None:
        self._ruin = InputError("this pool is closed; open another")
        lines, self._lines = self._lines, []
        with self._owned:
            _end(lines)

    def _open(self, lane: int) -> Command:
        state = {**self._roster.state(self.shares[lane]), "orders": self.orders.post_kept(lane)}
        self.send([command := Command(lane, {"type": "open", **state})])
        return command

    def _attend(self, lane: int, look: Callable[[Line], Command | None]) -> None:
        self.check()
        try:
            command = look(self._lines[lane])
        except LaneLost as loss:
            return self._replace(lane, loss)
        if command is None:
            return
        reply = command.reply
        if reply["type"] == "broken":
            self._give_up(reply["cause"])
        if reply["type"] != "opened":
            self._losses[lane] = 0
        if "events" in reply:
            self.rebuilds += reply["rebuilds"]
            self._roster.note(command, self.shares[lane])
        for text in reply.get("warnings", ()):
            if text not in self._warnings:
                self._warnings.add(text)
                log.warning("%s", text)

    def _replace(self, lane: int, loss: LaneLost) -> None:
        self._losses[lane] += 1
        if not self._is_open or self._losses[lane] > _MOST_LOSSES_IN_A_ROW:
            self._give_up(loss.death.cause)
        old = self._lines[lane]
        pending = [command for command in old.pending if command.message["type"] != "open"]
        self.rebuilds += len(self.shares[lane])
        self._roster.lose(lane, self.shares[lane], loss, pending)
        self._lines[lane] = self._new_line()
        _end([old])
        self._open(lane)
        for command in pending:
            if command.slots:
                # Nothing is played again. The new lane only reports what has become of the slots.
                no_choice = dict.fromkeys(command.message.keys() & {"choice"})
                command.message = {"type": "step", "rows": command.message["rows"], **no_choice}
            elif self._losses[lane] > 1:
                command.reply = {"type": "lost", "cause": loss.death.cause}
                continue
            self.send([command])

    def _give_up(self, why: Cause) -> None:
        text = (
            why["detail"]
            if why["detail"].endswith(why["message"])
            else f"{why['message']}\n{why['detail']}"
        )
        self._ruin = (
            RunError(f"the pool cannot go on: {text}")
            if self._is_open
            else InputError(text.rstrip())
        )
        raise self._ruin


def _end(lines: list[Line]) -> None:
    try:
        wait([line.end() for line in lines])
    finally:
        for line in lines:
            line.socket.close()
