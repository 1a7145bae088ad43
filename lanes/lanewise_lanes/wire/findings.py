"""What the checks of an environment or an agent have found.

A finding travels as a warning, since those reach the driver from every lane, agent and server.
"""

from __future__ import annotations

FRESH = (
    "a used environment plays differently from a new one, so each episode gets a fresh one; any "
    "that had a used one is played again"
)
_CANNOT_REPEAT = "episodes cannot be repeated: "


def cannot_repeat(why: str) -> str:
    return _CANNOT_REPEAT + why


def says_cannot_repeat(warning: str) -> bool:
    return warning.startswith(_CANNOT_REPEAT)
