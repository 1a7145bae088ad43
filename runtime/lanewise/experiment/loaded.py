"""The versions of the packages that a run notes or has imported, as `run.json` keeps them."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from functools import cache
from itertools import chain

from lanewise.store.schema import Entry, Note, RunFile
from lanewise_lanes.loading.entry_points import hooks
from lanewise_lanes.loading.packages import installed_versions, providers_in

DRIVER, LANES = "driver", "lanes"

Changes = dict[str, tuple[str, str]]  # the version before and the version now, by package


def noted_packages() -> list[str]:
    """Return the packages whose versions a run notes."""
    return ["lanewise", "numpy", "gymnasium", *chain(*hooks("versions_to_note"))]


@cache
def package_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **installed_versions(noted_packages())}


def lanes_of(entry: Entry) -> str:
    """Return the key, in `loaded`, of the lanes that play this task."""
    return f"{LANES} of {entry.lane_python}" if entry.lane_python else LANES


def was_used(run: RunFile, entry: Entry, package: str) -> bool:
    """Return whether the run is known to have imported the package."""
    return any(package in each for each in [*run.loaded.values(), entry.packages])


def changed_here(run: RunFile, where: str) -> Changes:
    """Return the packages that were imported there, and now have another version in this Python."""
    variables = [entry.env_var or {} for entry in run.tasks]
    paths = [path for own in variables for path in own.get("PYTHONPATH", "").split(os.pathsep)]
    installed: dict[str, list[str]] = {}
    for folder in [*filter(None, paths), *sys.path]:
        for own in providers_in(folder).values():
            for package, version in own.items():
                installed.setdefault(package, []).append(version)
    return {
        package: (version, installed[package][0])
        for package, version in run.loaded.get(where, {}).items()
        if version not in installed.get(package, [version])
    }


def unaccepted(run: RunFile, where: str, versions: Mapping[str, str]) -> Changes:
    """Return the packages whose version is new to the run, which has imported another."""
    known = dict(run.loaded.get(where, {}))
    for package, (before, now) in run.unchecked_versions.items():
        if versions.get(package) == now.lower():
            known.setdefault(package, before)
    noted = {
        (note.changed.partition(" version")[0], end)
        for note in run.notes
        for end in (note.before, note.after)
        if " version" in note.changed
    }
    return {
        package: (known[package], version)
        for package, version in versions.items()
        if known.get(package, version) != version and (package, version) not in noted
    }


def in_words(changes: Changes) -> str:
    listed = [f"{name} was {before} and is now {now}" for name, (before, now) in changes.items()]
    return ", ".join(listed[:5]) + (
        f", and {len(listed) - 5} more have changed" if listed[5:] else ""
    )


def note_loaded(run: RunFile, where: str, versions: Mapping[str, str]) -> list[str] | None:
    """Add the versions to the run. Return what to warn of, or None if nothing is new."""
    known = run.loaded.get(where, {})
    if versions.items() <= known.items():
        return None
    changed = unaccepted(run, where, versions)
    run.notes += [Note.now(f"{each} version", *both) for each, both in changed.items()]
    run.loaded[where] = dict(sorted({**known, **versions}.items()))
    listed = ", ".join(f"{each} {before} and {now}" for each, (before, now) in changed.items())
    return [f"this run is played with both {listed:.300}; run.json notes it"] if changed else []
