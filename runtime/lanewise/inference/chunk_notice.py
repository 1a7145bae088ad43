"""Say how many of the actions in a foreign server's chunk are played.

Such a server does not declare its chunk's length, and its own client seldom plays all of it.
"""

from __future__ import annotations

import logging
from typing import Any

from lanewise_lanes.batch.actions import chunk_length
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import BadValue

log = logging.getLogger("lanewise")


class ChunkNotice:
    """Speaks once, of the first chunk. `custom` says what the project's own client does."""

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
