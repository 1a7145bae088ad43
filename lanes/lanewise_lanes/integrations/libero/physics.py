"""Refuse LIBERO on a MuJoCo whose physics makes it another benchmark."""

from __future__ import annotations

import re
import sys

from lanewise_lanes.plugins import InputError

ARGUMENT = "any_mujoco"
_FIRST_OTHER = (3, 4)


def check_mujoco(any_mujoco: object) -> None:
    """Check the MuJoCo that the simulator has imported, unless any will do."""
    if not isinstance(any_mujoco, bool):
        raise InputError(f"--env-arg {ARGUMENT} is {any_mujoco!r:.80}; it must be true or false")
    version = getattr(sys.modules.get("mujoco"), "__version__", "0")
    if not any_mujoco and tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_OTHER:
        raise InputError(
            f"LIBERO on MuJoCo {version} is another benchmark: from 3.4 on, one of its tasks is "
            f"reported to fall from 98% success to 12%. Run {sys.executable} -m pip install "
            f"'mujoco<3.4', or give --env-arg {ARGUMENT}=true if this version is meant."
        )
