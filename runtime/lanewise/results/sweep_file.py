"""`sweep.json` says which agents a sweep was to play, and why some have no run folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lanewise_lanes.errors import InputError
from lanewise_lanes.files import replacing

SWEEP, _FORMAT = "sweep.json", 1


@dataclass(frozen=True)
class Sweep:
    """Each agent, and the error of each that could not be played, by the name of its folder."""

    format: int = _FORMAT
    agents: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def write_sweep(folder: Path, agents: Mapping[str, str], failed: Mapping[str, object]) -> None:
    """Write the file. Call it before the sweep plays, and again when an agent has failed."""
    errors = {name: str(error).encode(errors="replace").decode() for name, error in failed.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SWEEP) as file:
            sweep = Sweep(agents=dict(agents), failed=errors)
            file.write(json.dumps(vars(sweep), indent=2).encode() + b"\n")
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}; give another --out"
        ) from None


def read_sweep(folder: Path) -> Sweep:
    """Return the folder's sweep, which is empty if the folder has no such file."""
    if not (path := folder / SWEEP).is_file():
        return Sweep()
    try:
        sweep = msgspec.convert(json.loads(path.read_bytes()), Sweep)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} ({error}); delete it, or restore it") from None
    if sweep.format > _FORMAT:
        raise InputError(f"{path} has format {sweep.format}; upgrade Lanewise to read it")
    return sweep
