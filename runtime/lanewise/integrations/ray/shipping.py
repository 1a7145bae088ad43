"""Pack a job with the user's files, for a node that may not share the driver's disk."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import lanewise_lanes
from lanewise.lanes.interpreters import lane_versions
from lanewise.lanes.remote.messages import Description
from lanewise.net.messages import Message
from lanewise.plan.launch import Launch
from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.inputs import Input, inside
from lanewise_lanes.loading.job import Job
from lanewise_lanes.loading.names import MIRROR
from lanewise_lanes.loading.sources import is_own

MOST_BYTES = 2 << 30
OUR_PACKAGES = [str(Path(__file__).parents[2]), *lanewise_lanes.__path__]


@dataclass(frozen=True)
class Shipment:
    """A job with the settings and files that a Ray node needs to play it."""

    job: Job
    settings: Settings  # with nothing of the user's code in it
    files: dict[str, bytes]  # by absolute path


def pack(task: Task, job: Job) -> Shipment:
    """Return the job with the files that the task names and the uninstalled Python source."""
    inputs = [each for each in job.inputs if _users_own([each.path])]
    # A folder too large for the run to copy is also too large to send.
    kept = {
        inside(each.path, name): inside(each.copy or each.path, name)
        for each in inputs
        for name in each.files
        if each.copy or not name
    }
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    folders = _users_own([*(job.import_path or ()), job.folder, *map(os.path.dirname, job.sources)])
    found = _users_own([*loaded, *(path for folder in folders for path in _sources(folder))])
    paths = {
        path: own
        for path, own in {**dict(zip(found, found, strict=True)), **kept}.items()
        if os.path.isfile(own)
    }
    if sum(map(os.path.getsize, paths.values())) > MOST_BYTES:
        raise InputError(
            f"the task's files are more than the {MOST_BYTES >> 30} GiB that Ray lanes are sent; "
            "use --placement driver, or serve the agent"
        )
    return Shipment(
        replace(
            job, import_path=job.import_path and _users_own(job.import_path), inputs=tuple(inputs)
        ),
        Settings(
            **job.settings, env_var=task.settings.env_var, lane_python=task.settings.lane_python
        ),
        {**{path: Path(own).read_bytes() for path, own in paths.items()}, **job.sources},
    )


class ShippedOffer:
    """Offers a node's latest shipment. Files that the node lacks are put in `folder`."""

    def __init__(self, name: str, folder: str) -> None:
        self._folder = os.path.join(folder, "root")
        self.description: Description = {
            "name": name,
            "env": {},
            "agent": None,
            "opponent": None,
            "versions": {},
        }

    def unpack(self, shipment: Shipment) -> dict[str, str]:
        """Write out the shipment's files, and return the package versions its lane will have."""
        shutil.rmtree(folder := self._folder, ignore_errors=True)
        os.makedirs(folder, exist_ok=True)
        job, settings = shipment.job, shipment.settings
        root = "" if os.path.isdir(job.folder) and _has_files(shipment) else folder
        for path, content in shipment.files.items():
            Path(folder + path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder + path).write_bytes(content)
        inputs = tuple(
            Input(
                each.name,
                root * bool(each.copy) + each.path,
                each.notes and f"{folder}/written-{index}",
                each.files,
                each.copy and folder + each.path,
                each.logs,
            )
            for index, each in enumerate(job.inputs)
        )
        job = replace(
            job,
            sources={root + path: each for path, each in job.sources.items()},
            values={root + path: each for path, each in job.values.items()},
            inputs=inputs,
        )
        if root:
            os.makedirs(root + job.folder, exist_ok=True)
            settings = replace(settings, env_var={**(settings.env_var or {}), MIRROR: root})
        if job.import_path is not None:
            job = replace(job, import_path=[*(root + each for each in job.import_path), *sys.path])
        if settings.lane_python and os.sep in settings.lane_python:
            settings = replace(settings, lane_python=os.path.join(job.folder, settings.lane_python))
        self._job, self._settings = replace(job, folder=root + job.folder), settings
        return lane_versions(Launch.of(settings))

    def job(self, start: Message) -> tuple[Job, Settings]:
        return self._job, self._settings


def _has_files(shipment: Shipment) -> bool:
    return all(
        os.path.isfile(path) and Path(path).read_bytes() == content
        for path, content in shipment.files.items()
    )


def _users_own(paths: Iterable[object]) -> list[str]:
    """Return the paths that are not part of an installed package, absolute and once each."""
    ours = tuple(each + os.sep for each in OUR_PACKAGES)
    whole = (os.path.abspath(each) for each in paths if isinstance(each, (str, os.PathLike)))
    return [
        path
        for path in dict.fromkeys(whole)
        if is_own(path) and not (path + os.sep).startswith(ours)
    ]


def _sources(folder: str) -> Iterator[str]:
    """Yield the Python files in the folder, and in the packages below it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [f for f in folders if os.path.isfile(os.path.join(parent, f, "__init__.py"))]
        yield from (os.path.join(parent, name) for name in files if name.endswith(".py"))
