"""Stand in for the driver beside a remote lane: start it, watch it, and pass its messages on."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import anyio

from lanewise.lanes.local import Fleet
from lanewise.lanes.processes import LaneHandle
from lanewise.lanes.remote.driver_connection import Uplink
from lanewise.lanes.remote.files import kinds_kept, pieces_of
from lanewise.lanes.remote.messages import Message, require
from lanewise.lanes.remote.offers import Offer
from lanewise.lanes.supervision import Death, watch
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.job import Job
from lanewise_lanes.wrappers.episode_files import kept_path


async def relay(uplink: Uplink, fleet: Fleet, offers: Sequence[Offer]) -> None:
    """One turn after another, for as long as the uplink lasts."""
    while True:
        if (start := await uplink.receive())["type"] != "start":
            continue
        require(start["offer"] < len(offers), "the driver named an offer that was not made")
        job, settings = offers[start["offer"]].job(start)
        with (
            fleet.posted(job, settings.in_process) as number,
            tempfile.TemporaryDirectory(dir=fleet.folder, ignore_cleanup_errors=True) as folder,
        ):
            lane, keep = await fleet.take(settings), True
            try:
                lane.send({"type": "start", "job": number})
                keep = await _Turn(start["turn"], uplink, lane, job, settings, folder).run()
            finally:
                await fleet.give_back(lane, True, keep)


class _Turn:
    def __init__(
        self,
        number: int,
        uplink: Uplink,
        lane: LaneHandle,
        job: Job,
        settings: Settings,
        folder: str,
    ) -> None:
        """`folder` stands in for the run's."""
        self._number = number
        self._uplink = uplink
        self._lane = lane
        self._job = job
        self._settings = settings
        self._folder = folder
        self._kinds = kinds_kept(settings)
        self._episodes: dict[int, int] = {}  # by ticket
        self._death: Death | None = None

    async def run(self) -> bool:
        """Returns whether the lane may be kept warm."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen_to_lane)
            message: Any
            while (message := await self._uplink.receive())["type"] != "stop":
                if message["type"] == "grants":
                    self._episodes.update((g["ticket"], g["episode"]) for g in message["grants"])
                    message["folder"] = self._folder
                if message["type"] in ("grants", "answer", "synced"):
                    self._lane.send(message)
            tasks.cancel_scope.cancel()
        return bool(message["keep"])

    async def _listen_to_lane(self) -> None:
        lane = self._lane
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch, tasks.cancel_scope)
            while True:
                await self._pass_up(await lane.receive())
        while await lane.has_message():
            await self._pass_up(await lane.receive())
        assert self._death is not None
        suspects = list(map(asdict, self._death.suspects))
        await self._send({"type": "died", "cause": self._death.cause, "suspects": suspects})

    async def _watch(self, reading: anyio.CancelScope) -> None:
        self._death = await watch(self._lane, self._settings)
        reading.cancel()

    async def _pass_up(self, message: Any) -> None:
        if message["type"] == "broken" and message["certain"]:
            raise InputError(message["cause"]["detail"])
        if message["type"] == "halt":
            raise RunError(message["text"])
        if message["type"] == "report":
            for ending in (*message["outcomes"], *message["failures"]):
                await self._send_files(ending["ticket"])
        await self._send(message)

    async def _send_files(self, ticket: int) -> None:
        episode = self._episodes.pop(ticket)
        for kind in self._kinds:
            path = Path(self._folder, kept_path(kind, self._job.subfolder, episode))
            for piece in pieces_of(path, kind, ticket):
                await self._send(piece)

    async def _send(self, message: Message) -> None:
        await self._uplink.send({**message, "turn": self._number})
