"""Keep a task's environments for a later task of the same run that would build the same ones."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise_lanes.stepping.sizing import BuildCosts
from lanewise_lanes.stepping.slots import Slots
from lanewise_lanes.wrappers.assembly import Assembly


@dataclass(frozen=True)
class Kept:
    """A simulator with no task's wrappers around it, its slots, and what they cost to build."""

    key: object
    loaded: Assembly
    slots: Slots
    costs: BuildCosts


class Shelf:
    """Holds at most one task's environments, between the jobs of one lane."""

    def __init__(self) -> None:
        self.kept: Kept | None = None

    def take(self, key: object) -> Kept | None:
        """Return what is kept, if it has this key. If it has another, close it."""
        kept, self.kept = self.kept, None
        if kept is None or kept.key == key:
            return kept
        kept.slots.close_all()
        return None

    def close(self) -> None:
        self.take(None)
