"""Where lanes that connected by themselves wait for a task that they offer, or are refused."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import zmq

from lanewise.driver.recorder import Ledger
from lanewise.driver.task_run import Dispatch
from lanewise.lanes.remote.connection import Visitor
from lanewise.lanes.remote.listener import LISTENING_OPTIONS, listening
from lanewise.lanes.remote.matching import check_named, differences, lack, naming_of, refusal
from lanewise.lanes.remote.messages import Naming
from lanewise.lanes.remote.offers import terms_of
from lanewise.lanes.remote.visit import Visit
from lanewise.lanes.source import Lanes, Place
from lanewise.net.listening import listen
from lanewise.settings import Settings
from lanewise.wakeup import Wakeup
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import in_full
from lanewise_lanes.wire.messages import Cause

log = logging.getLogger("lanewise")

_HARM = "join the run, read its traffic and report false results"
_QUIET_SECONDS = 2.0


@asynccontextmanager
async def open_lobby(settings: Settings) -> AsyncIterator[tuple[Lobby, str]]:
    """With the address that it is bound to."""
    assert settings.listen
    lobby = Lobby()
    with listen(settings.listen, settings, _HARM, **LISTENING_OPTIONS) as socket:
        address = socket.get_string(zmq.LAST_ENDPOINT)
        log.info("listening for lanes at %s", address)
        async with listening(socket, settings.lease, lobby.arrive):
            yield lobby, address


class Lobby:
    def __init__(self) -> None:
        self._idle: dict[Visitor, None] = {}  # in the order of their coming
        self._runs: dict[Ledger, dict[str, Naming]] = {}
        self._changed = Wakeup()

    def arrive(self, visitor: Visitor) -> None:
        reasons = [refusal([*run.values()], visitor.offers) for run in self._runs.values()]
        if reasons and all(reasons):
            visitor.refuse(str(reasons[0]))
        self._take_in(visitor)

    @asynccontextmanager
    async def expecting(self, ledger: Ledger, lanes: Lanes) -> AsyncIterator[None]:
        namings = {}
        for name, page in ledger.pages.items():
            task = page.task
            check_named(task)
            # With no lanes of our own, their interpreter need not exist here.
            is_here = lanes.count or not task.settings.lane_python
            versions = await lanes.fleet.versions(task.settings) if is_here else {}
            namings[name] = naming_of(task, page.contents, versions)
        self._runs[ledger] = namings
        try:
            for visitor in list(self._idle):
                self.arrive(visitor)
            yield
        finally:
            del self._runs[ledger]

    async def supply(
        self,
        dispatch: Dispatch,
        most: int,
        use: Callable[[Place[Any]], Awaitable[Cause | None]],
        on_surplus: Callable[[], None],
    ) -> None:
        demand = _Demand(dispatch, self._runs[dispatch.ledger][dispatch.task.name])
        at_work: set[Visitor] = set()

        async def host(visitor: Visitor, offer: int) -> None:
            if why := await use(Visit(visitor, offer, dispatch, demand.naming["versions"])):
                visitor.refuse(f"its lanes keep failing:\n{in_full(why)}")
            at_work.remove(visitor)
            self._take_in(visitor)

        try:
            async with anyio.create_task_group() as tasks:
                while True:
                    for visitor in list(self._idle):
                        offer = demand.offer_of(visitor)
                        if visitor.farewell is not None:
                            del self._idle[visitor]
                        elif offer is not None and len(at_work) < most and dispatch.wants_lanes:
                            del self._idle[visitor]
                            at_work.add(visitor)
                            tasks.start_soon(host, visitor, offer)
                        elif offer is not None:
                            on_surplus()
                    await self._wait(dispatch, is_stuck=not (at_work or dispatch.has_own_lanes))
        finally:
            for visitor in at_work:
                self._take_in(visitor)

    async def _wait(self, dispatch: Dispatch, is_stuck: bool) -> None:
        with anyio.move_on_after(_QUIET_SECONDS if is_stuck else math.inf):
            return await self._changed.wait()
        log.warning("waiting for a lane that offers %s", dispatch.task.name)
        await self._changed.wait()

    def _take_in(self, visitor: Visitor) -> None:
        if visitor.farewell is None:
            self._idle[visitor] = None
        self._changed.wake()


class _Demand:
    """What a task asks of a lane, now that it is known where its agents run."""

    def __init__(self, dispatch: Dispatch, naming: Naming) -> None:
        assert dispatch.job is not None
        self.naming = naming
        self._job = dispatch.job
        self._offers: dict[Visitor, int | None] = {}
        terms_of(dispatch.task, self._job)  # bad input is told before any lane comes
        if part := lack(self._job, naming):
            raise InputError(
                f"remote lanes cannot be sent the {part}; name it as file.py:name or module:name, "
                'or use placement="driver"'
            )

    def offer_of(self, visitor: Visitor) -> int | None:
        if visitor not in self._offers:
            self._offers[visitor] = self._choose(visitor)
        return self._offers[visitor]

    def _choose(self, visitor: Visitor) -> int | None:
        part = None
        for place, offer in enumerate(visitor.offers):
            is_same = not differences(self.naming, offer)
            if is_same and not (part := lack(self._job, offer, self.naming)):
                return place
        if part:
            visitor.refuse(f"the {part} runs in the lanes. Give the lane the same --{part}.")
        return None
