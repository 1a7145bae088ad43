"""Start this Python or a simulator's own, with `lanewise_lanes` importable in it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from typing import TYPE_CHECKING, Any

import lanewise_lanes
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.sources import environ, is_installed
from lanewise_lanes.system.threads import thread_variables
from lanewise_lanes.value_classes import value_class

if TYPE_CHECKING:  # a first lane is started before the settings are imported
    from lanewise.settings import Settings

# The package is loaded by its file, as its parent folder may be the driver's whole site-packages.
# The working folder stays off the path until a job needs it, so that it cannot shadow our imports.
# Imports make no garbage, and collecting would take a tenth of their time.
_BOOTSTRAP = """\
import gc, importlib.util, sys
gc.disable()
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("lanewise_lanes", {file!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from lanewise_lanes.{module} import main
gc.freeze()
gc.enable()
main(*{arguments!r})
"""

_inherited: ContextVar[dict[str, str] | None] = ContextVar("inherited", default=None)


@contextmanager
def inheriting(variables: dict[str, str]) -> Iterator[None]:
    """Give all of a run's lanes these variables, whatever becomes of `os.environ` meanwhile."""
    token = _inherited.set(variables)
    try:
        yield
    finally:
        _inherited.reset(token)


@value_class
class Launch:
    """What is fixed when a lane's process starts. A warm lane is reused for an equal launch."""

    python: str | None
    variables: dict[str, str]
    gpu: str | None
    inherited: dict[str, str] = field(
        default_factory=lambda: _inherited.get() or environ(), repr=False
    )

    @classmethod
    def of(cls, settings: Settings, gpu: str | None = None) -> Launch:
        python = settings.lane_python and _find(settings.lane_python)
        return cls(python, {**thread_variables(settings.threads), **(settings.env_var or {})}, gpu)

    def environment(self) -> dict[str, str]:
        # With one hash seed, sets of strings have one order in every lane.
        variables = {"PYTHONHASHSEED": "0", **self.inherited}
        if self.python:
            variables.pop("PYTHONHOME", None)
            folders = variables.get("PYTHONPATH", "").split(os.pathsep)
            variables["PYTHONPATH"] = os.pathsep.join(f for f in folders if not is_installed(f))
            programs = os.path.dirname(self.python), variables.get("PATH", os.defpath)
            variables["PATH"] = os.pathsep.join(programs)
        if self.gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = self.gpu
        return {**variables, **self.variables}


def start_python(
    module: str, *arguments: Any, python: str | None = None, **popen: Any
) -> subprocess.Popen[bytes]:
    """Call `module.main(*arguments)` in a new interpreter, out of reach of Ctrl-C."""
    code = _BOOTSTRAP.format(file=lanewise_lanes.__file__, module=module, arguments=arguments)
    return subprocess.Popen([python or sys.executable, "-c", code], start_new_session=True, **popen)


def _find(python: str) -> str:
    """Return the interpreter's absolute path. Following links would leave its environment."""
    found = shutil.which(os.path.join(python, "bin", "python")) or shutil.which(python)
    if found is None:
        raise InputError(
            f"there is no Python at {python}; give --lane-python a virtual environment's folder, "
            "or its bin/python"
        )
    return os.path.abspath(found)
