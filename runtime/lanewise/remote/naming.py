"""Tell whether a remote lane's own task is the driver's, wherever each keeps its files."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from lanewise.plan.identity import short_name, stored
from lanewise.plan.task import Player, Task
from lanewise.remote.messages import Naming
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import Job
from lanewise_lanes.names import file_sha256


def check_named(task: Task) -> None:
    settings = task.settings
    for code in (task.env, *settings.wrapper, settings.adapter or "", settings.reset or ""):
        if not isinstance(code, str):
            raise InputError(
                f"remote lanes cannot be sent {code!r:.80}; name it as file.py:name or "
                "module:name, here and for each `lanewise lane`"
            )


def naming_of(task: Task, versions: dict[str, str]) -> Naming:
    settings, versions = task.settings, dict(versions)
    env = {
        "env": _code(task.env),
        "env_arg": _arguments(settings.env_arg or {}),
        "env_var": settings.env_var or None,
        "wrapper": list(map(_code, settings.wrapper)) or None,
        "adapter": _code(settings.adapter),
        "reset": _code(settings.reset),
        "fresh_env": settings.fresh_env,
    }
    agent, opponent = _player(task.player, "agent"), _player(task.opponent, "opponent")
    for role, sha256 in task.sha256.items():
        if "-packages" in task.files[role]:  # installed, so another one is another version
            versions[f"{role} file"] = sha256[:12]
        elif role in task.player.files:
            agent[f"{role} file"] = sha256
        else:
            (opponent if role.startswith("opponent") else env)[f"{role} file"] = sha256
    return {
        "name": task.name,
        "env": env,
        "agent": agent if isinstance(task.player.agent, str) else None,
        "opponent": opponent if not task.opponent or isinstance(task.opponent.agent, str) else None,
        "versions": versions,
    }


def differences(drivers: Naming, lanes: Naming) -> list[str]:
    found = []
    for here, there in zip(_parts(drivers), _parts(lanes), strict=True):
        for field in {**here, **there} if here and there else ():
            # A module that only one side has installed cannot be compared.
            is_unknown = field.endswith(" file") and "vecnormalize" not in field
            ours, theirs = _shown(here.get(field)), _shown(there.get(field))
            if ours != theirs and not (is_unknown and (field in here) != (field in there)):
                found.append(
                    f"{field} is {ours:.100} for the driver and {theirs:.100} for the lane"
                )
    return found


def lack(job: Job, naming: Naming, drivers: Naming | None = None) -> str | None:
    """The player that the job's lanes must run, and that `naming` does not name."""
    if job.agent is not None and naming["agent"] is None:
        return "agent"
    is_usual = drivers is not None and drivers["opponent"] == _player(None, "opponent")
    if isinstance(job.opponent, bytes) and naming["opponent"] is None and not is_usual:
        return "opponent"
    return None


def refusal(tasks: Sequence[Naming], offers: Sequence[Naming]) -> str | None:
    """Why a lane may not join a run. It need not offer every task, but none in another form."""
    unmatched = [task for task in tasks if all(differences(task, offer) for offer in offers)]
    pairs = [(task, offer) for task in unmatched for offer in offers]
    namesakes = [(task, offer) for task, offer in pairs if task["name"] == offer["name"]]
    if not namesakes and len(unmatched) < len(tasks):
        return None
    found = min((differences(*pair) for pair in namesakes or pairs), key=len, default=["no task"])
    return f"{'; '.join(found)}. Give both the same task and agent."


def _parts(naming: Naming) -> list[dict[str, Any]]:
    return [naming["env"], naming["agent"] or {}, naming["opponent"] or {}]


def _player(player: Player | None, role: str) -> dict[str, Any]:
    agent, arguments = (player.agent, player.arguments) if player else ("random", {})
    if is_checkpoint(agent):
        agent = "a checkpoint"
        arguments = {name: each for name, each in arguments.items() if name != "vecnormalize"}
    return {role: _code(agent), f"{role}_arg": _arguments(arguments)}


def _code(name: Any) -> Any:
    return short_name(name) if isinstance(name, str) else stored(name)


def _arguments(arguments: dict[str, Any]) -> dict[str, Any] | None:
    return {
        name: f"a file of SHA-256 {file_sha256(each)}"
        if isinstance(each, str) and "." in each and os.path.isfile(each)
        else each
        for name, each in stored(arguments).items()
    } or None


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(stored(value), sort_keys=True)
