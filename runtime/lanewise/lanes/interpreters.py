"""Check that a lane can run in a simulator's own Python, and read its packages' versions."""

from __future__ import annotations

import json
import subprocess

from lanewise.experiment.loaded import noted_packages, package_versions
from lanewise.plan.launch import Launch
from lanewise_lanes.errors import InputError

# Any Python can parse this, so one that is too old gets a clear error.
_INSPECT = """\
import sys
sys.path[:] = filter(None, sys.path)
import json, platform
versions, missing = {"python": platform.python_version()}, None
if sys.version_info >= (3, 9):
    from importlib import metadata, util
    needed = {"numpy": "numpy", "msgpack": "msgpack", "zmq": "pyzmq"}
    missing = [needed[module] for module in needed if not util.find_spec(module)]
    for package in sys.argv[1:]:
        for found in metadata.distributions(name=package):
            versions.setdefault(package, found.version)
print("\\n" + json.dumps([versions, missing]))
"""
_SECONDS_TO_INSPECT = 120


def lane_versions(launch: Launch) -> dict[str, str]:
    """Return the package versions of such a lane. Raise `InputError` if none can run."""
    python = launch.python
    if python is None:
        return package_versions()
    try:
        ran = subprocess.run(
            [python, "-c", _INSPECT, *noted_packages()],
            env=launch.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_INSPECT,
        )
        versions, missing = json.loads(ran.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, TypeError, IndexError):
        raise InputError(
            f"{python} does not run as Python; give --lane-python a virtual environment that works"
        ) from None
    if missing is None:
        raise InputError(f"{python} is Python {versions['python']}; a lane needs 3.9 or later")
    if missing:
        raise InputError(f"a lane needs more packages: {python} -m pip install {' '.join(missing)}")
    return versions  # type: ignore[no-any-return]
