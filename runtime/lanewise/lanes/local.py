"""Start this machine's lanes on demand, lend each for a job, and keep them warm between jobs."""

from __future__ import annotations

import os
import pickle
import signal
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import count

import anyio
import zmq

from lanewise.concurrency import in_background, task_group
from lanewise.lanes.interpreters import lane_versions
from lanewise.lanes.processes import LocalLane, ProcessLane, ThreadLane
from lanewise.lanes.spawning import Spawner
from lanewise.lanes.supervision import watch
from lanewise.plan.launch import Launch
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading.job import PICKLE_PROTOCOL, Job
from lanewise_lanes.system.lane_files import job_path
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.system.watchdog import MARK

_SECONDS_TO_NOTICE_STOP, _SECONDS_TO_CLOSE, _SECONDS_TO_EXIT = 0.5, 2.5, 1.0


class LocalLanes:
    """Owns the lanes' processes on this machine, for an evaluation, a pool or `lanewise lane`."""

    def __init__(self, size: int, shares_memory: bool = True) -> None:
        """Keep at most `size` lanes warm. Turn off `shares_memory` to relay their messages."""
        if MARK in os.environ:
            raise InputError(
                "a lane imported a file that itself starts an evaluation; put that call under "
                'if __name__ == "__main__", or pass the object and not its file\'s name'
            )
        self.size = size
        self._shares_memory = shares_memory
        self._spawner = Spawner.take()
        self.folder = self._spawner.folder
        self._context = zmq.Context()
        self._context.max_sockets = 4096
        self._numbers = count()
        self._jobs: dict[int, Job] = {}
        self._job_users: Counter[int] = Counter()
        self._idle: list[ProcessLane] = []
        self._gpus_taken: Counter[str | None] = Counter()
        self._versions: dict[str | None, dict[str, str]] = {}  # by interpreter

    @asynccontextmanager
    async def borrow(self, settings: Settings) -> AsyncIterator[LocalLane]:
        """Lend a warm lane that fits the settings, or else a new one, and watch it meanwhile."""
        gpu = min(settings.gpus, key=self._gpus_taken.__getitem__, default=None)
        self._gpus_taken[gpu] += 1
        try:
            lane = await self._take(settings, gpu)
            try:
                async with in_background(partial(watch, lane, settings)):
                    yield lane
            finally:
                with anyio.CancelScope(shield=True):
                    await self._give_back(lane)
        finally:
            self._gpus_taken[gpu] -= 1

    @contextmanager
    def job_file(self, job: Job, in_process: bool) -> Iterator[int]:
        """Yield the number by which lanes fetch the job. Lanes with one job share one file."""
        number = next((n for n, known in self._jobs.items() if known is job), next(self._numbers))
        path = job_path(self.folder, number)
        self._jobs[number] = job
        self._job_users[number] += 1
        try:
            if self._job_users[number] == 1 and not in_process:
                with _starting_lanes(), open(path, "wb") as file:
                    pickle.dump(job, file, PICKLE_PROTOCOL)
            yield number
        finally:
            self._job_users[number] -= 1
            if not self._job_users[number]:
                del self._jobs[number], self._job_users[number]
                with suppress(FileNotFoundError):
                    os.unlink(path)

    async def versions(self, settings: Settings) -> dict[str, str]:
        """Return the package versions in the lanes that these settings give."""
        launch = Launch.of(settings)
        if launch.python not in self._versions:
            self._versions[launch.python] = await anyio.to_thread.run_sync(lane_versions, launch)
        return self._versions[launch.python]

    async def close_kept_environments(self) -> None:
        """Have the warm lanes close the environments that they kept for a run's later tasks."""

        async def clear(lane: ProcessLane) -> None:
            lane.send({"type": "clear"})
            if await lane.has_stopped(_SECONDS_TO_CLOSE):
                self._idle.append(lane)
            else:
                await lane.close()

        with anyio.CancelScope(shield=True):
            async with task_group() as tasks:
                while self._idle:
                    tasks.start_soon(clear, self._idle.pop())

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            async with task_group() as tasks:
                while self._idle:
                    tasks.start_soon(_dismiss, self._idle.pop())
        self._context.destroy()
        self._spawner.close()

    async def _take(self, settings: Settings, gpu: str | None) -> LocalLane:
        post = partial(self.job_file, in_process=settings.in_process)
        if settings.in_process:
            return ThreadLane(self._context, self._spawner.new_files(), post, self._jobs.get)
        if settings.lane_python:
            await self.versions(settings)  # raises if that interpreter cannot run a lane
        launch = Launch.of(settings, gpu)
        for lane in self._idle:
            if lane.launch == launch and lane.is_alive():
                self._idle.remove(lane)
                return lane
        if self._idle:
            await _dismiss(self._idle.pop(0))
        with _starting_lanes():
            return ProcessLane(
                self._context, self._spawner.spawn(launch, self._shares_memory), post
            )

    async def _give_back(self, lane: LocalLane) -> None:
        if not await _end_job(lane):
            await lane.close()
        elif lane.stays_warm and isinstance(lane, ProcessLane) and len(self._idle) < self.size:
            self._idle.append(lane)
        else:
            await _dismiss(lane)


async def _end_job(lane: LocalLane) -> bool:
    """Let the lane close its environments, and return whether it can take another job."""
    if not lane.stop() or await lane.has_stopped(_SECONDS_TO_NOTICE_STOP):
        return lane.is_alive()
    if isinstance(lane, ProcessLane) and lane.read_progress().phase != Phase.CLOSING:
        if not lane.has_begun():
            return False  # it has nothing to close, and a signal would print a traceback
        # This breaks into a long step. The lane then closes its environments and exits.
        lane.process.send_signal(signal.SIGINT)
        await lane.wait(_SECONDS_TO_CLOSE)
        return False
    return await lane.has_stopped(_SECONDS_TO_CLOSE)


async def _dismiss(lane: LocalLane) -> None:
    with anyio.CancelScope(shield=True):
        if not isinstance(lane, ProcessLane) or lane.read_progress().phase == Phase.WAITING:
            lane.send({"type": "exit"})
            await lane.wait(_SECONDS_TO_EXIT)
        await lane.close()


@contextmanager
def _starting_lanes() -> Iterator[None]:
    try:
        yield
    except (OSError, zmq.ZMQError) as error:
        raise RunError(
            f"cannot start a lane: {error}. Use fewer --lanes, or make room in TMPDIR."
        ) from None
