"""Make a lane on another machine look to the driver like any other."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio

from lanewise.concurrency import Wakeup
from lanewise.experiment.folder import kinds_kept
from lanewise.lanes.interface import CUT_OFF, Death, LaneLost, LaneRequest, NoMoreLanes
from lanewise.lanes.remote.checks import MessageChecker
from lanewise.lanes.remote.files import FileReceiver
from lanewise.lanes.remote.listener import LaneConnection
from lanewise.lanes.remote.offers import terms_of
from lanewise.net.messages import Message, require
from lanewise_lanes.loading.job import Job
from lanewise_lanes.system.episode_files import VIDEOS
from lanewise_lanes.system.faults import cause
from lanewise_lanes.system.progress import Suspect
from lanewise_lanes.wire.messages import FromLane, ToLane

_MOST_UNREAD = 1 << 18  # more than the slots of a lane can account for
_CUT_OFF = Death(cause(CUT_OFF, "lane", "the lane's connection was lost"))


@asynccontextmanager
async def borrow_remote(
    connection: LaneConnection, offer: int, request: LaneRequest, versions: dict[str, str]
) -> AsyncIterator[RemoteLane]:
    """Lend a lane that plays one of the connection's offers.

    `versions` are the driver's. Those that it lacks are added from the first lane that has them.
    """
    job = await request.wait_for_job()
    await anyio.lowlevel.checkpoint()
    if not connection.is_open:
        raise NoMoreLanes
    for package, theirs in connection.offers[offer]["versions"].items():
        if package != "python" and (ours := versions.setdefault(package, theirs)) != theirs:
            request.warn(
                f"{connection.host} has {package:.40} {theirs:.40}, and this run has {ours:.40}; "
                "its episodes may play differently"
            )
    lane = RemoteLane(connection, offer, request, job)
    try:
        yield lane
    finally:
        lane.close()


class RemoteLane:
    """A `Lane` on another machine. The relay there watches the process, and reports its death."""

    def __init__(
        self, connection: LaneConnection, offer: int, request: LaneRequest, job: Job
    ) -> None:
        self.stays_warm = True
        self._connection = connection
        self._offer = offer
        self._request = request
        self._checker = MessageChecker(request, job, connection.offers[offer]["versions"])
        self._files = FileReceiver(job.subfolder, kinds_kept(request.task.settings))
        self._inbox: deque[Any] = deque()
        self._changed = Wakeup()
        self._death: Death | None = None
        self._is_over = False
        connection.lane_number += 1
        connection.on_message = self._take_in

    def start(self, job: Job) -> None:
        start = {"type": "start", "turn": self._connection.lane_number, "offer": self._offer}
        self._connection.send({**terms_of(self._request.task, job), **start})

    def send(self, message: ToLane) -> None:
        if message["type"] == "grants":
            self._checker.episodes.update((g["ticket"], g["episode"]) for g in message["grants"])
        if not self._is_over:  # the agent may answer a lane that has been replaced
            self._connection.send({k: v for k, v in message.items() if k != "folder"})

    def take_channel(self) -> None:
        """Its relay has that, and passes each batch on as an `ask`."""

    async def receive(self) -> FromLane:
        await anyio.lowlevel.checkpoint()
        while not self._inbox:
            if self._death is not None:
                raise LaneLost(self._death)
            await self._changed.wait()
        return self._inbox.popleft()  # type: ignore[no-any-return]

    def close(self) -> None:
        self._is_over, self._connection.on_message = True, None
        self._connection.send({"type": "stop", "keep": self.stays_warm})
        self._files.discard()

    def _take_in(self, message: Message) -> None:
        kind = message["type"]
        if self._death is not None or kind in ("hello", "alive"):
            return
        if kind == "gone":
            self._death = _CUT_OFF
        elif kind == "died":
            suspects = [Suspect(**each) for each in self._checker.own(message["suspects"])]
            self._death = Death(message["cause"], suspects)
        elif kind == "file":
            self._save(message)
        else:
            require(len(self._inbox) < _MOST_UNREAD, "it floods the driver")
            self._checker.check(message)
            self._inbox.append(message)
        self._changed.wake()

    def _save(self, chunk: Message) -> None:
        folder, episode = self._request.run_folder, self._checker.episodes.get(chunk["ticket"])
        try:
            if folder is not None and episode is not None:
                self._files.take(chunk, folder, episode)
        except OSError as error:
            kind = "notice" if chunk["kind"] == VIDEOS else "halt"
            text = f"cannot save {chunk['kind']} in {folder}: {error}"
            self._take_in({"type": kind, "text": text})
