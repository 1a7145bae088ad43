"""Tell those who watch a run what its lanes are doing. With no watcher, this only tests a lock."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from lanewise.driver.recorder import Recorder
from lanewise.driver.task_run import TaskRun
from lanewise.lanes.processes import LocalLane, ProcessLane
from lanewise.store.live import LaneState, Live, Picture, Playing, is_watched, write_live
from lanewise.text import printable
from lanewise_lanes.system.lane_files import picture_path

_SECONDS = 0.5
_NO_OWN_LANE = Picture(why="only a lane process on the run's own machine gives one")


async def tell_watchers(tasks: Sequence[TaskRun], recorder: Recorder) -> None:
    """Keep the folder's `.live` up to date whenever it is watched, until cancelled."""
    live = None
    while True:
        await anyio.sleep(_SECONDS)
        if recorder.lanes_folder is None or recorder.path is None:
            continue
        folder, before = Path(recorder.lanes_folder), live
        if await anyio.to_thread.run_sync(is_watched, folder):  # it may be on a slow network
            live = Live(
                lanes=[state for task in tasks for state in _lane_states(task)],
                picture=_picture(tasks, before and before.picture),
                per_second=_per_second(tasks),
                warnings=list(map(printable, recorder.warnings)),
            )
        else:
            live = None
        if live or before:
            await anyio.to_thread.run_sync(write_live, folder, live)


def _episodes_on(task: TaskRun, lane: int) -> dict[int, int]:
    return task.scheduler.episodes_on(lane) if task.is_playing else {}


def _lane_states(task: TaskRun) -> Iterator[LaneState]:
    for number, lane in sorted(task.lanes.items()):
        phase, longest, episodes = "", None, _episodes_on(task, number)
        if isinstance(lane, LocalLane):
            reading = lane.read_progress()
            phase, own = reading.phase.name, [a for a in reading.attempts() if a.ticket in episodes]
            if found := max(own, key=lambda attempt: attempt.steps, default=None):
                longest = Playing(episodes[found.ticket], found.steps, found.total_reward)
        yield LaneState(task.task.name, number, phase, len(episodes), longest)


def _picture(tasks: Sequence[TaskRun], last: Picture | None) -> Picture | None:
    """Ask the first busy lane for a picture, and return the latest of its task."""

    busy = [
        (task.task.name, lane)
        for task in tasks
        for number, lane in sorted(task.lanes.items())
        if _episodes_on(task, number)
    ]
    for name, lane in busy:
        if isinstance(lane, ProcessLane):
            lane.send({"type": "picture"})
            with suppress(OSError, msgspec.DecodeError):
                content = Path(picture_path(lane.files.path("progress"))).read_bytes()
                found = msgspec.msgpack.decode(content, type=Picture)
                return msgspec.structs.replace(found, task=name)
            return last if last and last.task == name else None
    return _NO_OWN_LANE if busy else last


def _per_second(tasks: Sequence[TaskRun]) -> float:
    first = min(filter(None, (task.first_reset for task in tasks)), default=None)
    ended = sum(task.totals.done + task.totals.errors - task.kept for task in tasks)
    return max(ended, 0) / (time.monotonic() - first) if first else 0.0
