"""Let several MuJoCo environments render in one process, with or without a display."""

from __future__ import annotations

import os
import sys
import weakref
from contextlib import suppress
from functools import cache, wraps
from typing import Any, Callable

_HEADLESS = (
    "With no display, MuJoCo needs MUJOCO_GL=egl and EGL's libraries (on Debian: libegl1, "
    "libegl-mesa0 and libgl1-mesa-dri), or MUJOCO_GL=osmesa and libosmesa6."
)


def advice(traceback: str) -> str:
    """Return advice if MuJoCo failed to render with no display, and else an empty string."""
    is_mujoco = "mujoco" in traceback or "robosuite" in traceback
    is_gl = is_mujoco and any(word in traceback for word in ("GL", "_rendering.py"))
    return f"\n{_HEADLESS}" if is_gl and not os.environ.get("DISPLAY") else ""


def headless_backend() -> str | None:
    """Return the value of `MUJOCO_GL` that can render here with no display, or None."""
    import ctypes.util

    libraries = {"egl": "EGL", "osmesa": "OSMesa"}
    return next((each for each in libraries if ctypes.util.find_library(libraries[each])), None)


def go_headless() -> None:
    if "MUJOCO_GL" not in os.environ and (backend := headless_backend()):
        os.environ["MUJOCO_GL"] = backend


def focus(env: Any) -> None:
    """Make the environment's GL context current, since MuJoCo draws in and frees from that one."""
    bindings = sys.modules.get("robosuite.utils.binding_utils")
    if (renderer := getattr(bindings, "MjRenderContext", None)) is not None:
        _make_robosuite_focus(renderer)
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


def draws_in_steps(env: Any) -> bool:
    bare = getattr(env, "unwrapped", env)
    return hasattr(bare, "mujoco_renderer") and bool(getattr(bare, "render_mode", None))


@cache
def _make_robosuite_focus(renderer: Any) -> None:
    """Make each of robosuite's renderers draw in, and free from, its own GL context.

    They are replaced at every reset and lie deep inside other projects' wrappers, so their class
    is changed, once.
    """
    in_focus: Callable[[], Any] = lambda: None  # noqa: E731
    free = renderer.__del__

    def in_own_context(method: Any) -> Any:
        @wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            nonlocal in_focus
            in_focus = weakref.ref(self)
            self.gl_ctx.make_current()
            return method(self, *arguments, **keywords)

        return call

    def free_in_own_context(self: Any) -> None:
        if not hasattr(self, "con"):  # it was never fully built
            return
        with suppress(Exception):  # at exit, the display has already been closed
            self.gl_ctx.make_current()
        free(self)
        # The garbage collector may have come here in the middle of a neighbour's drawing.
        if (other := in_focus()) is not None and other is not self:
            with suppress(Exception):
                other.gl_ctx.make_current()

    for name in (
        "render",
        "read_pixels",
        "update_offscreen_size",
        "_set_mujoco_context_and_buffers",
    ):
        if hasattr(renderer, name):
            setattr(renderer, name, in_own_context(getattr(renderer, name)))
    renderer.__del__ = free_in_own_context
