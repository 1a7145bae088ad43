"""A remote lane's stay with one task: a place for one turn after another."""

from __future__ import annotations

import anyio

from lanewise.driver.task_run import Dispatch
from lanewise.lanes.remote.connection import Visitor
from lanewise.lanes.remote.lane import Turn
from lanewise.lanes.supervision import Death


class RemotePlace:
    async def watch(self, lane: Turn) -> Death:
        return await lane.death()

    async def give_back(self, lane: Turn, has_job: bool, keep: bool) -> None:
        lane.end(keep)


class Visit(RemotePlace):
    def __init__(
        self, visitor: Visitor, offer: int, dispatch: Dispatch, versions: dict[str, str]
    ) -> None:
        """`versions` are the driver's. Those that it lacks are added from the first lane."""
        self._visitor = visitor
        self._offer = offer
        self._dispatch = dispatch
        for package, theirs in visitor.offers[offer]["versions"].items():
            if package != "python" and (ours := versions.setdefault(package, theirs)) != theirs:
                dispatch.ledger.warn(
                    f"{visitor.host} has {package:.40} {theirs:.40}, and this run has {ours:.40}; "
                    "its episodes may play differently"
                )

    async def take(self) -> Turn | None:
        await anyio.lowlevel.checkpoint()
        if self._visitor.farewell is not None:
            return None
        return Turn(self._visitor, self._offer, self._dispatch)
