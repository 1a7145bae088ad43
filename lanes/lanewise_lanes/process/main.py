"""Where a lane process starts."""

from __future__ import annotations

import faulthandler
import gc
import os
import pickle
import signal
import sys
from contextlib import suppress
from importlib import import_module

from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading.job import Job
from lanewise_lanes.process.lane import serve
from lanewise_lanes.process.link import Link
from lanewise_lanes.system.lane_files import INTERRUPTED, STACK_SIGNAL, LaneFiles, job_path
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


def main(folder: str, name: str, driver: int, shared: int | None, modules: tuple[str, ...]) -> None:
    """Serve the driver. `modules` are imported at once, since a job is still some way off."""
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
        for module in modules:
            with suppress(Exception):  # a job that needs it will say what is wrong
                import_module(module)
        serve(link, files.path("progress"), read_job, shared)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own shutdown would print it
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    gc.freeze()  # each job's objects are finalised; scanning torch's again would take a second
