"""A pool's lanes: send commands, wait for replies, and replace a lane that is lost.

The caller's thread blocks on their channels, as an agent's does. An event loop only supervises.
"""

from __future__ import annotations

import logging
import select
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal

from lanewise.lanes.interface import Death
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.processes import LocalLane
from lanewise.pool.calls import EnvCalls
from lanewise.pool.commands import Command
from lanewise.pool.episodes import SlotEpisodes
from lanewise.settings import Settings
from lanewise_lanes.batch.asks import AskReader, pack_actions
from lanewise_lanes.batch.table import Part
from lanewise_lanes.errors import InputError, LanewiseError, RunError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.messages import CONTROL, OPEN, STEP, Controls, News
from lanewise_lanes.system.faults import in_full
from lanewise_lanes.wire.channel import Channel, packer
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Cause

log = logging.getLogger("lanewise")

_MOST_LOSSES_IN_A_ROW = 10
_EITHER = select.POLLIN | select.POLLOUT
_WAIT_MS = 50  # between looks at what the supervisor has found


class _TableReader(AskReader):
    """Reads a lane's frames. Those of its whole table refill the arrays of the first such frame.

    That is safe, since a slot is not stepped again until the caller has its last step.
    """

    buffers: Sequence[memoryview] = ()

    def part(self, ask: list[Any]) -> Part:
        is_whole, pieces = ask[3] is None, [ask[4], *ask[5]]
        if is_whole and self.buffers:
            for buffer in self.buffers:
                buffer[:] = pieces.pop(0)
        elif is_whole and all(type(piece) is bytes for piece in pieces):
            ask[4], *ask[5] = self.buffers = [memoryview(bytearray(each)) for each in pieces]
            self._whole = self.read(ask)[3]
        else:
            return self.read(ask)[3]
        return self._whole


class _Loan:
    """One borrowed lane, with the commands that it has yet to answer, in order."""

    lane: LocalLane
    reader: _TableReader

    def __init__(self, portal: BlockingPortal, lanes: LocalLanes, settings: Settings, job: Job):
        self.pending: deque[Command] = deque()
        self.controls: Controls | None = None
        self.channel: Any = None  # until the lane has connected
        self.unsent = bytearray()
        self._portal = portal
        self.holding, self.lane = portal.start_task(self._hold, lanes, settings, job)
        self.descriptor = self.lane.listener.fileno()

    def receive(self) -> list[Any]:
        if self.channel is None:
            self.channel = Channel(self.lane.listener.accept()[0])
            self.channel.unsent, self.descriptor = self.unsent, self.channel.descriptor
        if self.unsent:
            self.channel.flush()
        replies = self.channel.receive()
        return [] if self.lane.is_hung else replies

    def end(self) -> Future[None]:
        if self.channel is not None:
            self.channel.close()
        self._portal.start_task_soon(self._ended.set)
        return self.holding

    async def _hold(
        self, lanes: LocalLanes, settings: Settings, job: Job, task_status: TaskStatus[LocalLane]
    ) -> None:
        self._ended = anyio.Event()
        async with lanes.borrow(settings) as lane:
            lane.start(job)
            task_status.started(lane)
            await self._ended.wait()


