"""Have MuJoCo draw one picture, for `lanewise doctor`."""

from __future__ import annotations

import os
from importlib import util

from lanewise.doctor import Finding, failure_of
from lanewise_lanes.integrations.mujoco.rendering import headless_backend
from lanewise_lanes.simulators.rendering import has_display

_INSTALL_EGL = "apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri"
_RENDER = """\
from lanewise_lanes.simulators.rendering import prefer_headless_gl
prefer_headless_gl()
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 8, 8) as renderer:
    renderer.render()
"""


def examine_rendering() -> Finding:
    backend = os.environ.get("MUJOCO_GL") or (
        "the display" if has_display() else headless_backend()
    )
    if not backend:
        return Finding("machine", "rendering", "missing", "no display, EGL or OSMesa", _INSTALL_EGL)
    if util.find_spec("mujoco") is None:
        return Finding(
            "machine", "rendering", "ok", f"{backend} is there, but untried without MuJoCo"
        )
    if error := failure_of(_RENDER):
        detail = f"MuJoCo cannot render with {backend}: {error}"
        return Finding(
            "machine", "rendering", "broken", detail, f"{_INSTALL_EGL}; export MUJOCO_GL=egl"
        )
    return Finding("machine", "rendering", "ok", f"MuJoCo renders with {backend}")
