"""Decide whether a new run may continue the one in its folder."""

from __future__ import annotations

import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from lanewise.plan.experiment import differences, is_identified, is_source_file
from lanewise_lanes.errors import InputError

_WAYS_OUT = "give another --out, or --overwrite to start anew"


def continuation_notes(
    folder: Path, old: dict[str, Any], new: dict[str, Any], accept_sources: bool
) -> list[dict[str, Any]]:
    """What changed and is accepted, for `run.json`. Raises InputError for what is not."""
    (before, *_), (after,) = old["tasks"], new["tasks"]
    if not is_identified(before) or not is_identified(after):
        raise InputError(
            f"{folder} holds a run, and nothing shows that its agent is this one. A live agent "
            f"needs the same agent_id= in both runs to be resumed; otherwise {_WAYS_OUT}."
        )
    changed = differences(before, after)
    if settings := [field for field in changed if not is_source_file(field)]:
        listed = "; ".join(
            f"{field} was {_shown(changed[field][0])} and is now {_shown(changed[field][1])}"
            for field in settings
        )
        raise InputError(f"{folder} holds another experiment: {listed}. Restore that, {_WAYS_OUT}.")
    if changed and not accept_sources:
        raise InputError(
            f"the {' and the '.join(changed)} changed since the run in {folder} began. "
            f"If results are not affected, add --resume; otherwise {_WAYS_OUT}."
        )
    for package, version in old["versions"].items():
        if new["versions"].get(package, version) != version:
            changed[f"{package} version"] = (version, new["versions"][package])
    time = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return [
        {"time": time, "changed": field, "from": was, "to": now}
        for field, (was, now) in changed.items()
    ]


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)[:100]
