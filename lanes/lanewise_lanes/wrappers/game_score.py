"""Score a game: for each seat, or as one episode of a team whose seats the agent all plays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import ABSENT, WINNER_KEY, Steps, not_finite
from lanewise_lanes.batch.table import Table
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper, Traits
from lanewise_lanes.wire.messages import GameScore, Grant
from lanewise_lanes.wire.rules import seat_ticket


class WithScore(SliceWrapper):
    """Adds up each seat's rewards. The highest total wins, unless the simulator names a winner."""

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        capacity, self._seats = inner.traits.capacity, inner.traits.seats
        self._first = np.zeros(capacity, np.int64)
        self._totals = np.zeros((capacity, self._seats))
        self._best: dict[int, list[int]] = {}  # of the games that have ended

    def score(self, slot: int) -> GameScore:
        best = self._best.get(slot) or list(range(self._seats))
        return {
            "first": self._first.item(slot),
            "totals": self._totals[slot].tolist(),
            "best": best,
        }

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = self.inner.reset(slots, grants, options)
        self._first[steps.slots], self._totals[slots] = steps.seats, 0.0
        for slot in slots.tolist():
            self._best.pop(slot, None)
        return self._add(steps, steps.dealt_rewards(self._seats))

    def step(self, slots: Any, actions: Any) -> Steps:
        steps = self.inner.step(slots, actions)
        return self._add(steps, steps.seat_rewards) if len(steps) else steps

    def _add(self, steps: Steps, rewards: Any) -> Steps:
        if np.count_nonzero(rewards):  # most moves pay nothing
            self._totals[steps.slots] = totals = self._totals.take(steps.slots, 0) + rewards
            if np.count_nonzero(is_finite := np.isfinite(totals)) < totals.size:
                cells = np.argwhere(~is_finite)[::-1].tolist()  # so that a row names its first seat
                errors = {index: not_finite(rewards[index, seat]) for index, seat in cells}
                steps = steps.failing(errors, "")
        if np.count_nonzero(has_ended := steps.terminated | steps.truncated):
            self._decide(steps, has_ended.nonzero()[0])
        return steps

    def _decide(self, steps: Steps, ended: Any) -> None:
        slots, named = steps.slots[ended], steps.column(WINNER_KEY)
        winners = repeat(ABSENT) if named is None else columns.as_list(columns.take(named, ended))
        for slot, totals, winner in zip(slots.tolist(), self._totals[slots].tolist(), winners):
            if winner is ABSENT:
                most = max(totals)
                self._best[slot] = [seat for seat, total in enumerate(totals) if total == most]
            elif winner is not None and int(winner) >= 0:
                self._best[slot] = [int(winner)]


class AsTeam(SliceWrapper):
    """Makes each seat's turn a step, whose reward is the sum of all the seats' rewards."""

    def __init__(self, game: BaseSlice) -> None:
        super().__init__(game)
        capacity, self.seats = game.traits.capacity, game.traits.seats
        self.to_act = np.zeros(capacity, np.int64)  # by slot
        self._turns = np.zeros((capacity, self.seats), np.int64)
        self._owed = np.zeros((capacity, self.seats))  # the reward since the seat last acted

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return replace(self.inner.traits, seats=1)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = self.inner.reset(slots, grants, options)
        self._turns[slots], self._owed[slots], self.to_act[steps.slots] = 0, 0.0, steps.seats
        steps.rewards = sum(steps.dealt_rewards(self.seats).T)
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        acting = slots, self.to_act[slots]
        self._turns[acting] += 1
        self._owed[acting] = 0.0
        steps = self.inner.step(slots, actions)
        if len(steps):
            self._owed[steps.slots] += (rewards := steps.seat_rewards)
            # Seat by seat, since the order in which NumPy sums an axis depends on the layout.
            steps.rewards, self.to_act[steps.slots] = sum(rewards.T), steps.seats
        return steps

    def show_seat(self, table: Table, row: int, slot: int, ticket: int) -> None:
        """Make the row look like an attempt of the seat that is to act, with state of its own."""
        table.seats[row] = seat = self.to_act.item(slot)
        table.tickets[row] = seat_ticket(ticket, seat)
        table.steps[row], table.rewards[row] = self._turns[slot, seat], self._owed[slot, seat]
