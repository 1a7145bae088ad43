"""One remote lane process at work on one task, which to its actor is a lane like any other."""

from __future__ import annotations

from collections import deque
from typing import Any

import anyio

from lanewise.driver.task_run import Dispatch
from lanewise.lanes.remote.checks import Vetting
from lanewise.lanes.remote.connection import Visitor
from lanewise.lanes.remote.files import Collector, kinds_kept
from lanewise.lanes.remote.messages import Message, require
from lanewise.lanes.remote.offers import terms_of
from lanewise.lanes.supervision import CUT_OFF, Death
from lanewise.wakeup import Wakeup
from lanewise_lanes.faults import cause
from lanewise_lanes.progress import Suspect
from lanewise_lanes.wire.messages import FromLane, ToLane
from lanewise_lanes.wrappers.episode_files import VIDEOS

_MOST_UNREAD = 1 << 18  # more than the slots of a lane can account for
_CUT_OFF = Death(cause(CUT_OFF, "lane", "the lane's connection was lost"), [])


class Turn:
    def __init__(self, visitor: Visitor, offer: int, dispatch: Dispatch) -> None:
        assert dispatch.job is not None
        self._visitor = visitor
        self._dispatch = dispatch
        visitor.turn = self._number = visitor.turn + 1
        self._start = {**terms_of(dispatch.task, dispatch.job), "offer": offer}
        self._vetting = Vetting(dispatch, visitor.offers[offer]["versions"])
        self._collector = Collector(dispatch.job.subfolder, kinds_kept(dispatch.task.settings))
        self._inbox: deque[Any] = deque()
        self._arrived = Wakeup()
        self._death: Death | None = None
        self._died = Wakeup()
        self._is_over = False
        visitor.on_message = self._take_in

    def send(self, message: ToLane) -> None:
        sent: Any = message
        if message["type"] == "start":
            sent = {**self._start, "type": "start", "turn": self._number}
        elif message["type"] == "grants":
            self._vetting.episodes.update((g["ticket"], g["episode"]) for g in message["grants"])
            sent = {name: each for name, each in message.items() if name != "folder"}
        if not self._is_over:  # the agent may answer a lane that has been replaced
            self._visitor.send(sent)

    async def receive(self) -> FromLane:
        await anyio.lowlevel.checkpoint()
        while not self._inbox:
            await self._arrived.wait()
        return self._inbox.popleft()  # type: ignore[no-any-return]

    async def has_message(self) -> bool:
        return bool(self._inbox)

    async def death(self) -> Death:
        while self._death is None:
            await self._died.wait()
        return self._death

    def end(self, keep: bool) -> None:
        self._is_over, self._visitor.on_message = True, None
        self._visitor.send({"type": "stop", "keep": keep})
        self._collector.discard()

    def _take_in(self, message: Message) -> None:
        kind = message["type"]
        if self._death is not None or kind in ("hello", "alive"):
            return
        if kind == "gone":
            self._die(_CUT_OFF)
        elif kind == "died":
            suspects = [Suspect(**each) for each in self._vetting.own(message["suspects"])]
            self._die(Death(message["cause"], suspects))
        elif kind == "file":
            self._collect(message)
        else:
            self._vetting.check(message)
            self._pass_on(message)

    def _collect(self, piece: Message) -> None:
        folder = self._dispatch.ledger.lanes_folder
        episode = self._vetting.episodes.get(piece["ticket"])
        if folder is not None and episode is not None:
            try:
                self._collector.take(piece, folder, episode)
            except OSError as error:
                text = f"cannot save {piece['kind']} in {folder}: {error}"
                self._pass_on(
                    {"type": "notice" if piece["kind"] == VIDEOS else "halt", "text": text}
                )

    def _pass_on(self, message: Message) -> None:
        require(len(self._inbox) < _MOST_UNREAD, "it floods the driver")
        self._inbox.append(message)
        self._arrived.wake()

    def _die(self, death: Death) -> None:
        self._death = death
        self._died.wake()
