"""Free closed environments and finished agents at once, without waiting for Python's collector.

The collector counts objects, not bytes, so a few large ones in reference cycles can wait long.
"""

from __future__ import annotations

import gc
import os
import sys
import time

from lanewise_lanes.system.watchdog import MARK

_next_collection = 0.0
_modules_frozen = 0  # how many there were at the last freeze; 0 if a job's objects are frozen too


def before_many_closings() -> None:
    """Freeze existing objects, since scanning the libraries' takes most of a collection's time."""
    global _modules_frozen
    if MARK in os.environ:  # an embedding program's collector is left alone
        gc.freeze()
        _modules_frozen = 0


def after_closing() -> None:
    """Collect garbage, unless collecting would then take over a third of the time."""
    global _next_collection
    if (started := time.monotonic()) >= _next_collection:
        gc.collect()
        _next_collection = started + 3 * (time.monotonic() - started)


def after_job() -> None:
    """In a lane process, collect the job's garbage and freeze newly imported modules."""
    global _modules_frozen
    if MARK not in os.environ:
        return
    has_imported = _modules_frozen != len(sys.modules)
    if has_imported:
        gc.unfreeze()
    gc.collect()
    if has_imported:
        gc.freeze()
        _modules_frozen = len(sys.modules)


def after_dropping_modules() -> None:
    """Make the next `after_job` scan everything, since the dropped modules may be frozen."""
    global _modules_frozen
    _modules_frozen = 0
