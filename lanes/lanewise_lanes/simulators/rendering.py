"""Let several MuJoCo environments render in one process, with or without a display."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

_HEADLESS = (
    "\nWith no display, MuJoCo needs MUJOCO_GL=egl and EGL's libraries (on Debian: libegl1, "
    "libegl-mesa0 and libgl1-mesa-dri), or MUJOCO_GL=osmesa and libosmesa6."
)


def advice(traceback: str) -> str:
    """Return advice if MuJoCo failed to render with no display, and else an empty string."""
    is_gl = "mujoco" in traceback and any(word in traceback for word in ("GL", "_rendering.py"))
    return _HEADLESS if is_gl and not os.environ.get("DISPLAY") else ""


def headless_backend() -> str | None:
    """Return the value of `MUJOCO_GL` that can render here with no display, or None."""
    import ctypes.util

    libraries = {"egl": "EGL", "osmesa": "OSMesa"}
    return next((each for each in libraries if ctypes.util.find_library(libraries[each])), None)


def prefer_headless_gl() -> None:
    if os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"} or sys.platform != "linux":
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # else pygame prints errors as it searches
    if "MUJOCO_GL" not in os.environ and (backend := headless_backend()):
        os.environ["MUJOCO_GL"] = backend


def focus(env: Any) -> None:
    """Make the environment's GL context current, since MuJoCo draws in and frees from that one."""
    if (viewer := _viewer(env)) is not None:
        viewer.make_context_current()


def release(env: Any) -> None:
    """Free the GL buffers before closing; the garbage collector would free a neighbour's."""
    focus(env)
    if hasattr(viewer := _viewer(env), "con"):
        viewer.con.free()


def _viewer(env: Any) -> Any:
    renderer = getattr(getattr(env, "unwrapped", env), "mujoco_renderer", None)
    return getattr(renderer, "viewer", None)


def focused(env: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `step`, wrapped to call `focus` first if the environment renders with MuJoCo."""
    bare = getattr(env, "unwrapped", env)
    if not (hasattr(bare, "mujoco_renderer") and getattr(bare, "render_mode", None)):
        return step

    def step_in_focus(action: Any) -> Any:
        focus(env)
        return step(action)

    return step_in_focus
