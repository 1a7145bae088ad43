"""Where a task's lanes come from: this machine's fleet, or elsewhere."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from lanewise.driver.recorder import Ledger
from lanewise.driver.task_run import Dispatch
from lanewise.lanes.local import Fleet
from lanewise.lanes.processes import LaneHandle
from lanewise.lanes.supervision import Death, watch
from lanewise.settings import Settings
from lanewise_lanes.wire.messages import Cause, FromLane, ToLane


class Lane(Protocol):
    def send(self, message: ToLane) -> None: ...

    async def receive(self) -> FromLane: ...

    async def has_message(self) -> bool: ...


L = TypeVar("L", bound=Lane)


class Place(Protocol[L]):
    """Room for one lane at a time."""

    async def take(self) -> L | None:
        """None if the place is lost."""

    async def watch(self, lane: L) -> Death:
        """Returns when the lane is dead. What it said before can still be received."""

    async def give_back(self, lane: L, has_job: bool, keep: bool) -> None: ...


class Cluster(Protocol):
    """Places on other machines, which are there when asked for."""

    def place(self, dispatch: Dispatch) -> AbstractContextManager[Place[Any]]: ...


class Visitors(Protocol):
    """Places on other machines, which come and go as they please."""

    def expecting(self, ledger: Ledger, lanes: Lanes) -> AbstractAsyncContextManager[None]:
        """For as long as the ledger's run lasts."""

    async def supply(
        self,
        dispatch: Dispatch,
        most: int,
        use: Callable[[Place[Any]], Awaitable[Cause | None]],
        on_surplus: Callable[[], None],
    ) -> None:
        """Until cancelled, `use` each place that can play the task, `most` at once.

        `use` returns why no lane can work there, if that is why it returns.
        """


@dataclass(frozen=True)
class Lanes:
    """A run's own `count` lanes are the cluster's, or else the fleet's. Visitors come on top."""

    fleet: Fleet
    count: int
    cluster: Cluster | None = None
    visitors: Visitors | None = None

    @asynccontextmanager
    async def place(self, dispatch: Dispatch, at_once: bool) -> AsyncIterator[Place[Any]]:
        async with self.fleet.place(at_once):
            if self.cluster is None:
                yield _LocalPlace(self.fleet, dispatch.task.settings)
            else:
                with self.cluster.place(dispatch) as place:
                    yield place


class _LocalPlace:
    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        self._fleet = fleet
        self._settings = settings

    async def take(self) -> LaneHandle:
        return await self._fleet.take(self._settings)

    async def watch(self, lane: LaneHandle) -> Death:
        return await watch(lane, self._settings)

    async def give_back(self, lane: LaneHandle, has_job: bool, keep: bool) -> None:
        await self._fleet.give_back(lane, has_job, keep)
