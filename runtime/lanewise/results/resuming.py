"""Decide whether a new run may continue the one in its folder."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from lanewise.experiment.identity import Difference, Entry, as_first_written, identities
from lanewise_lanes.errors import InputError
from lanewise_lanes.files import file_sha256

UNIDENTIFIED = "unidentified"
_ALTERNATIVES = "give another --out, or --overwrite to start anew"


def continue_run(
    folder: Path, old: dict[str, Any], new: dict[str, Any], accept_doubts: bool
) -> list[dict[str, Any]]:
    """Make the new run's entries follow on from the old one's, or raise `InputError`.

    Returns a note for `run.json` of each change that is accepted.
    """
    tasks = {task["name"]: task for task in new["tasks"]}
    if len(tasks) == len(old["tasks"]) == 1:
        tasks = {old["tasks"][0]["name"]: new["tasks"][0]}
    accepted: dict[str, Difference] = {}
    for before in old["tasks"]:
        if (after := tasks.get(before["name"])) is None:
            raise InputError(
                f"{folder} also holds the task {before['name']!r}. Include it, {_ALTERNATIVES}."
            )
        if "imported" in before:  # they are known only once they are imported, so look now
            after["imported"] = digests_now(before["imported"])
        for each in _accepted(folder, [old, new], before, after, accept_doubts):
            is_own = (
                len(tasks) > 1
                and each.field != UNIDENTIFIED
                and (not each.is_version or "versions" in before)
            )
            accepted[f"{each.field} of {before['name']}" if is_own else each.field] = each
        if "inputs" not in before:
            former = as_first_written(after)
            after.clear()
            after.update(former)
    time = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return [
        {"time": time, "changed": field, "from": each.before, "to": each.after}
        for field, each in accepted.items()
    ]


def _accepted(
    folder: Path, runs: list[dict[str, Any]], before: Entry, after: Entry, accept_doubts: bool
) -> list[Difference]:
    was, now = identities(runs, [before, after])
    task = f"in task {before['name']!r}, " * ("place" in before)
    unidentified = list(dict.fromkeys([*was.unidentified, *now.unidentified]))
    if unidentified and not accept_doubts:
        raise InputError(
            f"{folder} holds a run, and {task}{'; '.join(unidentified)}. "
            f"If nothing has changed, add --resume; otherwise {_ALTERNATIVES}."
        )
    if "place" in before and "place" in after and list(before["place"]) != list(after["place"]):
        raise InputError(
            f"{folder} holds a run with other tasks or conditions, or in another order, and its "
            f"records' ids depend on them. Restore them, {_ALTERNATIVES}."
        )
    changed = was.differences(now)
    for field in ("name", "place"):  # records hold the name, and their ids depend on the place
        if before.get(field) != after.get(field):
            changed.append(Difference(field, before.get(field), after.get(field)))
    if settings := [each for each in changed if not (each.is_of_content or each.is_version)]:
        listed = "; ".join("{} was {} and is now {}".format(e.field, *e.values()) for e in settings)
        raise InputError(
            f"{folder} holds another experiment: {task}{listed}. Restore that, {_ALTERNATIVES}."
        )
    if not accept_doubts and (contents := [each for each in changed if each.is_of_content]):
        listed = " and the ".join(_with_path(each.field, after) for each in contents[:3])
        listed += f" (and {len(contents) - 3} more)" * (len(contents) > 3)
        raise InputError(
            f"{task}the {listed} changed since the run in {folder} began. "
            f"If results are not affected, add --resume; otherwise {_ALTERNATIVES}."
        )
    doubts = [Difference(UNIDENTIFIED, text, None) for text in unidentified[:1]]
    return changed + doubts


def _with_path(field: str, entry: Entry) -> str:
    """Describe a changed field, with the path if it is an argument that names one."""
    setting, _, name = field.removesuffix(" contents").partition(" ")
    arguments = entry.get(setting)
    if isinstance(arguments, dict) and isinstance(arguments.get(name), str):
        return f"contents of {arguments[name]} ({setting} {name})"
    return field.removesuffix(" contents")


def digests_now(paths: Iterable[str]) -> dict[str, str]:
    """Return each file's SHA-256, or `missing` if it cannot be read."""
    digests = dict.fromkeys(paths, "missing")
    for path in digests:
        with suppress(OSError):
            digests[path] = file_sha256(path)
    return digests
