"""A lane's life: take one job after another from the driver, until it says to exit."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Callable

from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.job import Job
from lanewise_lanes.loading.journal import watching
from lanewise_lanes.process.evaluation import EvaluationLoop
from lanewise_lanes.process.link import Link
from lanewise_lanes.process.shelf import Shelf
from lanewise_lanes.system import garbage
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.system.threads import running_users_code
from lanewise_lanes.wire.messages import FromLane, ToLane


def serve(
    link: Link[ToLane, FromLane],
    progress_path: str,
    read_job: Callable[[int], Job | None],
    shared: int | None = None,
) -> None:
    """Play the driver's jobs. `shared` is the descriptor of the memory shared with it, if any."""
    with closing(link), closing(Shelf()) as shelf:
        while True:
            tick = partial(Progress(progress_path).note, Phase.WAITING)
            message = link.receive(tick)
            if message["type"] == "exit":
                return
            if message["type"] == "clear":
                shelf.close()
            elif message["type"] != "start":
                continue
            elif (job := read_job(message["job"])) is None:  # the other lanes have finished it
                while link.receive(tick)["type"] != "stop":
                    pass
            else:
                _play(job, link, progress_path, shared, shelf)
                del job
            link.send({"type": "stopped"})
            garbage.after_job()


def _play(
    job: Job,
    link: Link[ToLane, FromLane],
    progress_path: str,
    shared: int | None,
    shelf: Shelf,
) -> None:
    shared_writer = SharedWriter(shared if job.agent is None else None, in_pool=bool(job.pool))
    with (
        closing(shared_writer),
        running_users_code(),
        watching(job.inputs, job.journal, job.task),
        modules.with_values(job.values),
    ):
        if job.pool:
            from lanewise_lanes.pool.lane import PoolLoop

            shelf.close()
            PoolLoop(link, progress_path, shared_writer).play(job)
        else:
            EvaluationLoop(link, progress_path, shared_writer, shelf).play(job)
