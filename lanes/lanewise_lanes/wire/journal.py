"""A file of entries that are written one by one. Each is a msgpack list of a message's frames."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import msgpack

from lanewise_lanes.wire.codec import MESSAGE_BYTES, WireError, decode, encode


def entry_bytes(entry: dict[str, Any]) -> bytes:
    return msgpack.packb(encode(entry))  # type: ignore[no-any-return]


def read_entries(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield each entry, skipping a last one that was cut off. Raise `WireError` if malformed."""
    with open(path, "rb") as file:
        try:
            for frames in msgpack.Unpacker(
                file, max_buffer_size=MESSAGE_BYTES, max_array_len=2**20
            ):
                entry = decode(frames)
                if not isinstance(entry, dict):
                    raise WireError("an entry is not a map")
                yield entry
        except (ValueError, TypeError, LookupError, msgpack.BufferFull):
            raise WireError("it is not a list of entries") from None
