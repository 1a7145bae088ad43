"""Let several environments draw in one process. Each `renderer` hook knows one library's ways."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from lanewise_lanes.loading.entry_points import hooks
from lanewise_lanes.system import faults


def has_display() -> bool:
    return bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}) or sys.platform != "linux"


def prefer_headless_gl() -> None:
    """Choose ways to draw that need no display, if there is none. Call it before any import."""
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # else SDL prints errors as it searches
        for renderer in hooks("renderer"):
            renderer.go_headless()


def advice(traceback: str) -> str:
    """Return advice if the traceback is of drawing with no display, and else an empty string."""
    return "".join(renderer.advice(traceback) for renderer in hooks("renderer"))


faults.advisers.append(advice)


def focus(env: Any) -> None:
    """Make the environment's GL context the current one."""
    for renderer in hooks("renderer"):
        renderer.focus(env)


def release(env: Any) -> None:
    """Free the GL buffers before closing; the garbage collector would free a neighbour's."""
    for renderer in hooks("renderer"):
        renderer.release(env)


def focused(env: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `step`, wrapped to call `focus` first if the environment draws as it steps."""
    if not any(renderer.draws_in_steps(env) for renderer in hooks("renderer")):
        return step

    def step_in_focus(action: Any) -> Any:
        focus(env)
        return step(action)

    return step_in_focus
