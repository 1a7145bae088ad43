"""A game as one seat sees it, with an opponent in all the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.actions import check_all, illegal
from lanewise_lanes.batch.steps import MASK_KEY, Steps, join
from lanewise_lanes.batch.table import Table
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.stepping.attempt import pick
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, KnownFault, cause, cause_of, known
from lanewise_lanes.wire.messages import Blame, Cause, Grant
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wrappers.opponents import Opponent, seat_ticket, seat_tickets

_MAX_TURNS_WITHOUT_THE_AGENT = 100_000


class WithOpponent(SliceWrapper):
    """Plays the opponent's turns inside `reset` and `step`, so the agent sees only its own."""

    def __init__(
        self, game: BaseSlice, opponent: Opponent, batch_size: int, info: tuple[str, ...]
    ) -> None:
        super().__init__(game)
        self._opponent = opponent
        self._info = info
        self._generators = game.generators if opponent.is_function else None
        self._action_space = describe(game.action_space)
        self._table = Table(batch_size, opponent.observation_space)
        self._faults: dict[int, KnownFault] = {}  # of the call that is under way
        # All of these are by slot, and the last two by seat as well.
        self._grants: dict[int, Grant] = {}
        self._own_seats, self._episodes, self._tickets = np.zeros((3, game.capacity), np.int64)
        self._seeds = np.zeros(game.capacity, np.int64)
        self._turns = np.zeros((game.capacity, game.seats), np.int64)
        self._owed = np.zeros((game.capacity, game.seats))  # the reward since the seat last acted

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self.inner.prepare(grants)
        old = [self._grants[slot]["ticket"] for slot in grants if slot in self._grants]
        self._opponent.forget(seat_tickets(old, self.seats))
        self._grants.update(grants)
        for slot, grant in grants.items():
            self._own_seats[slot], self._episodes[slot] = grant["seat"], grant["episode"]
            self._tickets[slot], self._seeds[slot] = grant["ticket"], grant["seed"] or 0

    def reset(self, slots: Any, seeds: Sequence[int | None], options: Sequence[Any]) -> Steps:
        self._turns[slots], self._owed[slots] = 0, 0.0
        steps = self.inner.reset(slots, seeds, options)
        self._faults, self._owed[steps.slots] = dict(steps.faults), steps.dealt_rewards(self.seats)
        try:
            steps = self._play_others(steps)
        except USER_ERRORS as error:
            raise known(error, "step_error") from None
        # A reward from before the agent's first turn comes with its first step, if there is one.
        steps.rewards = np.zeros(len(steps))
        is_over = steps.terminated | steps.truncated
        steps.rewards[is_over] = self._pay(steps.slots[is_over])
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        self._faults = {}
        steps = self._play_others(self._move(slots, actions, by_opponent=False))
        steps.rewards = self._pay(steps.slots)
        return steps

    def _pay(self, slots: Any, seats: Any = None) -> Any:
        """Return what these seats, or else the agent's, are owed. They are then owed nothing."""
        cells = slots, self._own_seats[slots] if seats is None else seats
        rewards, self._owed[cells] = self._owed[cells], 0.0
        return rewards

    def _move(self, slots: Any, actions: Any, by_opponent: bool) -> Steps:
        steps = self.inner.step(slots, actions)
        for slot, fault in steps.faults.items():
            self._faults[slot] = KnownFault(fault.cause, fault.blame, by_opponent)
        if len(steps):
            self._owed[steps.slots] = self._owed.take(steps.slots, 0) + steps.seat_rewards
        return steps

    def _play_others(self, steps: Steps) -> Steps:
        """Return each game when it is next the agent's turn, or when it ends."""
        done: list[Steps] = []
        for _ in range(_MAX_TURNS_WITHOUT_THE_AGENT):
            is_done = steps.terminated | steps.truncated
            is_done |= steps.seats == self._own_seats[steps.slots]
            if (count := np.count_nonzero(is_done)) == len(steps):
                return join([*done, steps], self._faults)
            if count:
                done.append(steps.take(is_done.nonzero()[0]))
            slots, actions = self._choose(steps, (~is_done).nonzero()[0])
            steps = self._move(slots, actions, True) if len(slots) else steps.take(slots)
        never = known(BadValue("step_error", "the agent's turn never comes"), "")
        self._faults.update(dict.fromkeys(steps.slots.tolist(), never))
        return join(done or [steps.take(steps.slots[:0])], self._faults)

    def _choose(self, steps: Steps, indices: Any) -> tuple[Any, Any]:
        """Ask the opponent about the games at these indices. Return slots, and their actions."""
        slots, actions = [], []
        for table, rows, own in self._calls(steps.slots[indices]):
            by_row = self._fill(table, rows, steps, indices[own])
            if not table.rows:
                continue
            alone = self._grants[steps.slots.item(0)]["alone"]
            for part in self._opponent.act(table, by_row, alone):
                rows = np.array(part["rows"], np.int64)
                if "cause" in part:
                    fault = _opponents_fault(part["cause"], part["blame"])
                    self._faults.update(dict.fromkeys(by_row[rows].tolist(), fault))
                    continue
                chosen = part["actions"]
                if self._generators is not None:
                    chosen = self._generators.hear(by_row[rows], chosen)
                good, errors = check_all(self._action_space, chosen)
                rows = rows[self._refuse(by_row[rows], errors)] if errors else rows
                if len(rows) and (errors := illegal(self._action_space, good, table.masks, rows)):
                    kept = self._refuse(by_row[rows], errors)
                    rows, good = rows[kept], columns.take(good, kept)
                slots.append(by_row[rows])
                actions.append(good)
        if len(slots) <= 1:
            return (slots[0], actions[0]) if slots else (indices[:0], [])
        return np.concatenate(slots), columns.concatenate(actions, list(map(len, slots)))

    def _calls(self, slots: Any) -> Iterator[tuple[Table, Any, Any]]:
        """Yield the table of each call that the slots need, its rows, and their slots' indices."""
        if not self._opponent.needs_rows:
            yield Table(len(slots), columns.UNSTACKED), np.arange(len(slots)), slice(None)
            return
        # One episode to a row, as for any agent. Others of that row wait for a later call.
        rows = self._episodes[slots] % self._table.size
        order = rows.argsort(kind="stable")
        places = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
        for place in range(places.max() + 1):
            own = order[places == place]
            yield self._table, rows[own], own

    def _fill(self, table: Table, rows: Any, steps: Steps, indices: Any) -> Any:
        """Put the games at these indices in these rows of the table. Return each row's slot."""
        slots, seats, masks = steps.slots[indices], steps.seats[indices], steps.column(MASK_KEY)
        turns, tickets = self._turns[slots, seats], seat_ticket(self._tickets[slots], seats)
        self._turns[slots, seats] = turns + 1
        numbers = tickets, self._episodes[slots], self._seeds[slots], seats, turns
        table.fill(rows, numbers, self._pay(slots, seats))
        errors = table.show(
            rows,
            columns.take(steps.observations, indices) if self._opponent.needs_rows else None,
            None if masks is None else columns.take(masks, indices),
            self._action_space,
        )
        for row, index in zip(rows.tolist(), indices.tolist()) if self._info else ():
            table.infos[row] = pick(steps.info(index), self._info)
        if self._generators is not None:
            self._generators.tell(table.infos, rows.tolist(), slots)
        for index, error in errors.items():
            table.vacate(rows.item(index))
            why = cause_of(error, "bad_observation", "env")
            self._faults[slots.item(index)] = KnownFault(why, by_opponent=True)
        by_row = np.zeros(table.size, np.int64)
        by_row[rows] = slots
        return by_row

    def _refuse(self, slots: Any, errors: Mapping[int, BadValue]) -> Any:
        """Fail the games at these indices for the opponent's action. Return the other indices."""
        for index, error in errors.items():
            self._faults[slots.item(index)] = _opponents_fault(cause_of(error, "", "agent"))
        return np.delete(np.arange(len(slots)), list(errors))


def _opponents_fault(why: Cause, blame: Blame = "episode") -> KnownFault:
    message = f"the opponent: {why['message']}"
    own = cause(why["code"], "agent", message, origin=why["fingerprint"], detail=why["detail"])
    return KnownFault(own, blame, by_opponent=True)
