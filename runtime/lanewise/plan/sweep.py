"""Find and name the agents of a sweep, which all play the same episodes."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence

from lanewise.plan.names import file_name, is_address
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.errors import InputError


def sweep_of(agents: Sequence[str]) -> dict[str, str]:
    """Return each agent under a name for its folder, or nothing for one agent or its replicas."""
    patterns = [
        a for a in agents if is_checkpoint(a) and glob.escape(a) != a and not os.path.exists(a)
    ]
    if not patterns and (len(agents) < 2 or any(map(is_address, agents))):
        return {}
    found: list[str] = []
    for agent in agents:
        matches = (
            glob.glob(os.path.expanduser(agent), recursive=True) if agent in patterns else [agent]
        )
        if not matches:
            raise InputError(f"no checkpoint matches {agent}; check the pattern")
        found += sorted(matches, key=_numbers_in_order)
    found = list(dict.fromkeys(found))
    paths = [os.path.abspath(agent) for agent in found if is_checkpoint(agent)]
    root = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    sweep: dict[str, str] = {}
    for agent in found:
        short = os.path.relpath(agent, root).rpartition(".")[0] if is_checkpoint(agent) else agent
        name = file_name(short[-70:])
        sweep[f"{name}-{len(sweep) + 1}" if name in sweep else name] = agent
    return sweep


def _numbers_in_order(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
