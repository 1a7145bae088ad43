"""Tell whether a remote lane's own task is the driver's, wherever each keeps its files."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, product
from typing import Any

from lanewise.experiment.identity import EXPERIMENT_SETTINGS, Identity, part_of
from lanewise.experiment.snapshot import Contents
from lanewise.lanes.remote.messages import Description
from lanewise.plan.task import Task, task_entry
from lanewise.settings import Settings
from lanewise.settings.kinds import Use, options_of
from lanewise.settings.secrets import comparable
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.loading.sources import is_own

_LANES_OWN = options_of(Settings, Use.LANES_OWN)
_USUAL_OPPONENT = {"opponent": "random", "opponent_arg": None}


def check_named(task: Task) -> None:
    """Raise `InputError` if any of the task's code is an object, which cannot be sent."""
    settings = task.settings
    for code in (task.env, *settings.wrapper, settings.adapter or "", settings.reset or ""):
        if not isinstance(code, str):
            raise InputError(
                f"remote lanes cannot be sent {code!r:.80}; name it as file.py:name or "
                "module:name, here and for each `lanewise lane`"
            )
    for label in task.needs.values.changed:
        if part_of(label) == "task" or task.player.lane_copy:
            raise InputError(
                f"this program has changed {label.rpartition(' ')[2]}, which remote lanes would "
                "not see; give the value as an argument, or change it in its file"
            )


def description_of(task: Task, contents: Contents, versions: dict[str, str]) -> Description:
    """Return the part of the task's identity that a lane's own flags give."""
    entry = task_entry(task, contents)
    entry.agent_id = None
    parts: dict[str, dict[str, Any]] = {"task": {}, "agent": {}, "opponent": {}}
    for name in _LANES_OWN:
        if name in EXPERIMENT_SETTINGS:
            parts[part_of(name)][name] = _USUAL_OPPONENT.get(name)
    versions = {**contents.packages, **versions}
    # So that a file which only one side has is seen to differ.
    absent = {
        f"{role} contents": "nothing" for role in contents.paths.keys() - contents.sha256.keys()
    }
    for field, value in {**absent, **Identity.of(entry).fields}.items():
        role, part = field.rpartition(" ")[0], part_of(field)
        if any(c.role == role and c.file and not is_own(c.file) for c in task.needs.code):
            versions[field] = value[:12]  # installed code, so a difference is one of versions
        elif role and not role.startswith("options"):
            parts[part][f"{role} file"] = value
        elif field in ("env", "agent", *_LANES_OWN):
            parts[part][field] = _portable(field, value, contents)
    has_opponent = not task.opponent or task.opponent.resolved.is_named
    return {
        "name": task.name,
        "env": parts["task"],
        "agent": parts["agent"] if task.player.resolved.is_named else None,
        "opponent": parts["opponent"] if has_opponent else None,
        "versions": versions,
    }


def differences(of_driver: Description, of_lane: Description) -> list[str]:
    """Return a sentence for each difference, ignoring a player that either side leaves out."""
    return [
        each.between("the driver", "the lane")
        for here, there in zip(_parts(of_driver), _parts(of_lane), strict=True)
        if here and there
        for each in _identity(here).differences(_identity(there))
    ]


def lack(job: Job, description: Description, of_driver: Description | None = None) -> str | None:
    """Return the player that the job's lanes must run but `description` lacks, or None."""
    if job.agent is not None and description["agent"] is None:
        return "agent"
    is_usual = of_driver is not None and of_driver["opponent"] == _USUAL_OPPONENT
    if isinstance(job.opponent, bytes) and description["opponent"] is None and not is_usual:
        return "opponent"
    return None


def refusal(tasks: Sequence[Description], offers: Sequence[Description]) -> str | None:
    """Return why a lane may not join a run, or None if it may.

    It must offer at least one of the tasks, and no different task under the name of one.
    """
    by_name = defaultdict(list)
    for offer in offers:
        by_name[offer["name"]].append(offer)

    def is_offered(task: Description) -> bool:
        likeliest_first = chain(by_name[task["name"]], offers)  # of what may be thousands
        return not all(differences(task, offer) for offer in likeliest_first)

    wrong = next((task for task in tasks if by_name[task["name"]] and not is_offered(task)), None)
    if not wrong and any(map(is_offered, sorted(tasks, key=lambda t: not by_name[t["name"]]))):
        return None
    pairs = product([wrong], by_name[wrong["name"]]) if wrong else product(tasks, offers)
    found = min((differences(*pair) for pair in pairs), key=len, default=["no task"])
    return f"{'; '.join(found)}. Give both the same task and agent."


def _parts(description: Description) -> list[dict[str, Any]]:
    return [description["env"], description["agent"] or {}, description["opponent"] or {}]


def _identity(part: dict[str, Any]) -> Identity:
    """Return the part's identity. A file that only one side names is not a difference."""
    part = comparable(part)
    files = {k: v for k, v in part.items() if k.endswith(" file") and "vecnormalize" not in k}
    return Identity(
        {k: v for k, v in part.items() if k not in files and k != "seeds" and v is not None}, files
    )


def _portable(field: str, value: Any, contents: Contents) -> Any:
    """Return the value with each file's path replaced by what is the same on every machine."""
    if field in ("agent", "opponent") and value == "checkpoint":
        return "a checkpoint"
    if not field.endswith("_arg"):
        return value
    digests = {**contents.inputs, **contents.sha256}
    return {
        name: f"a file of SHA-256 {digests[f'{field} {name}']}"
        if isinstance(each, str)
        and "." in each
        and os.path.isfile(each)
        and f"{field} {name}" in digests
        else each
        for name, each in value.items()
        if (field, name) != ("opponent_arg", "vecnormalize")
    } or None
