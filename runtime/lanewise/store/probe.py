"""`probe.msgpack`, which holds the first steps of a few episodes. See docs/explaining.md."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import WireError, decode, encode

PROBE, FORMAT = "probe.msgpack", 1
HEAD = b"\xaelanewise probe"  # after the first byte, which opens the map
MOST_BYTES = 4 << 20

Traces = dict[tuple[str, int], list[bytes]]  # each as the codec's frames, by task and episode


def probe_bytes(traces: Traces) -> bytes:
    listed = [[task, episode, frames] for (task, episode), frames in sorted(traces.items())]
    return bytes(encode({"lanewise probe": True, "format": FORMAT, "traces": listed})[0])


def read_probe(folder: Path) -> Traces:
    """Return the folder's traces, unopened. Raise `InputError` if its probe cannot be used."""
    if not (path := folder / PROBE).is_file():
        return {}
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 20} MiB, which no probe is")
    try:
        content: Any = decode([data])
        if (version := content["format"]) == FORMAT:
            listed = msgspec.convert(content["traces"], list[tuple[str, int, list[bytes]]])
    except (WireError, LookupError, TypeError, ValueError):
        raise InputError(f"{path} is damaged") from None
    if version != FORMAT:
        raise InputError(f"{path} has format {version!r:.20}; upgrade Lanewise to read it")
    return {(task, episode): frames for task, episode, frames in listed}
