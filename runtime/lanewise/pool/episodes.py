"""Keep where a pool's slots stand, so that it outlives any lane, and make their records."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.driver.records import done_record, error_record
from lanewise.driver.registry import PlanRegistry
from lanewise.lanes.interface import Death
from lanewise.pool.commands import Command
from lanewise.pool.replays import ReplayFolder
from lanewise.store.record import Record
from lanewise_lanes.batch.columns import UNSTACKED
from lanewise_lanes.batch.table import Table
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.messages import RESET, Flags, Opening, PoolFailure, pool_grant
from lanewise_lanes.stepping.groups import unplayed


class SlotEpisodes:
    """`table` has each slot's latest numbers. Slot `i` plays `i`, `i + size` and so on."""

    def __init__(
        self, task: str, rules: PoolRules, first: int, replays: ReplayFolder | None
    ) -> None:
        self.seats = self.dealt_seats = 1  # the game's; and those that episodes rotate through
        self.rebuilds = 0
        self._table = table = Table(rules.size, UNSTACKED)
        table.episodes[:], table.seeds[:] = np.arange(first - rules.size, first), -1
        self._uncopied: dict[int, Command] = {}  # by lane, the latest reply, if it has every row
        self._task = task
        self._rules = rules
        self._replays = replays
        self._registry = PlanRegistry(rules.size)
        self._flags: dict[int, Flags] = {}  # of each slot's latest end
        self._lost: dict[int, list[PoolFailure]] = {}  # that a new lane has yet to report

    @property
    def table(self) -> Table:
        while self._uncopied:
            command = self._uncopied.popitem()[1]
            self._table.numbers[:, command.slots] = command.part.numbers
        return self._table

    def note(self, command: Command, share: range) -> None:
        """Take in a reply, and give the command its records."""
        if command.slots is share:
            self._uncopied[command.lane] = command
        else:
            self.table.numbers[:, command.slots] = command.part.numbers
        for row, flags in command.flags.items():
            self._flags[share[row]] = flags
        if command.news:
            self.rebuilds += command.news.get("rebuilds", 0)
            endings = command.news.get("endings", ())
            command.records = [self._record(each, command.lane, share) for each in endings]

    def opening(self, share: range, calls: str) -> Opening:
        """Return what a lane must know to take over these slots."""
        idle = [s for s in share if s in self._flags and not self.table.tickets[s]]
        return {
            "slots": [share.start, share.stop],
            "numbers": self.table.numbers[:, share],
            "stopped": {slot - share.start: self._flags[slot] for slot in idle},
            "lost": {row: self._lost[slot] for row, slot in enumerate(share) if slot in self._lost},
            "calls": calls,
        }

    def lose(self, share: range, death: Death, pending: Iterable[Command]) -> None:
        """Fail every episode of a lost lane, including those that it was told to start."""
        table, size = self.table, self._rules.size
        attempts = {attempt.ticket: attempt for attempt in death.attempts}
        acted = {each.ticket for each in death.suspects if death.in_step and not death.from_outside}

        def fail(row: int, episode: int, seed: int | None) -> None:
            slot, grant = share[row], pool_grant(self._rules, episode, self.dealt_seats, seed)
            failure: Any = {**unplayed(grant, row, death.cause), "seed": grant["seed"]}
            failure["acting"] = table.seats.item(slot) if grant["ticket"] in acted else -1
            if attempt := attempts.get(grant["ticket"]):
                failure.update(steps=attempt.steps, total_reward=attempt.total_reward)
            self._lost.setdefault(slot, []).append(failure)
            table.occupy(slot, grant)
            table.seeds[slot] = -1 if grant["seed"] is None else grant["seed"]

        self.rebuilds += len(share)
        resets = [each.message[2][0] for each in pending if each.message[0] == RESET]
        seeds = {row: seed for each in resets for row, seed in each.items()}
        for row, slot in enumerate(share):
            episode, seed = table.episodes.item(slot), table.seeds.item(slot)
            if row in seeds:
                fail(row, episode + size, seeds[row])
            elif table.tickets[slot] and slot not in self._lost:
                fail(row, episode, None if seed < 0 else seed)
        for suspect in death.suspects:
            # Its auto-reset ended the lane. Starting it again would end the next one too.
            if suspect.ticket - 1 > table.episodes[share[suspect.slot]]:
                fail(suspect.slot, suspect.ticket - 1, None)

    def _record(self, ending: Any, lane: int, share: range) -> Record:
        episode = ending["ticket"] - 1
        ending["env_index"] = slot = share[ending["env_index"]]
        self._lost.pop(slot, None)
        seat = episode % self.dealt_seats if self.seats > 1 else None
        key = self._task, episode, ending["seed"], seat, self._registry.end(episode)
        record = (error_record if "cause" in ending else done_record)(key, ending, 1, lane)
        if self._replays is not None:
            self._replays.finish(record)
        return record
