"""A runtime's lanes: launched on demand, lent to evaluations, and kept warm between them."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count

import anyio
import zmq

from lanewise.lanes.interpreters import Launch, lane_versions, start_python
from lanewise.lanes.processes import LaneHandle, ProcessLane, ThreadLane
from lanewise.settings import Settings
from lanewise.wakeup import Wakeup
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.job import PICKLE_PROTOCOL, Job
from lanewise_lanes.main import LaneFiles, job_path
from lanewise_lanes.progress import Phase
from lanewise_lanes.watchdog import MARK

_LONGEST_FOLDER = 60  # an ipc address holds about 100 bytes
_SECONDS_TO_NOTICE_STOP, _SECONDS_TO_CLOSE, _SECONDS_TO_EXIT = 0.5, 2.5, 1.0


class Fleet:
    def __init__(self, size: int, shares_memory: bool = True) -> None:
        """Without `shares_memory`, all that lanes say is fit to be sent on."""
        if MARK in os.environ:
            raise InputError(
                "a lane imported a file that itself starts an evaluation; put that call under "
                'if __name__ == "__main__", or pass the object and not its file\'s name'
            )
        self.size = size
        self._shares_memory = shares_memory
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
        self.folder = tempfile.mkdtemp(prefix="lanewise-", dir=None if short else "/tmp")
        self._watchdog = start_python(
            "watchdog",
            self.folder,
            os.getpid(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._context = zmq.Context()
        self._context.max_sockets = 4096
        self._numbers = count()
        self._jobs: dict[int, Job] = {}
        self._idle: list[ProcessLane] = []
        self._gpus_taken: Counter[str | None] = Counter()
        self._versions: dict[str | None, dict[str, str]] = {}  # by interpreter
        self._places_taken = 0
        self._place_freed = Wakeup()

    @asynccontextmanager
    async def place(self, at_once: bool) -> AsyncIterator[None]:
        """The right to one lane. Each evaluation takes its first `at_once`, so none starves."""
        while not at_once and self._places_taken >= self.size:
            await self._place_freed.wait()
        self._places_taken += 1
        try:
            yield
        finally:
            self._places_taken -= 1
            self._place_freed.wake()

    @contextmanager
    def posted(self, job: Job, in_process: bool) -> Iterator[int]:
        """The number by which lanes can fetch the job."""
        number = next(self._numbers)
        path = job_path(self.folder, number)
        self._jobs[number] = job
        try:
            if not in_process:
                with _starting_lanes(), open(path, "wb") as file:
                    pickle.dump(job, file, PICKLE_PROTOCOL)
            yield number
        finally:
            del self._jobs[number]
            with suppress(FileNotFoundError):
                os.unlink(path)

    async def take(self, settings: Settings) -> LaneHandle:
        files = LaneFiles(self.folder, f"lane-{next(self._numbers)}")
        if settings.in_process:
            return ThreadLane(self._context, files, self._jobs.get)
        if settings.lane_python:
            await self.versions(settings)  # and so it is known to work
        gpu = min(settings.gpus, key=self._gpus_taken.__getitem__, default=None)
        launch = Launch.of(settings, gpu)
        self._gpus_taken[gpu] += 1
        try:
            lane = next((w for w in self._idle if w.launch == launch and w.is_alive()), None)
            if lane is not None:
                self._idle.remove(lane)
                return lane
            if self._idle:
                await self.dismiss(self._idle.pop(0))
            with _starting_lanes():
                return ProcessLane(self._context, files, launch, self._shares_memory)
        except BaseException:
            self._gpus_taken[gpu] -= 1
            raise

    async def versions(self, settings: Settings) -> dict[str, str]:
        """Of the packages in such lanes."""
        launch = Launch.of(settings)
        if launch.python not in self._versions:
            self._versions[launch.python] = await anyio.to_thread.run_sync(lane_versions, launch)
        return self._versions[launch.python]

    async def give_back(self, lane: LaneHandle, has_job: bool, keep: bool) -> None:
        """Let the lane close its environments. One that is slow about it is killed."""
        if isinstance(lane, ProcessLane):
            self._gpus_taken[lane.launch.gpu] -= 1
        with anyio.CancelScope(shield=True):
            if has_job and not await _stop(lane):
                await lane.close()
            elif keep and isinstance(lane, ProcessLane) and len(self._idle) < self.size:
                self._idle.append(lane)
            else:
                await self.dismiss(lane)

    async def dismiss(self, lane: LaneHandle) -> None:
        with anyio.CancelScope(shield=True):
            if not isinstance(lane, ProcessLane) or lane.read_beacon().phase == Phase.WAITING:
                lane.send({"type": "exit"})
                await lane.wait(_SECONDS_TO_EXIT)
            await lane.close()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                while self._idle:
                    tasks.start_soon(self.dismiss, self._idle.pop())
        self._context.destroy()
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._watchdog:
            self._watchdog.kill()


async def _stop(lane: LaneHandle) -> bool:
    """Whether the lane ended its job and can take another."""

    async def acknowledged(seconds: float) -> bool:
        deadline = anyio.current_time() + seconds
        while lane.is_alive() and anyio.current_time() < deadline:
            if await lane.has_message() and (await lane.receive())["type"] == "stopped":
                return True
        return False

    lane.send({"type": "stop"})
    if await acknowledged(_SECONDS_TO_NOTICE_STOP):
        return True
    if isinstance(lane, ProcessLane) and lane.read_beacon().phase != Phase.CLOSING:
        # Breaks into a long step. The lane then closes its environments and exits.
        lane.process.send_signal(signal.SIGINT)
        await lane.wait(_SECONDS_TO_CLOSE)
        return False
    return await acknowledged(_SECONDS_TO_CLOSE)


@contextmanager
def _starting_lanes() -> Iterator[None]:
    try:
        yield
    except (OSError, zmq.ZMQError) as error:
        raise RunError(
            f"cannot start a lane: {error}. Use fewer --lanes, or make room in TMPDIR."
        ) from None
