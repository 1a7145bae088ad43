"""Find the nearest Gymnasium id that still runs, for one that has been retired."""

from __future__ import annotations

import re
from typing import Any

# Ids that cannot be looked up, since their package may be only in the lanes' Python.
_SUCCESSORS = {
    r"(Fetch\w+)-v[0-3]": r"\1-v4",
    r"(HandReach\w*)-v[0-2]": r"\1-v3",
    r"(HandManipulate\w+)-v0": r"\1-v1",
    r"(Panda\w+)-v[0-2]": r"\1-v3",
    r"Pusher-v[24]": "Pusher-v5",  # v4 is registered, but refuses MuJoCo 3
}


def nearest_id(env_id: str) -> str:
    """Return the id itself if it runs or is unknown, else the first later version that runs."""
    import gymnasium

    for pattern, successor in _SUCCESSORS.items():
        if match := re.fullmatch(pattern, env_id):
            return match.expand(successor)
    if not (match := re.fullmatch(r"(.+)-v(\d{1,3})", env_id)):
        return env_id
    versions = [
        spec.version
        for spec in gymnasium.registry.values()
        if spec.id.rpartition("-v")[0] == match[1]
        and spec.version is not None
        and spec.version >= int(match[2])
        and not _needs_mujoco_py(spec)
    ]
    return f"{match[1]}-v{min(versions)}" if versions else env_id


def _needs_mujoco_py(spec: Any) -> bool:
    """Return whether the id is one that Gymnasium keeps registered only to raise an error."""
    module = getattr(spec.entry_point, "__module__", spec.entry_point)
    is_old_mujoco = str(module).startswith("gymnasium.envs.mujoco") and spec.version < 4
    return bool(is_old_mujoco or module == "gymnasium.envs")
