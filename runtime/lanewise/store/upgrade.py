"""All that is known of what earlier releases stored. No other module knows that they existed.

A file is upgraded as it is read, in memory alone. Most of what format 1 lacks has a default, or
follows from the folder's other files. What was never noted is listed in each entry's `lacks`:

    inputs      only the files that the task names were identified, and no action was rescaled
    opened      nor were the files that its code opens, in a server either; rescaling was guessed
    warnings    they were only in the summary, and `--max-steps` lifted no limit

The functions that take an entry make up for those, and do nothing for an entry that lacks nothing.
A resumed run stores today's entries, so no file ever holds `lacks`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lanewise.store.record import Record
from lanewise.store.schema import FORMAT, Entry, RunFile
from lanewise_lanes.loading.entry_points import loader_for

Change = tuple[str, Any, Any]  # what has changed, from what, and to what

# The warnings in a summary that are worked out anew, or are of errors that are tried again.
_PASSING = re.compile(
    r"shared their reward|never reported success|^no episode of|scores .*, far below"
    r"|^there is also a warning|have one digest|could not stop early|is abandoned|^--against"
    r"|^a few episodes dominate|the metric "
)
_ANSWERS: tuple[str, ...] = ("rescale", "state")  # arguments that have taken the place of a guess
_RESCALING = "rescaling of actions"
_LEFT_ALONE, _RESCALED = "seem to stay within -1 and 1", "so they are rescaled"
_OTHER_BOUNDS = "was trained for actions of"

# The digest of a user's object covers the names of the classes that it uses, ours among them.
_FIRST_MODULES = {
    "ArraySlice": "lanewise_lanes.simulators.arrays",
    "Batch": "lanewise_lanes.agents.batch",
    "Choice": "lanewise_lanes.agents.choices",
    "Comparison": "lanewise.results.comparison",
    "Record": "lanewise.results.record",
    "Result": "lanewise.results.reading",
    "Slice": "lanewise_lanes.simulators.custom",
    "compare": "lanewise.results.comparison",
    "load": "lanewise.results.reading",
}


def upgrade_run(run: RunFile, content: dict[str, Any], folder: Path) -> None:
    """Bring a run up to today's format. `content` is what it was parsed from."""
    if run.format == FORMAT:
        return
    run.format = FORMAT
    if not run.started:
        written = datetime.fromtimestamp((folder / "run.json").stat().st_mtime)
        run.started = written.astimezone().isoformat(timespec="seconds")
    if "warnings" not in content:
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            summary = json.loads((folder / "summary.json").read_bytes())
            run.warnings = [text for text in summary["warnings"] if not _PASSING.search(text)]
    for entry, fields in zip(run.tasks, content["tasks"], strict=True):
        entry.lacks = [name for name in ("inputs", "opened") if name not in fields]
        if "warnings" not in content:
            entry.lacks.append("warnings")
        entry.unknown.pop("former_ids", None)
        # Before recipes, nothing looked for a checkpoint's statistics in the folders around it.
        is_zip = "checkpoint" in entry.sha256 and str(entry.agent).lower().endswith(".zip")
        if is_zip and "recipe" not in fields and "vecnormalize" not in entry.sha256:
            entry.implied = {"agent_arg": {"vecnormalize": False}}
            entry.agent_arg = {"vecnormalize": False, **(entry.agent_arg or {})}


def upgrade_best(content: Any) -> None:
    """Add to the content of a `best.json` what its summary may lack. Parsing finds any damage."""
    with suppress(LookupError, TypeError, AttributeError):
        content["confirmation"].setdefault("placement", None)
        for task in content["confirmation"]["tasks"].values():
            task.setdefault("repeats", "episode")


def upgrade_replay(header: dict[str, Any], record: Record) -> None:
    """Bring the header of a pool's replay up to today's format."""
    settings = header["settings"]
    if header["format"] == 1 and _ended_below(settings.get("max_steps"), record):
        settings["max_steps"] = None


def module_in_digests(code: Any) -> str:
    """Return the module of a class or function. For one of ours, that is where it first lay."""
    module: str = code.__module__
    is_ours = module.partition(".")[0] in ("lanewise", "lanewise_lanes")
    return _FIRST_MODULES.get(code.__qualname__.partition(".")[0], module) if is_ours else module


