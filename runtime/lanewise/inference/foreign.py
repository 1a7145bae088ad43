"""What the clients of other projects' servers share: packing, the key, and a notice of chunks.

Each such server spells arrays its own way in msgpack. Replies are held to the limits of our own
protocol, and nothing in them is unpickled.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from lanewise_lanes.batch.actions import chunk_length
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.codec import WireError, check_msgpack

API_KEY_VARIABLE = "LANEWISE_API_KEY"

Spell = Callable[[Any], dict[Any, Any]]  # gives the map that stands for an array
Restore = Callable[[dict[Any, Any]], Any]  # gives the array that a map stands for, or else the map
log = logging.getLogger("lanewise")


def api_key() -> str | None:
    """Return the key from the environment, which keeps it out of commands and run folders."""
    return os.environ.get(API_KEY_VARIABLE) or None


def pack(value: Any, spell_array: Spell) -> bytes:
    def extend(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            return spell_array(item)
        raise WireError(f"a value of type {type(item).__name__} cannot be sent")

    return msgpack.packb(value, default=extend, unicode_errors="replace")  # type: ignore[no-any-return]


def unpack(data: bytes, restore: Restore) -> Any:
    """Decode a message. Raise `WireError` if it is bad."""
    check_msgpack(data)
    try:
        return msgpack.unpackb(data, object_hook=restore, ext_hook=_refuse, strict_map_key=False)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise WireError(f"malformed message: {error!r}") from None


def as_map(observation: Any) -> dict[Any, Any]:
    """Return the observation as the map that servers need. Any other value goes under "state"."""
    return observation if isinstance(observation, dict) else {"state": observation}


def _refuse(code: int, data: bytes) -> Any:
    raise WireError(f"unknown extension type {code}")


class ChunkNotice:
    """Says once how many of the actions in a server's chunk are played.

    Such a server does not declare its chunk's length, and its own client seldom plays all of it.
    `custom` says what that client does.
    """

    def __init__(self, execute: int | None, custom: str) -> None:
        self._execute = execute
        self._custom = custom
        self._is_said = False

    def warnings_for(self, chunk: Any) -> list[str]:
        """Return a warning, unless the user chose the number that is played; that is logged."""
        if self._is_said:
            return []
        try:
            length = chunk_length(chunk, ANY_HORIZON)
        except BadValue:
            return []  # the lane fails the attempt
        self._is_said = True
        played = min(self._execute or length, length)
        text = f"playing {played} of {length} actions of each chunk"
        if self._execute is None:
            return [f"{text}; {self._custom}. Choose with --execute N"] if length > 1 else []
        if self._execute > length:
            return [f"{text}: --execute is {self._execute}, but the server sends no more"]
        log.info("%s", text)
        return []
