"""Count every episode exactly once, across all lanes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.store.numbers import NumberSet
from lanewise_lanes.errors import InputError


@dataclass(frozen=True)
class EpisodeRecord:
    """An episode's record id, with where and how the episode started."""

    record_id: str
    index: int
    """The number in `record_id`, from 1."""
    env_index: int
    """The slot in which the episode was first seen."""
    started_from_auto_reset: bool


def _record_id(number: int, prefix: str = "ep") -> str:
    return f"{prefix}-{number:06d}"


class EpisodeRegistry:
    """Gives each episode id one record id, `ep-000001` on, however often it is seen."""

    def __init__(self) -> None:
        self._records: dict[str, EpisodeRecord] = {}
        self._taken = NumberSet()
        self._next_free = 1
        self._count = 0

    def ensure_for_slots(
        self,
        episode_ids: Sequence[str],
        started_from_auto_reset: bool = False,
        indices: Sequence[int | None] = (),
    ) -> tuple[list[str], list[EpisodeRecord]]:
        """Return the record id of each slot, and the records that this call started.

        An id seen before starts nothing, and an empty id gives an empty record id. An entry of
        `indices` pins a new episode's number; without one it gets the running count, or the next
        number that is free. Pinning a number that another episode has raises `InputError`, and
        changes nothing.
        """
        new_slots: dict[str, int] = {}
        for slot, episode_id in enumerate(episode_ids):
            if episode_id and episode_id not in self._records:
                new_slots.setdefault(episode_id, slot)
        pins = {
            slot: operator.index(index)
            for slot in new_slots.values()
            if slot < len(indices) and (index := indices[slot]) is not None
        }
        self._reserve(list(pins.values()))
        started = []
        for episode_id, slot in new_slots.items():
            self._count += 1
            number = pins[slot] if slot in pins else self._counted_number()
            record = EpisodeRecord(_record_id(number), number, slot, started_from_auto_reset)
            self._records[episode_id] = record
            started.append(record)
        return [self._records[each].record_id if each else "" for each in episode_ids], started

    def record_for(self, episode_id: str) -> EpisodeRecord | None:
        return self._records.get(episode_id)

    def _reserve(self, numbers: list[int]) -> None:
        seen: set[int] = set()
        for number in numbers:
            if number < 1 or number in seen or number in self._taken:
                why = "is below 1" if number < 1 else "belongs to another episode"
                raise InputError(f"index {number} {why}; pin each episode to a number of its own")
            seen.add(number)
        for number in numbers:
            self._taken.add(number)

    def _counted_number(self) -> int:
        number = max(self._next_free, self._count)
        while number in self._taken:
            number += 1
        self._taken.add(number)
        self._next_free = number + 1
        return number


class PlanRegistry(EpisodeRegistry):
    """A task's registry. Numbers follow from the plan, so only those that have ended are kept."""

    def __init__(
        self, batch_size: int, place: tuple[int, int] | None = None, gained: int = 0
    ) -> None:
        """Number one task's episodes. `place` and `gained` are as its entry has them."""
        super().__init__()
        self._prefix = f"ep{gained + 1}" if gained else "ep"
        self._first, self._tasks = (place[0] + 1, place[1]) if place else (1, 1)
        self._taken = NumberSet(batch_size * self._tasks)

    def keep(self, episode: int) -> None:
        """Mark an episode as ended by an earlier run."""
        self._taken.add(self._number(episode))

    def end(self, episode: int) -> str:
        """End an episode and return its record id. Raise `InputError` if it has already ended."""
        if not self._taken.add(number := self._number(episode)):
            self._reserve([number])  # which says why not
        return _record_id(number, self._prefix)

    def id_of(self, episode: int) -> str:
        return _record_id(self._number(episode), self._prefix)

    def has_ended(self, episode: int) -> bool:
        return self._number(episode) in self._taken

    def _number(self, episode: int) -> int:
        return episode * self._tasks + self._first