def filled(entry: Entry, other: Entry) -> Entry:
    """Return the entry with the other's digests where it noted none, so that the two compare."""
    if "opened" in entry.lacks:
        # A model's own digest fixes how many files of weights it has, and only one was listed.
        weights = {k: v for k, v in other.sha256.items() if " external_weights_" in k}
        entry = replace(entry, sha256={**weights, **entry.sha256}, opened=deepcopy(other.opened))
    if "inputs" in entry.lacks:
        companions = {k: v for k, v in other.sha256.items() if "checkpoint " in k}
        entry = replace(entry, sha256={**companions, **entry.sha256}, inputs=other.inputs)
    return entry


def caught_up(run: RunFile, before: Entry, after: Entry) -> tuple[Entry, list[Change]]:
    """Return a stored entry as `after` may continue it, and how its agent may now play otherwise.

    What the user now has to spell out is no other experiment in itself, so the entry gains it.
    """
    if "opened" not in before.lacks:
        return before, []
    before = filled(before, after)
    for name in ("agent_id", "opponent_id"):
        was, now = getattr(before, name), getattr(after, name)
        if was != now and all(re.fullmatch("[0-9a-f]{64}", each or "") for each in (was, now)):
            setattr(before, name, now)
            before.unidentified = [
                *before.unidentified,
                "nothing shows that its server has the same agent, as an earlier release gave "
                "agents other identities",
            ]
    if "checkpoint" not in before.sha256:
        return before, []
    return before, _changes_in_play(run, before, after)


def leave_unchecked(run: RunFile, package: str, before: str, now: str) -> None:
    """Note a package's new version, if the run is too old to tell whether it imported the package.

    The first report of a lane will tell.
    """
    if not run.loaded:
        run.unchecked_versions.setdefault(package, (before, now))


def remarks_on_resuming(run: RunFile, folder: Path) -> list[str]:
    """Say what could not be checked, now that this stored run is resumed."""
    if all("inputs" not in entry.lacks for entry in run.tasks):
        return []
    return [
        f"{folder} is from a release that did not note imported modules or the files that "
        "arguments name, so a change in those since then would not be noticed"
    ]


def may_be_cut_short(entry: Entry, record: Record) -> bool:
    """Return whether the record may have ended at a limit that `--max-steps` now lifts.

    For a registered id the entry's `simulator` tells; for a factory only the records do.
    """
    is_id = isinstance(entry.env, str) and ":" not in entry.env
    return "warnings" in entry.lacks and not is_id and _ended_below(entry.max_steps, record)


def as_played(entry: Entry, records: Iterable[Record]) -> Entry:
    """Return the entry whose settings, if given today, play the task's records again."""
    if "warnings" in entry.lacks and entry.max_steps:
        lengths = [record.steps for record in records if record.truncated and not record.fault]
        if lengths and max(lengths) < entry.max_steps:  # the environment's own limit held
            return replace(entry, max_steps=None)
    return entry


def _ended_below(max_steps: int | None, record: Record) -> bool:
    return record.truncated and not record.fault and record.steps < (max_steps or 0)


def _changes_in_play(run: RunFile, before: Entry, after: Entry) -> list[Change]:
    """Hold a checkpoint's arguments against what was guessed, which only the warnings tell."""
    had, has, said = before.agent_arg or {}, after.agent_arg or {}, " ".join(run.warnings)
    answers = {name: has[name] for name in _ANSWERS if name in has and name not in had}
    if answers:
        before.agent_arg = {**had, **answers}
    was = True if _RESCALED in said else None
    if "inputs" in before.lacks or _LEFT_ALONE in said or _OTHER_BOUNDS in said:
        was = False
    found: list[Change] = []
    if "state" in answers:
        found.append(("recurrent state", None, answers["state"]))
    if "rescale" in answers and answers["rescale"] != was:
        found.append((_RESCALING, was, answers["rescale"]))
    if was is False and "rescale" not in has and _may_be_rescaled(after.agent, said):
        found.append((_RESCALING, False, "on for a squashed actor, unless its Box is [-1, 1]"))
    return found


def _may_be_rescaled(agent: str, said: str) -> bool:
    """Go by the checkpoint's file if its plug-in can, as only a lane knows the actions' bounds."""
    plugin, path = loader_for(agent)[0], os.path.expanduser(agent)
    tell = getattr(plugin.load(), "is_squashed_actor", None) if plugin else None
    return bool(tell(path)) if tell and os.path.isfile(path) else _LEFT_ALONE in said
