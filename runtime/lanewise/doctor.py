"""Look at what is installed and usable here, and say how to fill each gap."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata, util
from typing import Literal

import psutil
from packaging.requirements import Requirement

from lanewise.lanes.cores import usable_cores
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading.entry_points import Plugin
from lanewise_lanes.system import memory
from lanewise_lanes.system.rendering import headless_backend

_FOR_DEVELOPERS = ("lint", "test")
_SECONDS_FOR_A_TRIAL = 120
_INSTALL_EGL = "apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri"

_IMPORT = """\
import sys
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import Plugin
try:
    {!r}.load()
except InputError as error:
    sys.exit(str(error))
"""
_RENDER = """\
from lanewise_lanes.system.rendering import prefer_headless_gl
prefer_headless_gl()
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 8, 8) as renderer:
    renderer.render()
"""


@dataclass(frozen=True)
class Finding:
    """The result of one check. `missing` is not installed; `broken` is installed, but fails."""

    kind: str
    name: str
    state: Literal["ok", "missing", "broken"]
    detail: str = ""
    fix: str | None = None


def examine() -> list[Finding]:
    """Check the machine, each plug-in and each extra, and return the findings."""
    machine = psutil.virtual_memory()
    spare = min(machine.available, memory.available())  # a cgroup may leave less
    free = f"{spare / 2**30:.1f} GiB free of {machine.total / 2**30:.1f}"
    versions = f"Lanewise {metadata.version('lanewise')} on {platform.python_version()}"
    found = [each for each in plugins.installed() if each.group != plugins.SUITES]
    with ThreadPoolExecutor(usable_cores()) as trials:
        rendering = trials.submit(_examine_rendering)
        return [
            Finding("machine", "Python", "ok", f"{versions}, at {sys.executable}"),
            Finding("machine", "cores", "ok", f"{usable_cores()} usable of {os.cpu_count()}"),
            Finding("machine", "memory", "ok", free),
            rendering.result(),
            *trials.map(_examine_plugin, sorted(found, key=lambda each: each.group)),
            *_examine_extras(),
        ]


def _examine_plugin(plugin: Plugin) -> Finding:
    kind, name = "simulator" if plugin.group == plugins.SIMULATORS else "agent", plugin.spelling
    rivals = [e for e in plugins.installed() if (e.group, e.name) == (plugin.group, plugin.name)]
    origin = f"from {plugin.package}"
    if others := [each.package for each in rivals if each != plugin]:
        detail = f"{origin}; {' and '.join(others)} claims it too"
        return Finding(kind, name, "broken", detail, plugins.removal(rivals))
    if _unmet(plugin.requirements):
        return Finding(kind, name, "missing", origin, _install_command(plugin.requirements))
    if error := _failure_of(_IMPORT.format(plugin)):
        fix = _install_command(["--force-reinstall", *(plugin.requirements or [plugin.package])])
        return Finding(kind, name, "broken", f"{origin}; importing it fails: {error}", fix)
    return Finding(kind, name, "ok", origin)


def _examine_extras() -> Iterator[Finding]:
    for extra in metadata.metadata("lanewise").get_all("Provides-Extra") or ():
        wanted = plugins.requirements_of(metadata.requires("lanewise"), extra)
        if extra in _FOR_DEVELOPERS:
            continue
        if unmet := _unmet(wanted):
            yield Finding(
                "extra", extra, "missing", f"needs {', '.join(unmet)}", _install_command(wanted)
            )
        else:
            names = (Requirement(each).name for each in wanted)
            yield Finding(
                "extra", extra, "ok", ", ".join(f"{n} {metadata.version(n)}" for n in names)
            )


def _examine_rendering() -> Finding:
    has_display = (
        bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}) or sys.platform != "linux"
    )
    backend = os.environ.get("MUJOCO_GL") or ("the display" if has_display else headless_backend())
    if not backend:
        return Finding("machine", "rendering", "missing", "no display, EGL or OSMesa", _INSTALL_EGL)
    if util.find_spec("mujoco") is None:
        return Finding(
            "machine", "rendering", "ok", f"{backend} is there, but untried without MuJoCo"
        )
    if error := _failure_of(_RENDER):
        detail = f"MuJoCo cannot render with {backend}: {error}"
        return Finding(
            "machine", "rendering", "broken", detail, f"{_INSTALL_EGL}; export MUJOCO_GL=egl"
        )
    return Finding("machine", "rendering", "ok", f"MuJoCo renders with {backend}")


def _unmet(requirements: Iterable[str]) -> list[str]:
    """Return the packages, of these and their extras, that are absent or of the wrong version."""
    unmet = []
    for wanted in map(Requirement, requirements):
        try:
            if not wanted.specifier.contains(metadata.version(wanted.name), prereleases=True):
                unmet.append(f"{wanted.name}{wanted.specifier}")
            for extra in sorted(wanted.extras):
                added = map(Requirement, metadata.requires(wanted.name) or ())
                unmet += _unmet(
                    f"{each.name}{each.specifier}"
                    for each in added
                    if each.marker and each.marker.evaluate({"extra": extra})
                )
        except metadata.PackageNotFoundError:
            unmet.append(wanted.name)
    return unmet


def _install_command(requirements: Iterable[str]) -> str:
    return f"pip install {shlex.join(requirements)}"


def _failure_of(program: str) -> str | None:
    """Run a program that may crash or hang in its own process. Return why it failed, or None."""
    try:
        ran = subprocess.run(
            [sys.executable, "-c", program],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_FOR_A_TRIAL,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {_SECONDS_FOR_A_TRIAL} s"
    if ran.returncode < 0:
        return f"it crashed with signal {-ran.returncode}"
    last_line = ran.stderr.strip().rpartition("\n")[2] or f"exit status {ran.returncode}"
    return last_line if ran.returncode else None
