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
from importlib import metadata
from typing import Literal

import psutil
from packaging.requirements import Requirement

from lanewise.lanes.cores import usable_cores
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading.entry_points import Plugin
from lanewise_lanes.system import memory

_FOR_DEVELOPERS = ("lint", "test")
_SECONDS_FOR_A_TRIAL = 120
_KINDS = {plugins.AGENTS: "agent", plugins.SIMULATORS: "simulator", plugins.SERVERS: "server"}

_IMPORT = """\
import sys
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import Plugin
try:
    {!r}.load()
except InputError as error:
    sys.exit(str(error))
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
    found = [each for group in _KINDS for each in plugins.in_group(group)]
    with ThreadPoolExecutor(usable_cores()) as trials:
        checks = [trials.submit(check) for check in plugins.hooks("machine_check")]
        return [
            Finding("machine", "Python", "ok", f"{versions}, at {sys.executable}"),
            Finding("machine", "cores", "ok", f"{usable_cores()} usable of {os.cpu_count()}"),
            Finding("machine", "memory", "ok", free),
            *(check.result() for check in checks),
            *trials.map(_examine_plugin, found),
            *_examine_extras(),
        ]


def _examine_plugin(plugin: Plugin) -> Finding:
    kind, name = _KINDS[plugin.group], plugin.spelling
    rivals = [each for each in plugins.in_group(plugin.group) if each.name == plugin.name]
    origin = f"from {plugin.package}"
    if others := [each.package for each in rivals if each != plugin]:
        detail = f"{origin}; {' and '.join(others)} claims it too"
        return Finding(kind, name, "broken", detail, plugins.removal(rivals))
    if _unmet(plugin.requirements):
        return Finding(kind, name, "missing", origin, _install_command(plugin.requirements))
    if error := failure_of(_IMPORT.format(plugin)):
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


def failure_of(program: str) -> str | None:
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
