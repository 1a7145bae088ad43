"""Stand in for the driver beside a remote lane: start it, watch it, and pass its messages on."""

from __future__ import annotations

import asyncio
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lanewise.concurrency import Wakeup, in_background
from lanewise.experiment.folder import kinds_kept
from lanewise.inference.batching import ActionRequest, RequestPart
from lanewise.lanes.interface import Lane, LaneLost
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.remote.driver_connection import DriverConnection
from lanewise.lanes.remote.files import chunks_of
from lanewise.lanes.remote.offers import Offer
from lanewise.net.messages import Message, require
from lanewise.settings import Settings
from lanewise.settings.ranges import Ranges
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.system.episode_files import kept_path
from lanewise_lanes.wire.messages import OPPONENTS_GROUP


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

    asks: deque[tuple[int, RequestPart]] = deque()  # that have yet to be sent, with their groups
    asked: dict[int, RequestPart] = {}  # by the group that the driver knows each as
    has_asks, channels = Wakeup(), ExitStack()

    def take(for_opponent: bool, request: ActionRequest) -> None:
        for part in request.parts():
            asked[group := _group_of(part, for_opponent)] = part
            asks.append((group, part))
        has_asks.wake()

    async def pass_asks_up() -> None:
        while True:
            while not asks:
                await has_asks.wait()
            group, each = asks.popleft()
            rows = each.part.as_message()
            await send({"type": "ask", "group": group, "alone": each.request.alone, "rows": rows})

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
                if message["type"] == "spaces" and (channel := lane.take_channel()):
                    channels.enter_context(closing(channel))
                    on_request = partial(take, message["for_opponent"])
                    channel.watch(asyncio.get_running_loop(), number, on_request)
        except LaneLost as loss:
            channels.close()
            asks.clear()
            suspects = list(map(asdict, loss.death.suspects))
            await send({"type": "died", "cause": loss.death.cause, "suspects": suspects})

    with channels:
        async with in_background(pass_up, pass_asks_up):
            message: Any
            while (message := await driver.receive())["type"] != "stop":
                if message["type"] == "grants":
                    episodes.update((each["ticket"], each["episode"]) for each in message["grants"])
                    _check_conditions(message["grants"], settings)
                    message["folder"] = folder
                if message["type"] in ("grants", "synced"):
                    lane.send(message)
                elif message["type"] == "answer" and message["group"] in asked:
                    asked.pop(message["group"]).answer(message["reply"])
    lane.stays_warm = message["keep"]


def _check_conditions(grants: Sequence[Message], settings: Settings) -> None:
    """A driver's values reach this machine's code only if the lane's own `--sample` allows them."""
    if conditions := [each["condition"] for each in grants if "condition" in each]:
        holds = Ranges(settings.sample or {}).holds
        require(all(map(holds, conditions)), "a condition lies outside this lane's --sample")


def _group_of(part: RequestPart, for_opponent: bool) -> int:
    """Return the number by which the driver knows a batch. The protocol has one in each ask."""
    if for_opponent:
        return OPPONENTS_GROUP
    return 3 * part.batch + part.request.group  # a lane has at most three groups