class PoolLanes:
    """Holds the lanes of a pool. `shares` has the slots of each."""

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
        self.calls = EnvCalls(local.folder, shares)
        self._episodes = episodes
        self._borrow = partial(_Loan, portal, local, settings, job)
        self._loans: dict[int, _Loan] = {}
        self._pack = packer()
        self._losses = [0] * len(shares)
        self.repeatable: list[Command] | None = None  # the caller's note; void once a lane is lost
        self._warnings: set[str] = set()
        self._failure: LanewiseError | None = None
        self._is_open = False

    def open(self, cancelled: threading.Event) -> News:
        """Start every lane, and return the first one's description of the simulator."""
        commands = self.wait_for([self._open(lane) for lane in range(len(self.shares))], cancelled)
        self._is_open = True
        return dict(commands[0].news)

    def check(self) -> None:
        """Raise if the pool is closed or has failed."""
        if self._failure is not None:
            raise self._failure

    def send(self, commands: list[Command]) -> list[Command]:
        self.check()
        try:  # all are packed first: the first lane to wake may take this thread's core
            packed = [(command, self._pack(command.message)) for command in commands]
        except WireError as error:
            raise InputError(f"this cannot reach the lanes: {error}") from None
        for command, message in packed:
            loan = self._loans[command.lane]
            if loan.controls is not self.controls and command.message[0] != OPEN:
                loan.controls = self.controls
                loan.unsent += self._pack([CONTROL, None, loan.controls])
            loan.pending.append(command)
            loan.unsent += message
            if loan.channel is not None:
                loan.channel.flush()
        for command in commands:  # a long message must not wait for the caller's next call
            while (loan := self._loans[command.lane]).unsent and loan.channel:
                self.listen([command.lane])
        return commands

    def wait_for(self, commands: list[Command], cancelled: threading.Event) -> list[Command]:
        for command in commands:
            while not command.is_done:
                if cancelled.is_set():
                    raise CancelledError
                self.listen([command.lane])
        return commands

    def repeat(self, commands: list[Command], actions: Any) -> bool:
        """Send a finished step of every slot again, with these actions, and take the replies.

        Return whether all have come, with no news. If not, `wait_for` takes over. It is `send` and
        `wait_for` cut to the usual case, since their turn on a cold core lasts as long as ten steps
        of a cheap environment. The commands must be `repeatable`.
        """
        loans, is_plain = self._loans, True
        for command in commands:
            loan, share = loans[command.lane], self.shares[command.lane]
            command.message[2] = pack_actions(actions[share.start : share.stop])
            command.is_done = False
            loan.pending.append(command)
            loan.channel.send(command.message)
        for command in commands:
            loan = loans[command.lane]
            if loan.unsent or not loan.channel.wait(_WAIT_MS) or loan.lane.is_hung:
                return False
            for ask, flags, news in loan.channel.receive():
                if news or loan.pending[0] is not command:
                    self._take(loan, ask, flags, news)
                    continue
                numbers, observations = loan.reader.buffers
                numbers[:], observations[:], command.flags = ask[4], ask[5][0], flags
                loan.pending.popleft().is_done = True
                self._episodes.note(command, command.slots)  # type: ignore[arg-type]
            is_plain = is_plain and command.is_done and not command.news
        return is_plain

    def listen(self, lanes: Sequence[int], wait_ms: int = _WAIT_MS) -> None:
        """Take in these lanes' replies, waiting up to `wait_ms` for anything to come."""
        self.check()
        poll, loans = select.poll(), self._loans
        for lane in lanes:
            if (loan := loans[lane]).channel is None or loan.channel.is_open:
                poll.register(loan.descriptor, _EITHER if loan.unsent else select.POLLIN)
        ready = dict(poll.poll(wait_ms))
        for lane in lanes:
            if (loan := loans[lane]).descriptor in ready:
                for reply in loan.receive():
                    self._take(loan, *reply)
            elif loan.holding.done():
                loan.holding.result()  # which raises what ended the watch
            elif loan.lane.death is not None:
                self._replace(lane, loan.lane.death)

    def close(self) -> None:
        self._failure = InputError("this pool is closed; open another")
        loans, self._loans, self.repeatable = self._loans, {}, None
        with closing(self.calls):
            wait([loan.end() for loan in loans.values()])

    def _open(self, lane: int) -> Command:
        opening = self._episodes.opening(self.shares[lane], self.calls.post_kept(lane))
        self._loans[lane] = self._borrow()
        return self.send([Command(lane, [OPEN, None, opening])])[0]

    def _take(self, loan: _Loan, ask: Any, flags: Any, news: News) -> None:
        if "broken" in news:
            self._give_up(news["broken"])
        command = loan.pending.popleft()
        if command.message[0] != OPEN:
            self._losses[command.lane] = 0
        command.news, command.is_done = news, True
        if ask is not None:
            if "layout" in news:
                loan.reader = _TableReader(*news["layout"], loan.lane.shared)  # type: ignore[call-arg]
            command.part, command.flags = loan.reader.part(ask), flags
            if "masks" in news:
                news["masks"] = loan.lane.shared.borrow(news["masks"], command.part.rows)
            self._episodes.note(command, self.shares[command.lane])
        for text in news.get("warnings", ()):
            if text not in self._warnings:
                self._warnings.add(text)
                log.warning("%s", text)

    def _replace(self, lane: int, death: Death) -> None:
        self._losses[lane] += 1
        self.repeatable = None
        if not self._is_open or self._losses[lane] > _MOST_LOSSES_IN_A_ROW:
            self._give_up(death.cause)
        old = self._loans[lane]
        pending = [command for command in old.pending if command.message[0] != OPEN]
        self._episodes.lose(self.shares[lane], death, pending)
        self._open(lane)
        wait([old.end()])
        for command in pending:
            if command.slots:
                # Nothing is played again. The new lane only reports what has become of the slots.
                command.message = [STEP, command.message[1], None]
            elif self._losses[lane] > 1:
                command.news, command.is_done = {"lost": death.cause}, True
                continue
            self.send([command])

    def _give_up(self, why: Cause) -> None:
        text, self.repeatable = in_full(why), None
        self._failure = (
            RunError(f"the pool cannot go on: {text}") if self._is_open else InputError(text)
        )
        raise self._failure
