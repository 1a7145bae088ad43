"""Play a pool's replay again."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lanewise.pool.blocking import VariantPool
from lanewise.pool.replays import read_replay
from lanewise.pool.settings import Variant
from lanewise.settings import secrets
from lanewise.store.record import Record


def play_replay(
    folder: Path, episode: int, keys: Sequence[str], use_threads: Callable[[int], None]
) -> tuple[Record, Record | None]:
    """Play a replay in this process, and return its stored record and the new one.

    The new one is None if the saved actions ran out before the episode ended. `keys` are the
    secrets that the pool was given.
    """
    header, stored, entries = read_replay(folder, episode)
    header = secrets.opened(header, {}, keys)
    use_threads(header["settings"].get("threads", 1))
    if os.path.isdir(header["folder"]):
        os.chdir(header["folder"])
    settings = {"size": 1, "in_process": True, "auto_reset": False, "on_fault": "truncate"}
    with VariantPool(
        Variant(first_episode=episode), header["env"], **header["settings"], **settings
    ) as pool:
        for entry in entries:
            step = None
            if "set" in entry:
                pool.set(entry["set"], entry["value"])
            elif "call" in entry:
                pool.call(entry["call"], *entry["value"][0], **entry["value"][1])
            elif "options" in entry:
                step = pool.reset(seeds=[stored.seed], options=entry["options"])
            else:
                step = pool.step([entry["action"]])
            if step is not None and step.records:
                return stored, step.records[0]
    return stored, None
