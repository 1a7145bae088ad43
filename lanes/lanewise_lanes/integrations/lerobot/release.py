"""Import a release of LeRobot that Lanewise supports. Its API changes from one to the next."""

from __future__ import annotations

import gc
import importlib
import re
import sys

from lanewise_lanes.plugins import InputError
from lanewise_lanes.system import garbage

_OLDEST, _FIRST_UNKNOWN = (0, 7, 1), (0, 8)
_INSTALL = "pip install 'lerobot>=0.7.1,<0.8'"


def import_lerobot(*modules: str, other_fix: str = "") -> None:
    """Import these modules of LeRobot. Raise `InputError` if it is missing or not supported."""
    try:
        version = str(importlib.import_module("lerobot").__version__)
    except (ModuleNotFoundError, AttributeError):  # a mere folder of that name has no version
        where = "" if sys.version_info >= (3, 12) else ", in Python 3.12 or later"
        raise InputError(f"{sys.executable} has no LeRobot: {_INSTALL}{where}{other_fix}") from None
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:3])) < _FIRST_UNKNOWN:
        raise InputError(f"LeRobot {version} is not supported: {_INSTALL}")
    # The imports make a million objects and no garbage, and scanning them would take seconds.
    was_enabled, count = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(f"lerobot.{module}")
        if len(sys.modules) > count:
            garbage.before_many_closings()
    finally:
        if was_enabled:
            gc.enable()
