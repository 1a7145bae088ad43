"""Keep one lane at work on a task, replacing it whenever it dies, hangs or is spent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from lanewise.driver.task_run import Dispatch
from lanewise.lanes.source import Lane, Place
from lanewise.lanes.supervision import FILMING, Death
from lanewise.task_groups import task_group
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Broken, Cause, FromLane

_FRUITLESS_KILLS = 20


class LaneActor:
    def __init__(
        self,
        number: int,
        place: Place[Any],
        dispatch: Dispatch,
        room: Callable[[], Awaitable[None]],
    ) -> None:
        """`room` returns when whoever takes the records can take more."""
        self._number = number
        self._place = place
        self._dispatch = dispatch
        self._room = room
        self._settings = dispatch.task.settings
        self._spared = False
        self._broken: Broken | None = None
        self._death: Death | None = None
        # Lanes lost in a row with no attempt to show for it, by their own fault and from outside.
        self._failures = self._kills = 0

    async def run(self) -> Cause | None:
        """Serves until it can be spared or its place is lost. Returns why, if it gives up."""
        while not (self._spared or self._dispatch.spares(self._number)):
            if (lane := await self._place.take()) is None:
                break
            why = await self._use(lane)
            if why and (self._failures > self._settings.retries or self._kills > _FRUITLESS_KILLS):
                return why
        return None

    async def _use(self, lane: Lane) -> Cause | None:
        """Returns what ended the lane, if something went wrong."""
        dispatch, has_job, keep = self._dispatch, False, True
        self._broken = self._death = None
        try:
            while dispatch.job is None:
                await dispatch.changed.wait()
            lane.send({"type": "start", "job": dispatch.job_number})
            has_job = True
            dispatch.join(self._number, lane.send)
            async with task_group() as tasks:
                tasks.start_soon(self._watch, lane, tasks.cancel_scope)
                while not (self._broken or self._spared or dispatch.is_spent(self._number)):
                    self._handle(await lane.receive())
                    self._spared = not self._broken and dispatch.spares(self._number)
                    await self._room()
                tasks.cancel_scope.cancel()
            keep = self._spared
            return await self._account_for(lane)
        finally:
            await self._place.give_back(lane, has_job, keep)

    async def _watch(self, lane: Lane, reading: anyio.CancelScope) -> None:
        self._death = await self._place.watch(lane)
        reading.cancel()

    def _handle(self, message: FromLane) -> None:
        if message["type"] == "broken":
            self._broken = message
        elif message["type"] == "report":
            self._failures = self._kills = 0
        self._dispatch.handle(self._number, message)

    async def _account_for(self, lane: Lane) -> Cause | None:
        dispatch, death = self._dispatch, self._death
        while death and await lane.has_message():
            if (message := await lane.receive())["type"] != "ask":
                self._handle(message)
        if death and death.suspects:
            dispatch.note_built()
            self._failures = self._kills = 0
        if death and death.cause["code"] == FILMING:
            dispatch.may_film = False
            dispatch.ledger.warn(
                f"{dispatch.task.name} is filmed no further, as {death.cause['message']}"
            )
        dispatch.leave(self._number, death.failures() if death else ())
        if self._broken:
            if self._broken["certain"] and not dispatch.page.played:
                raise InputError(self._broken["cause"]["detail"])
            self._failures += 1
            return self._broken["cause"]
        if death and death.cause["code"] == "killed":
            dispatch.ledger.say(f"{death.cause['message']}; a new one takes its place")
        if death and not death.suspects:
            self._kills += death.from_outside
            self._failures += not death.from_outside
        return death.cause if death else None
