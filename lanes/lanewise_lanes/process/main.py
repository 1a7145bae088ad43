"""A lane's life: start the process, and take one job after another until the driver says exit."""

from __future__ import annotations

import faulthandler
import gc
import os
import pickle
import signal
import sys
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Callable

from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.job import Job
from lanewise_lanes.loading.journal import watching
from lanewise_lanes.process.evaluation import EvaluationLoop
from lanewise_lanes.stepping.slots import Shelf
from lanewise_lanes.system import garbage
from lanewise_lanes.system.lane_files import INTERRUPTED, STACK_SIGNAL, LaneFiles, job_path
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.system.threads import running_users_code
from lanewise_lanes.wire.link import Link
from lanewise_lanes.wire.messages import FromLane, ToLane


def _interrupt(*_: object) -> None:
    """Break into what the lane is doing, so that it closes its environments and exits.

    That can land anywhere, as in a finaliser or an event loop's task, so from then on nothing
    reports the errors that it leaves behind.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.excepthook = lambda *_: None
    sys.unraisablehook = lambda _: None
    if "asyncio" in sys.modules:
        sys.modules["logging"].getLogger("asyncio").disabled = True
    raise KeyboardInterrupt


def main(folder: str, name: str, driver: int, shared: int | None, early: tuple[str, ...]) -> None:
    """Serve the driver. The `early` modules are imported at once, as a job is some way off."""
    files, own_path = LaneFiles(folder, name), list(sys.path)

    def read_job(number: int) -> Job | None:
        try:
            with open(job_path(folder, number), "rb") as file:
                job: Job = pickle.load(file)
        except FileNotFoundError:
            return None
        os.chdir(job.folder)
        sys.path[:] = job.import_path or own_path
        plugins.adopt(job.plugins)
        return job

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    stack = os.open(files.path("stack"), os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.enable(stack, all_threads=False)
    signal.signal(STACK_SIGNAL, signal.SIG_DFL)  # so the lane ends once its stack is written
    faulthandler.register(STACK_SIGNAL, stack, all_threads=False, chain=True)
    if shared is not None:
        os.set_inheritable(shared, False)
    try:
        signal.signal(signal.SIGINT, _interrupt)
        link: Link[ToLane, FromLane] = Link(files.address, lambda: os.getppid() == driver)
        for module in early:
            with suppress(Exception):  # a job that needs it will say what is wrong
                import_module(module)
        serve(link, files.path("progress"), read_job, shared)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own shutdown would print it
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    gc.freeze()  # each job's objects are finalised; scanning torch's again would take a second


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
