"""Play a few of a run's episodes again: as they were, or following the other run's traces."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lanewise.calls.verification import StoredRun, StoredTask
from lanewise.driver.probing import order_traces
from lanewise.driver.run import Play
from lanewise.driver.task_run import TaskRun
from lanewise.experiment.identity import EXPERIMENT_SETTINGS
from lanewise.settings.secrets import masked
from lanewise.store.schema import Entry, RunFile, as_json
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.traces import ProbeOrder

MOST_EPISODES = 4
_BYTES, _STEPS = 3 << 20, 20_000  # for each, so that all the scripts fit in one message
_SERVER_SECONDS = 30.0  # a server of a run that is over may well be gone


def code_of(run: RunFile, entry: Entry) -> dict[str, str]:
    """Return all that could choose what code an experiment runs: anything but a number."""
    names = ("lane_python", "env", "agent", *EXPERIMENT_SETTINGS)
    values = {"directory": run.folder, **{name: getattr(entry, name) for name in names}}
    named = {k: v for k, v in values.items() if v and not isinstance(v, (int, float))}
    named.pop("seeds", None)
    return {k: v if isinstance(v, str) else as_json(v, None) for k, v in masked(named).items()}


class Player:
    """Plays one task of a stored run, and returns traces."""

    def __init__(
        self, folder: Path, task: str, given: Mapping[str, Any], defaults: Mapping[str, Any] | None
    ) -> None:
        """With the `defaults` of a `Runtime`, whose other work needs it, the directory stays."""
        self._stored = StoredRun(
            folder, given, {"agent_timeout": _SERVER_SECONDS, **(defaults or {})}
        )
        self._task, self._may_move = task, defaults is None

    async def traces(
        self, play: Play, episodes: Mapping[int, tuple[list[bytes], int] | None]
    ) -> dict[int, list[bytes]]:
        """Play the episodes. One with a trace and a count of steps follows that trace so far."""
        stored, found, orders = self._stored, dict[int, list[bytes]](), list[ProbeOrder]()
        if not (self._may_move or stored.is_here()):
            raise InputError(
                f"it started in {stored.started_in}; change to that directory, or call "
                "lanewise.explain, which does"
            )
        for episode, script in episodes.items():
            orders.append({"episode": episode, "size": _BYTES, "steps": _STEPS})
            if script:
                orders[-1]["script"], orders[-1]["steps"] = script

        def prepare(task: TaskRun) -> None:
            order_traces(task, orders, found.__setitem__)

        with stored.in_its_directory() if self._may_move else nullcontext():
            await StoredTask(stored, self._task).play_alone(play, list(episodes), prepare)
        return found
