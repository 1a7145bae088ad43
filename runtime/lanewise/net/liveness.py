"""Tell when a lane, or the other end of a connection, has stopped showing signs of life."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import anyio

T = TypeVar("T")


async def until_silent(look: Callable[[], T], limit: Callable[[T], float], interval: float) -> T:
    """Call `look` every `interval` seconds, and return its value once it stops changing.

    `limit` gives the seconds for which a value may stay the same; a negative one ends the wait at
    once. Time is counted in calls, not by the clock, so suspending the machine causes no timeout.
    """
    sign, silent_seconds = look(), 0.0
    while silent_seconds <= limit(sign):
        await anyio.sleep(interval)
        sign, last = look(), sign
        silent_seconds = silent_seconds + interval if sign == last else 0.0
    return sign
