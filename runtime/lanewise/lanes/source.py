"""Supply a run's lanes: start them here or on a cluster, and accept those that join."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from lanewise.concurrency import Wakeup, task_group
from lanewise.experiment.snapshot import Contents
from lanewise.lanes.cores import default_lanes, usable_cores
from lanewise.lanes.interface import LaneRequest, UseLanes
from lanewise.lanes.local import LocalLanes
from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points as plugins

if TYPE_CHECKING:
    from lanewise.lanes.remote.joined import JoinedLanes


class Cluster(Protocol):
    """Places lanes on other machines. A `lanewise.clusters` plug-in opens one, given settings."""

    @property
    def cores(self) -> int: ...

    def room_for(self, settings: Settings) -> int:
        """Return how many lanes with these settings fit now, and at least one."""

    def worker_for(self, request: LaneRequest) -> AbstractAsyncContextManager[Any]:
        """Lend a place for one lane at a time, whose `borrow(request)` lends the lane."""


@asynccontextmanager
async def open_lanes(settings: Settings) -> AsyncIterator[LaneSource]:
    """Yield the source of lanes. They stay warm within the block, and all end with it."""
    joined = cluster = None
    async with AsyncExitStack() as stack:
        if settings.listen:
            from lanewise.lanes.remote.joined import listen_for_lanes

            joined = await stack.enter_async_context(listen_for_lanes(settings))
        elif settings.ray:
            if (plugin := plugins.named(plugins.CLUSTERS, "ray")) is None:
                raise InputError("no plug-in for --ray is installed; use --listen")
            open_cluster = plugin.load()
            cluster = await stack.enter_async_context(open_cluster(settings))
        cores = cluster.cores if cluster else usable_cores()
        local = LocalLanes(cores if settings.lanes is None else settings.lanes)
        stack.push_async_callback(local.close)
        yield LaneSource(local, cluster, joined)


class LaneSource:
    """Shares `local.size` lanes, local or a cluster's, among tasks, and adds those that join."""

    def __init__(
        self, local: LocalLanes, cluster: Cluster | None, joined: JoinedLanes | None
    ) -> None:
        self.local = local
        self.cluster = cluster
        self.joined = joined
        self._in_use = 0
        self._one_freed = Wakeup()

    def count_for(self, settings: Settings) -> int:
        """Return how many lanes a run with these settings starts itself."""
        count = 1 if settings.in_process else settings.lanes
        if count is None and self.cluster:
            count = self.cluster.room_for(settings)
        elif count is None:
            count = default_lanes(settings.threads)
        return min(count, self.local.size)

    def expecting(
        self, tasks: Sequence[tuple[Task, Contents]]
    ) -> AbstractAsyncContextManager[None]:
        """Return a context in which a joining lane is refused unless it offers one of `tasks`."""
        if self.joined is None:
            return nullcontext()
        has_own_lanes = bool(self.count_for(tasks[0][0].settings))
        return self.joined.expecting(tasks, self.local, has_own_lanes)

    async def supply(self, request: LaneRequest, use: UseLanes) -> None:
        """Call `use` for each of the task's own lanes and each that joins, until cancelled."""
        async with task_group() as tasks:
            for number in range(request.own_lanes):
                tasks.start_soon(self._supply_own, request, number, use)
            if request.own_lanes and self.cluster is None:
                tasks.start_soon(self._keep_job_file, request)
            if self.joined:
                await self.joined.supply(request, use)

    async def _keep_job_file(self, request: LaneRequest) -> None:
        """Keep the job's file, so that it is not written again for each lane that is replaced."""
        with self.local.job_file(await request.wait_for_job(), request.task.settings.in_process):
            await anyio.sleep_forever()

    async def _supply_own(self, request: LaneRequest, number: int, use: UseLanes) -> None:
        # A task's very first lane waits for no other task's, so that none starves.
        while (number or request.ready) and self._in_use >= self.local.size:
            await self._one_freed.wait()
        self._in_use += 1
        try:
            if self.cluster is None:
                await use(number, partial(self.local.borrow, request.task.settings))
            else:
                async with self.cluster.worker_for(request) as worker:
                    await use(number, partial(worker.borrow, request))
        finally:
            self._in_use -= 1
            self._one_freed.wake()
        request.on_spare_lane()
