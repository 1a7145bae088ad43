"""`sweep.json` says which agents a sweep was to play, and why some have no run folder.

What it says of a run counts only while that run is as it was.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from lanewise.settings.secrets import masked
from lanewise.store.own_files import SWEEP
from lanewise.store.reading import EPISODES
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.files import replacing

_FORMAT = 1


@dataclass(frozen=True)
class Sweep:
    """Each agent, and the error of each that could not be played, by the name of its folder."""

    format: int = _FORMAT
    agents: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    failed_at: dict[str, int] = field(default_factory=dict)  # the bytes of records it had by then
    picked_from: dict[str, int] = field(default_factory=dict)  # as `note_pick` was given it


def write_sweep(folder: Path, agents: Mapping[str, str], failed: Mapping[str, object]) -> None:
    """Write the file. Call it before the sweep plays, and again when an agent has failed."""
    errors = {name: str(error).encode(errors="replace").decode() for name, error in failed.items()}
    sizes = {name: _size_of_records(folder / name) for name in failed}
    _update(folder, agents=_masked(agents), failed=_masked(errors), failed_at=sizes)


def note_pick(folder: Path, episodes: Mapping[str, int]) -> None:
    """Note how many episodes each run in the folder has, now that one has been picked."""
    _update(folder, picked_from=dict(episodes))


def _update(folder: Path, **changes: Any) -> None:
    sweep = Sweep()
    with suppress(InputError):  # a damaged file is written anew
        sweep = read_sweep(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SWEEP) as file:
            file.write(json.dumps(vars(replace(sweep, **changes)), indent=2).encode() + b"\n")
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}; give another --out"
        ) from None


def _size_of_records(run: Path) -> int:
    with suppress(OSError, ValueError):
        return (run / EPISODES).stat().st_size
    return 0


def _masked(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: masked(text) for name, text in texts.items()}


def read_sweep(folder: Path) -> Sweep:
    """Return the folder's sweep, which is empty if the folder has no such file.

    An agent that has been played since it failed is no longer among the failed.
    """
    if not (path := folder / SWEEP).is_file():
        return Sweep()
    try:
        sweep = msgspec.convert(json.loads(path.read_bytes()), Sweep)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} ({error}); delete it, or restore it") from None
    if sweep.format > _FORMAT:
        raise InputError(f"{path} has format {sweep.format}; upgrade Lanewise to read it")
    failed = {
        name: why
        for name, why in sweep.failed.items()
        if _size_of_records(folder / name) == sweep.failed_at.get(name, 0)
    }
    return replace(sweep, failed=failed)
