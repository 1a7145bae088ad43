"""Stop MuJoCo's profiler while a lane steps Gymnasium's own environments, which never read it.

It fills `data.timer` and changes nothing else, but takes up to a fifth of a small model's step.
The C library has it off. Its Python package turns it on, and from release 4 has no call to undo
that, so this clears the library's own `mjcb_time`.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache, partial
from typing import Any, Callable

from lanewise_lanes.integrations.mujoco.twins import is_gymnasiums


def stop_profiler(bare: Any) -> Callable[[], None] | None:
    """Stop it for the whole process, and return a function that starts it again.

    Call this after each build, since some releases start it with every new `MjData`.
    """
    mujoco = sys.modules.get("mujoco")
    if not (mujoco and is_gymnasiums(bare)) or mujoco.get_mjcb_time():  # the user's own clock
        return None
    clock = _clock_in(mujoco._functions.__file__)
    was, clock.value = clock.value, None
    return partial(setattr, clock, "value", was) if was else None


@cache
def _clock_in(extension: str) -> ctypes.c_void_p:
    return ctypes.c_void_p.in_dll(ctypes.CDLL(extension), "mjcb_time")
