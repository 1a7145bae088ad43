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

from lanewise.lanes.interface import Death, LaneLost
from lanewise.lanes.local import LocalLanes
from lanewise.pool.calls import EnvCalls
from lanewise.pool.channel import WAIT_MS, Channel
from lanewise.pool.commands import Command
from lanewise.pool.episodes import SlotEpisodes
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, LanewiseError, RunError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.messages import Controls, Message
from lanewise_lanes.system.faults import in_full
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Cause

log = logging.getLogger("lanewise")

_MOST_LOSSES_IN_A_ROW = 10


class PoolLanes:
    """Holds a channel to each lane of a pool. `shares` has the slots of each lane."""

    controls: Controls

    def __init__(
        self,
        portal: BlockingPortal,
        local: LocalLanes,
        settings: Settings,
        job: Job,
        shares: list[range],
        episodes: SlotEpisodes,
    ) -> None:
        self.shares = shares
        self.rebuilds = 0
        self._episodes = episodes
        self._channels: list[Channel] = []
        self._losses = [0] * len(shares)
        self._warnings: set[str] = set()
        self._failure: LanewiseError | None = None
        self._is_open = False
        self._owned = ExitStack()
        number = self._owned.enter_context(local.job_file(job, settings.in_process))
        self.calls = self._owned.enter_context(closing(EnvCalls(local.folder, number, shares)))
        context = self._owned.enter_context(zmq.Context())
        self._new_channel = partial(Channel, portal, local, context, settings, job, number)

    def open(self, cancelled: threading.Event) -> Message:
        """Start every lane, and return the first one's description of the simulator."""
        commands = []
        for lane in range(len(self.shares)):
            self._channels.append(self._new_channel())
            commands.append(self._open(lane))
        self.wait_for(commands, cancelled)
        self._is_open = True
        return commands[0].reply

    def check(self) -> None:
        """Raise if the pool is closed or has failed."""
        if self._failure is not None:
            raise self._failure

    def send(self, commands: Sequence[Command]) -> None:
        self.check()
        # All are encoded first: the first lane to wake may take this thread's core.
        channels, controls = self._channels, self.controls
        try:
            encoded = [channels[command.lane].frames(command, controls) for command in commands]
        except WireError as error:
            raise InputError(f"this cannot reach the lanes: {error}") from None
        for command, frames in zip(commands, encoded, strict=True):
            channels[command.lane].send(command, controls, frames)

    def wait_for(self, commands: Sequence[Command], cancelled: threading.Event) -> None:
        for command in commands:
            while not command.reply:
                if cancelled.is_set():
                    raise CancelledError
                self._poll(command.lane, Channel.receive)

    def wait_for_more(self, wait_ms: int = WAIT_MS) -> None:
        """Take in the replies that have come, waiting up to `wait_ms` for the first."""
        self.check()
        busy = {
            channel.socket: lane for lane, channel in enumerate(self._channels) if channel.pending
        }
        ready = dict(zmq.zmq_poll([(socket, zmq.POLLIN) for socket in busy], wait_ms))
        for socket, lane in busy.items():
            self._poll(lane, Channel.receive if socket in ready else Channel.check)

    def close(self) -> None:
        self._failure = InputError("this pool is closed; open another")
        channels, self._channels = self._channels, []
        with self._owned:
            _end(channels)

    def _open(self, lane: int) -> Command:
        state = {**self._episodes.state(self.shares[lane]), "orders": self.calls.post_kept(lane)}
        self.send([command := Command(lane, {"type": "open", **state})])
        return command

    def _poll(self, lane: int, look: Callable[[Channel], Command | None]) -> None:
        self.check()
        try:
            command = look(self._channels[lane])
        except LaneLost as loss:
            return self._replace(lane, loss.death)
        if command is None:
            return
        reply = command.reply
        if reply["type"] == "broken":
            self._give_up(reply["cause"])
        if reply["type"] != "opened":
            self._losses[lane] = 0
        if "events" in reply:
            self.rebuilds += reply["rebuilds"]
            self._episodes.note(command, self.shares[lane])
        for text in reply.get("warnings", ()):
            if text not in self._warnings:
                self._warnings.add(text)
                log.warning("%s", text)

    def _replace(self, lane: int, death: Death) -> None:
        self._losses[lane] += 1
        if not self._is_open or self._losses[lane] > _MOST_LOSSES_IN_A_ROW:
            self._give_up(death.cause)
        old = self._channels[lane]
        pending = [command for command in old.pending if command.message["type"] != "open"]
        self.rebuilds += len(self.shares[lane])
        self._episodes.lose(lane, self.shares[lane], death, pending)
        self._channels[lane] = self._new_channel()
        _end([old])
        self._open(lane)
        for command in pending:
            if command.slots:
                # Nothing is played again. The new lane only reports what has become of the slots.
                no_choice = dict.fromkeys(command.message.keys() & {"choice"})
                command.message = {"type": "step", "rows": command.message["rows"], **no_choice}
            elif self._losses[lane] > 1:
                command.reply = {"type": "lost", "cause": death.cause}
                continue
            self.send([command])

    def _give_up(self, why: Cause) -> None:
        text = in_full(why)
        self._failure = (
            RunError(f"the pool cannot go on: {text}") if self._is_open else InputError(text)
        )
        raise self._failure


def _end(channels: list[Channel]) -> None:
    try:
        wait([channel.end() for channel in channels])
    finally:
        for channel in channels:
            channel.socket.close()
