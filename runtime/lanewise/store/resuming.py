"""Decide whether a new run may continue the one in its folder."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from lanewise.experiment.identity import Difference, Entry, as_first_written, identities
from lanewise.experiment.loaded import (
    DRIVER,
    LANES,
    UNCHECKED,
    Changes,
    changed_here,
    in_words,
    was_used,
)
from lanewise.experiment.opened import look_again
from lanewise.settings import Settings, secrets
from lanewise.store.reading import SUMMARY
from lanewise.store.record import Record
from lanewise.store.rescaling import changes_in_play
from lanewise_lanes.errors import InputError

UNIDENTIFIED = "unidentified"
_ALTERNATIVES = "give another --out, or --overwrite to start anew"
_NO_LIBRARIES = ("python version", "lanewise version")
# The warnings in an older summary that are worked out anew, or are of errors that are tried again.
_PASSING = re.compile(
    r"shared their reward|never reported success|^no episode of|scores .*, far below"
    r"|^there is also a warning|have one digest|could not stop early|is abandoned|^--against"
    r"|^a few episodes dominate|the metric "
)


def continue_run(
    folder: Path, old: dict[str, Any], new: dict[str, Any], settings: Settings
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
        look_again(before, after)
        for each in _accepted(folder, [old, new], before, after, settings.resume):
            is_own = (
                len(tasks) > 1
                and each.field != UNIDENTIFIED
                and (not each.is_version or "versions" in before)
            )
            accepted[f"{each.field} of {before['name']}" if is_own else each.field] = each
        if "repeats" in before:  # it is of the records that are kept
            after["repeats"] = before["repeats"]
        if "inputs" not in before:
            former = as_first_written(after)
            after.clear()
            after.update(former)
    # Lanes in another Python, or on another machine, are checked when they first report.
    for where in [DRIVER] if settings.listen or settings.ray else [DRIVER, LANES]:
        libraries = changed_here(old, where)
        if not settings.resume:
            _refuse_libraries(folder, libraries)
        for package, (was, now) in libraries.items():
            old["loaded"][where][package] = now
            accepted.setdefault(f"{package} version", Difference(f"{package} version", was, now))
    time = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return [
        {"time": time, "changed": field, "from": each.before, "to": each.after}
        for field, each in accepted.items()
    ]


def lifts_limit(run: dict[str, Any]) -> bool:
    """Return whether `--max-steps` lifted Gymnasium's limit in this run, as it did not at first."""
    return "warnings" in run  # which came with the same release


def refuse_if_cut_short(folder: Path, old: dict[str, Any], record: Record) -> None:
    """Raise `InputError` for an older record that ended at a limit which may now be lifted.

    For a registered id the task's entry tells whether it is; for a factory only the records do.
    """
    if lifts_limit(old) or not record.truncated:
        return
    entry = next(each for each in old["tasks"] if each["name"] == record.task)
    is_id = isinstance(entry["env"], str) and ":" not in entry["env"]
    if not is_id and record.steps < (entry.get("max_steps") or 0):
        raise InputError(
            f"{folder} holds episodes that a limit of the environment ended at {record.steps} "
            "steps, and --max-steps now lifts Gymnasium's limit. If that limit is not "
            f"Gymnasium's, add --resume; otherwise {_ALTERNATIVES}."
        )


def earlier_warnings(folder: Path, old: dict[str, Any]) -> list[str]:
    """Return the warnings that belong to the folder's records, without any secret."""
    texts = old.get("warnings")
    if texts is None:  # they used to be only in the summary
        with suppress(OSError, ValueError, LookupError, TypeError):
            summary = json.loads((folder / SUMMARY).read_bytes())
            texts = [text for text in summary["warnings"] if not _PASSING.search(text)]
    return list(map(secrets.Secrets(old["tasks"]).hide, texts or ()))


def _accepted(
    folder: Path, runs: list[dict[str, Any]], before: Entry, after: Entry, accept_doubts: bool
) -> list[Difference]:
    in_play = changes_in_play(before, after, earlier_warnings(folder, runs[0]), runs[0]["notes"])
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
    changed, old = was.differences(now), runs[0]
    for each in list(filter(_is_library, changed)):
        if not was_used(old, before, _package(each)):
            changed.remove(each)
            if "loaded" not in old:  # the first report of a lane will tell
                old.setdefault(UNCHECKED, {}).setdefault(_package(each), [each.before, each.after])
    for field in ("name", "place"):  # records hold the name, and their ids depend on the place
        if before.get(field) != after.get(field):
            changed.append(Difference(field, before.get(field), after.get(field)))
    keys = list(filter(_is_new_key, changed))
    if settings := [e for e in changed if not (e.is_of_content or e.is_version or e in keys)]:
        listed = "; ".join("{} was {} and is now {}".format(e.field, *e.values()) for e in settings)
        raise InputError(
            f"{folder} holds another experiment: {task}{listed}. Restore that, {_ALTERNATIVES}."
        )
    if not accept_doubts and (keys or secrets.is_mistaken(before, after)):
        fields = " and ".join(each.field for each in keys) or "its settings"
        raise InputError(
            f"{task}a key or password in {fields} is not the one that the run in {folder} had. "
            f"If it has only been renewed, add --resume; otherwise {_ALTERNATIVES}."
        )
    if not accept_doubts:
        libraries = filter(_is_library, changed)
        _refuse_libraries(folder, {_package(e): (e.before, e.after) for e in libraries})
    if not accept_doubts and (contents := [each for each in changed if each.is_of_content]):
        listed = " and the ".join(_with_path(each.field, after) for each in contents[:3])
        listed += f" (and {len(contents) - 3} more)" * (len(contents) > 3)
        raise InputError(
            f"{task}the {listed} changed since the run in {folder} began. "
            f"If results are not affected, add --resume; otherwise {_ALTERNATIVES}."
        )
    if in_play and not accept_doubts:
        listed = "; ".join(
            "the {} was {} and is now {}".format(e.field, *e.values()) for e in in_play
        )
        raise InputError(
            f"{task}{after['agent']} would not play as it did in {folder}: {listed}. "
            f"To mix the two, add --resume; otherwise {_ALTERNATIVES}."
        )
    doubts = [Difference(UNIDENTIFIED, text, None) for text in unidentified[:1]]
    return changed + in_play + doubts


def _is_library(difference: Difference) -> bool:
    return difference.is_version and difference.field not in _NO_LIBRARIES


def _package(difference: Difference) -> str:
    return difference.field.removesuffix(" version")


def _refuse_libraries(folder: Path, changes: Changes) -> None:
    if changes:
        raise InputError(
            f"the version of a library has changed since the run in {folder} began: "
            f"{in_words(changes)}. If results are not affected, add --resume; otherwise "
            f"restore it, {_ALTERNATIVES}."
        )


def _is_new_key(difference: Difference) -> bool:
    """Return whether only a credential differs, which may have expired and been renewed."""
    before, after = ({difference.field: each} for each in (difference.before, difference.after))
    return before != after and secrets.without_keys(before) == secrets.without_keys(after)


def _with_path(field: str, entry: Entry) -> str:
    """Describe a changed field, with the path if it is an argument that names one."""
    setting, _, name = field.removesuffix(" contents").partition(" ")
    arguments = entry.get(setting)
    if isinstance(arguments, dict) and isinstance(arguments.get(name), str):
        return f"contents of {arguments[name]} ({setting} {name})"
    return field.removesuffix(" contents")
