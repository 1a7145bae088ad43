"""Stand in for the driver beside a remote lane: start it, watch it, and pass its messages on."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lanewise.lanes.interface import Lane, LaneLost
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.remote.driver_connection import DriverConnection
from lanewise.lanes.remote.files import chunks_of
from lanewise.lanes.remote.offers import Offer
from lanewise.net.messages import Message, require
from lanewise.results.folder import kinds_kept
from lanewise.settings import Settings
from lanewise.task_groups import in_background
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.job import Job
from lanewise_lanes.wrappers.episode_files import kept_path


async def relay(driver: DriverConnection, lanes: LocalLanes, offers: Sequence[Offer]) -> None:
    """Run one lane after another for the driver, for as long as the connection lasts."""
    while True:
        if (start := await driver.receive())["type"] != "start":
            continue
        require(start["offer"] < len(offers), "the driver named an offer that was not made")
        job, settings = offers[start["offer"]].job(start)
        with tempfile.TemporaryDirectory(dir=lanes.folder, ignore_cleanup_errors=True) as folder:
            async with lanes.borrow(settings) as lane:
                lane.start(job)
                await _relay_one(driver, lane, start["turn"], job, settings, folder)


async def _relay_one(
    driver: DriverConnection, lane: Lane, number: int, job: Job, settings: Settings, folder: str
) -> None:
    """Pass messages both ways until the driver says to stop. `folder` stands in for the run's."""
    episodes: dict[int, int] = {}  # by ticket

    async def send(message: Message) -> None:
        await driver.send({**message, "turn": number})

    async def send_files(ticket: int) -> None:
        episode = episodes.pop(ticket)
        for kind in kinds_kept(settings):
            path = Path(folder, kept_path(kind, job.subfolder, episode))
            for chunk in chunks_of(path, kind, ticket):
                await send(chunk)

    async def pass_up() -> None:
        try:
            while True:
                message: Any = await lane.receive()
                if message["type"] == "broken" and message["certain"]:
                    raise InputError(message["cause"]["detail"])
                if message["type"] == "halt":
                    raise RunError(message["text"])
                for ending in (*message.get("outcomes", ()), *message.get("failures", ())):
                    await send_files(ending["ticket"])
                for ticket in message.get("returned", ()):
                    del episodes[ticket]
                await send(message)
        except LaneLost as loss:
            suspects = list(map(asdict, loss.death.suspects))
            await send({"type": "died", "cause": loss.death.cause, "suspects": suspects})

    async with in_background(pass_up):
        message: Any
        while (message := await driver.receive())["type"] != "stop":
            if message["type"] == "grants":
                episodes.update((grant["ticket"], grant["episode"]) for grant in message["grants"])
                message["folder"] = folder
            if message["type"] in ("grants", "answer", "synced"):
                lane.send(message)
    lane.stays_warm = message["keep"]
