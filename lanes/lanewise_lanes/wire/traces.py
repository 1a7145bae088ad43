"""How the driver orders an episode's first steps, and how a lane sends them."""

from __future__ import annotations

from typing import TypedDict


class _ProbeOrderOptions(TypedDict, total=False):
    script: list[bytes]  # the frames of a trace to follow


class ProbeOrder(_ProbeOrderOptions):
    """Asks for a trace of an episode's first steps, in about `size` bytes at most."""

    episode: int
    steps: int
    size: int


class SentTrace(TypedDict):
    ticket: int
    frames: list[bytes]
