"""Decide whether a new run may continue the one in its folder."""

from __future__ import annotations

import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from lanewise.plan.experiment import Entry, differences, is_identified, is_source_file
from lanewise_lanes.errors import InputError

_WAYS_OUT = "give another --out, or --overwrite to start anew"


def continuation_notes(
    folder: Path, old: dict[str, Any], new: dict[str, Any], accept_sources: bool
) -> list[dict[str, Any]]:
    """What changed and is accepted, for `run.json`. Raises InputError for what is not."""
    tasks = {task["name"]: task for task in new["tasks"]}
    if len(tasks) == len(old["tasks"]) == 1:
        tasks = {old["tasks"][0]["name"]: new["tasks"][0]}
    changed = {}
    for before in old["tasks"]:
        if before["name"] not in tasks:
            raise InputError(
                f"{folder} also holds the task {before['name']!r}. Include it, {_WAYS_OUT}."
            )
        own = _accepted(folder, before, tasks[before["name"]], accept_sources)
        changed.update(
            {
                f"{field} of {before['name']}" if len(tasks) > 1 else field: own[field]
                for field in own
            }
        )
        was, now = (each.get("versions", {}) for each in (before, tasks[before["name"]]))
        changed.update(_upgrades(was, now, f" in the lanes of {before['name']}"))
    changed.update(_upgrades(old["versions"], new["versions"]))
    time = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return [
        {"time": time, "changed": field, "from": was, "to": now}
        for field, (was, now) in changed.items()
    ]


def _upgrades(old: dict[str, str], new: dict[str, str], where: str = "") -> dict[str, Any]:
    return {
        f"{package} version{where}": (version, new[package])
        for package, version in old.items()
        if new.get(package, version) != version
    }


def _accepted(
    folder: Path, before: Entry, after: Entry, accept_sources: bool
) -> dict[str, tuple[Any, Any]]:
    if not is_identified(before) or not is_identified(after):
        raise InputError(
            f"{folder} holds a run, and nothing shows that its agent is this one. A live agent "
            f"needs the same agent_id= in both runs to be resumed; otherwise {_WAYS_OUT}."
        )
    changed = differences(before, after)
    for field in ("name", "place"):  # records hold the one, and their ids follow from the other
        if before.get(field) != after.get(field):
            changed[field] = before.get(field), after.get(field)
    if settings := [field for field in changed if not is_source_file(field)]:
        listed = "; ".join(
            f"{field} was {_shown(changed[field][0])} and is now {_shown(changed[field][1])}"
            for field in settings
        )
        task = f"in task {before['name']!r}, " * ("place" in before)
        raise InputError(
            f"{folder} holds another experiment: {task}{listed}. Restore that, {_WAYS_OUT}."
        )
    if changed and not accept_sources:
        raise InputError(
            f"the {' and the '.join(changed)} changed since the run in {folder} began. "
            f"If results are not affected, add --resume; otherwise {_WAYS_OUT}."
        )
    return changed


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)[:100]
