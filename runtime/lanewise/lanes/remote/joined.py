"""Give each lane that joins by itself a task that it offers, or refuse it."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache, partial
from itertools import count

import anyio
import zmq

from lanewise.concurrency import Wakeup, task_group
from lanewise.experiment.snapshot import Contents
from lanewise.lanes.interface import LaneRequest, UseLanes
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.remote.lane import borrow_remote
from lanewise.lanes.remote.listener import LISTENING_OPTIONS, LaneConnection, listening
from lanewise.lanes.remote.matching import check_named, description_of, differences, lack, refusal
from lanewise.lanes.remote.messages import Description
from lanewise.lanes.remote.offers import terms_of
from lanewise.net.listening import listen
from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.system.faults import in_full

log = logging.getLogger("lanewise")

_HARM = "join the run, read its traffic and report false results"
_QUIET_SECONDS = 2.0


@asynccontextmanager
async def listen_for_lanes(settings: Settings) -> AsyncIterator[JoinedLanes]:
    assert settings.listen
    with listen(settings.listen, settings, _HARM, **LISTENING_OPTIONS) as socket:
        joined = JoinedLanes(socket.get_string(zmq.LAST_ENDPOINT))
        log.info("listening for lanes at %s", joined.address)
        async with listening(socket, settings.lease, joined.arrive):
            yield joined


class JoinedLanes:
    """Keeps the connections from `lanewise lane`, and lends each to a task that it offers."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._idle: dict[LaneConnection, None] = {}  # in order of arrival
        self._runs: dict[int, list[Description]] = {}  # the tasks of each run under way
        self._descriptions: dict[int, Description] = {}  # by the id of the task
        self._changed = Wakeup()

    def arrive(self, connection: LaneConnection) -> None:
        """Keep a connection for later work, or refuse it if it suits no run under way."""
        reasons = [refusal(tasks, connection.offers) for tasks in self._runs.values()]
        if reasons and all(reasons):
            connection.refuse(str(reasons[0]))
        self._make_idle(connection)

    @asynccontextmanager
    async def expecting(
        self, tasks: Sequence[tuple[Task, Contents]], local: LocalLanes, has_own_lanes: bool
    ) -> AsyncIterator[None]:
        """Within the block, check each connection's offers against these tasks."""
        own = {}
        for task, contents in tasks:
            check_named(task)
            # With no lanes of our own, their interpreter need not exist here.
            is_here = has_own_lanes or not task.settings.lane_python
            versions = await local.versions(task.settings) if is_here else {}
            own[id(task)] = description_of(task, contents, versions)
        self._runs[id(own)] = list(own.values())
        self._descriptions.update(own)
        try:
            for connection in list(self._idle):
                self.arrive(connection)
            yield
        finally:
            del self._runs[id(own)]
            for key in own:
                del self._descriptions[key]

    async def supply(self, request: LaneRequest, use: UseLanes) -> None:
        """Until cancelled, call `use` for each connection that offers the task."""
        task, job = request.task, await request.wait_for_job()
        if request.own_lanes:  # joined lanes are checked against what these report
            await request.wait_until_ready()
        description = self._descriptions[id(task)]
        terms_of(task, job)  # raises on bad input before any lane joins
        if player := lack(job, description):
            raise InputError(
                f"remote lanes cannot be sent the {player}; name it as file.py:name or "
                'module:name, or use placement="driver"'
            )
        offer_of = cache(partial(_matching_offer, description, job))
        numbers, at_work = count(request.own_lanes), set[LaneConnection]()

        async def put_to_work(connection: LaneConnection, offer: int) -> None:
            borrow = partial(borrow_remote, connection, offer, request, description["versions"])
            if why := await use(next(numbers), borrow):
                connection.refuse(f"its lanes keep failing:\n{in_full(why)}")
            at_work.remove(connection)
            self._make_idle(connection)

        async def follow_request() -> None:
            while True:  # a lane of our own that is given up leaves work for an idle one
                await request.changed.wait()
                self._changed.wake()

        try:
            async with task_group() as tasks:
                tasks.start_soon(follow_request)
                while True:
                    for connection in list(self._idle):
                        offer = offer_of(connection)
                        if not connection.is_open:
                            del self._idle[connection]
                        elif offer is None:
                            continue
                        elif not task.settings.mixed_versions and (
                            conflict := connection.version_conflict(offer, description["versions"])
                        ):
                            connection.refuse(conflict)
                            del self._idle[connection]
                        elif len(at_work) < request.most_lanes and request.has_work():
                            del self._idle[connection]
                            at_work.add(connection)
                            tasks.start_soon(put_to_work, connection, offer)
                        else:
                            request.on_spare_lane()
                    await self._wait(task.name, is_stuck=not (at_work or request.own_lanes_left))
        finally:
            for connection in at_work:
                self._make_idle(connection)

    async def _wait(self, task: str, is_stuck: bool) -> None:
        with anyio.move_on_after(_QUIET_SECONDS if is_stuck else math.inf):
            return await self._changed.wait()
        log.warning("waiting for a lane that offers %s", task)
        await self._changed.wait()

    def _make_idle(self, connection: LaneConnection) -> None:
        if connection.is_open:
            self._idle[connection] = None
        self._changed.wake()


def _matching_offer(task: Description, job: Job, connection: LaneConnection) -> int | None:
    """Return the index of the offer that is this task, or None. Refuse one lacking a player."""
    player = None
    offers = list(enumerate(connection.offers))
    namesakes = [each for each in offers if each[1]["name"] == task["name"]]
    for number, offer in [*namesakes, *offers]:  # comparing thousands for each task would be slow
        if not differences(task, offer) and not (player := lack(job, offer, task)):
            return number
    if player:
        connection.refuse(f"the {player} runs in the lanes. Give the lane the same --{player}.")
    return None
