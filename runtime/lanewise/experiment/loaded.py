"""Keep, in `run.json`, the versions of the packages that a run's processes have imported."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

DRIVER = "driver"


def lanes_of(entry: Mapping[str, Any]) -> str:
    """Return the key, in `loaded`, of the lanes that play this task."""
    return f"lanes of {entry['lane_python']}" if entry.get("lane_python") else "lanes"


def note_loaded(run: dict[str, Any], where: str, versions: Mapping[str, str]) -> list[str] | None:
    """Add the versions to the run. Return what to warn of, or None if nothing is new."""
    known = run.get("loaded", {}).get(where, {})
    if versions.items() <= known.items():
        return None
    time = datetime.now(timezone.utc).isoformat(timespec="seconds")
    noted = [(note["changed"], note["to"]) for note in run["notes"]]
    changed = [
        package
        for package, version in versions.items()
        if known.get(package, version) != version and (f"{package} version", version) not in noted
    ]
    run["notes"] += [
        {"time": time, "changed": f"{each} version", "from": known[each], "to": versions[each]}
        for each in changed
    ]
    run.setdefault("loaded", {})[where] = dict(sorted({**known, **versions}.items()))
    listed = ", ".join(f"{each} {known[each]} and {versions[each]}" for each in changed)
    return [f"this run is played with both {listed:.300}; run.json notes it"] if changed else []
