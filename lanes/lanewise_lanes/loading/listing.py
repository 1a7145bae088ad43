"""How a simulator's plug-in lists its tasks, and gives them their settings.

Its entry point in the group `lanewise.suites` is a function of a `Request` that returns a
`Listing`. The driver calls it, so it reaches the simulator only through `in_lane_python`.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points
from lanewise_lanes.system.faults import as_input_error


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    name: str
    """What follows the scheme in `--env`."""
    settings: Mapping[str, Any]
    """The keywords of `lanewise.run` that the user or the agent's recipe gave."""
    agent: str | None
    """The scheme of the agent's plug-in or address, if it has one."""
    in_lane_python: Callable[..., Any]
    """Calls a module's function, with arguments, in a new process of the lanes' Python.

    Arguments and result travel as JSON. A missing module is reported as the plug-in's would be.
    """

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.settings.get("env_arg") or {})


@dataclass(frozen=True)
class Listing:
    """The tasks that a name stands for. What the user gives overrides their settings."""

    tasks: Mapping[str, Mapping[str, Any]]
    """Each task's keywords of `lanewise.run`, and its `env` if that is not the name as given.

    The task under `key` is called `NAME/key`. A name that is a single task has the one key "".
    An `env_arg` of None removes the user's, for an argument that only the listing reads.
    """
    notes: Sequence[str] = ()
    """What to tell the user, in sentences."""
    warnings: Sequence[str] = ()
    """Doubts about the results, which the summary keeps."""
    suite: str | None = None
    """What a server is told that the suite is called, if not the name as given."""
    for_server: Callable[[Mapping[str, Any]], Listing] | None = None
    """Lists the same keys again, given what the agent's server says of itself.

    Only `env_arg`, `max_steps` and `execute` may then differ. It is not called for other agents.
    """


def main(
    module: str,
    name: str,
    arguments: str,
    doing: str,
    path: str,
    import_path: list[str] | None,
    plugins: list[tuple[Any, ...]],
) -> None:
    """Make a call for `in_lane_python`, and write its result or its error to the file."""
    sys.path[:] = [*(import_path or sys.path), os.getcwd()]  # as a lane finds the user's code
    entry_points.adopt([entry_points.Plugin(*each) for each in plugins])
    reply: dict[str, Any]
    try:
        with as_input_error(doing):
            try:
                function = getattr(importlib.import_module(module), name)
                reply = {"result": function(*json.loads(arguments))}
            except ModuleNotFoundError as error:
                reply = {"missing": error.name or str(error)}
            text = json.dumps(reply)
    except InputError as error:
        text = json.dumps({"error": str(error)})
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
