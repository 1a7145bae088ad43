"""A game as one seat sees it, and who plays the others.

That is the simulator's own player, or an agent in the lane or in the driver.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from lanewise_lanes.agents import loading
from lanewise_lanes.agents.builtin import BUILT_IN, FirstLegal
from lanewise_lanes.agents.guards import runner_for
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.actions import check_all, illegal
from lanewise_lanes.batch.masks import first_legal
from lanewise_lanes.batch.runner import AgentRunner
from lanewise_lanes.batch.steps import MASK_KEY, Steps, join, pick
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.simulators.interface import BaseSlice, HasHeuristic, Simulator, SliceWrapper
from lanewise_lanes.system.faults import (
    USER_ERRORS,
    BadValue,
    KnownFault,
    cause_of,
    known,
    of_the_opponent,
)
from lanewise_lanes.system.generators import SlotGenerators
from lanewise_lanes.system.progress import PHASE, Phase
from lanewise_lanes.wire.messages import Blame, Cause, Grant, Reply, Space
from lanewise_lanes.wire.rules import (
    check_opponent,
    seat_ticket,
    seat_tickets,
)
from lanewise_lanes.wire.spaces import describe

_MAX_TURNS_WITHOUT_THE_AGENT = 100_000


class WithOpponent(SliceWrapper):
    """Plays the opponent's turns inside `reset` and `step`, so the agent sees only its own."""

    def __init__(
        self,
        game: BaseSlice,
        opponent: Opponent,
        generators: SlotGenerators | None,
        batch_size: int,
        info: tuple[str, ...],
    ) -> None:
        super().__init__(game)
        capacity, self._seats = game.traits.capacity, game.traits.seats
        self._opponent = opponent
        self._info = info
        self._generators = generators if opponent.is_function else None
        self._action_space = describe(game.traits.action_space)
        counts_from_zero = (
            self._action_space["kind"] == "Discrete" and not self._action_space["start"]
        )
        self._plain_masks = counts_from_zero and (np.dtype(bool), (self._action_space["n"],))
        self._table = Table(batch_size, opponent.observation_space)
        self._faults: dict[int, KnownFault] = {}  # of the call that is under way
        # All of these are by slot, and the last two by seat as well.
        self._grants: dict[int, Grant] = {}
        self._own_seats, self._episodes, self._tickets = np.zeros((3, capacity), np.int64)
        self._seeds = np.zeros(capacity, np.int64)
        self._turns = np.zeros((capacity, self._seats), np.int64)
        self._owed = np.zeros((capacity, self._seats))  # the reward since the seat last acted

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        self._seat(slots, grants)
        steps = self.inner.reset(slots, grants, options)
        self._faults, self._owed[steps.slots] = dict(steps.faults), steps.dealt_rewards(self._seats)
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

    def _seat(self, slots: Any, grants: Sequence[Grant]) -> None:
        """Forget the slots' earlier games, and take note of the new ones."""
        old = [self._grants[slot]["ticket"] for slot in slots.tolist() if slot in self._grants]
        self._opponent.forget(seat_tickets(old, self._seats))
        self._grants.update(zip(slots.tolist(), grants))
        self._own_seats[slots] = [grant["seat"] for grant in grants]
        self._episodes[slots] = [grant["episode"] for grant in grants]
        self._tickets[slots] = [grant["ticket"] for grant in grants]
        self._seeds[slots] = [grant["seed"] or 0 for grant in grants]
        self._turns[slots], self._owed[slots] = 0, 0.0

    def _pay(self, slots: Any, seats: Any = None) -> Any:
        """Return what these seats, or else the agent's, are owed. They are then owed nothing."""
        cells = slots, self._own_seats[slots] if seats is None else seats
        rewards, self._owed[cells] = self._owed[cells], 0.0
        return rewards

    def _move(self, slots: Any, actions: Any, by_opponent: bool) -> Steps:
        steps = self.inner.step(slots, actions)
        for slot, fault in steps.faults.items():
            self._faults[slot] = KnownFault(fault.cause, fault.blame, by_opponent)
        if len(steps) and np.count_nonzero(rewards := steps.seat_rewards):
            self._owed[steps.slots] = self._owed.take(steps.slots, 0) + rewards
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
        """Get the opponent's actions in the games at these indices. Return slots and actions."""
        slots, masks = steps.slots[indices], steps.column(MASK_KEY)
        if masks is not None and len(indices) < len(steps):
            masks = columns.take(masks, indices)
        is_plain = type(masks) is np.ndarray and (masks.dtype, masks.shape[1:]) == self._plain_masks
        if is_plain and (actions := self._opponent.act_at_once(slots, masks)) is not None:
            return slots, actions
        table, rows = self._rows_for(slots)
        by_row = self._fill(table, rows, steps, indices, masks)
        alone = self._grants[slots.item(0)]["alone"]
        reply = self._opponent.act(table, by_row, alone) if table.rows else []
        parts = [own for part in reply if (own := self._checked(table, by_row, part))]
        if len(parts) <= 1:
            return parts[0] if parts else (indices[:0], [])
        slots, actions = zip(*parts)
        return np.concatenate(slots), columns.concatenate(actions, list(map(len, slots)))

    def _checked(self, table: Table, by_row: Any, part: Any) -> tuple[Any, Any] | None:
        """Return the slots and the good actions of a part of a reply, and fail its other games."""
        rows = np.array(part["rows"], np.int64)
        if "cause" in part:
            fault = _opponents_fault(part["cause"], part["blame"])
            self._faults.update(dict.fromkeys(by_row[rows].tolist(), fault))
            return None
        chosen = part["actions"]
        if self._generators is not None:
            chosen = self._generators.hear(by_row[rows], chosen)
        good, errors = check_all(self._action_space, chosen)
        rows = rows[self._refuse(by_row[rows], errors)] if errors else rows
        if len(rows) and (errors := illegal(self._action_space, good, table.masks, rows)):
            kept = self._refuse(by_row[rows], errors)
            rows, good = rows[kept], columns.take(good, kept)
        return (by_row[rows], good) if len(rows) else None

    def _rows_for(self, slots: Any) -> tuple[Table, Any]:
        """Return a table that has room for the slots, and a row in it for each."""
        if not self._opponent.needs_rows:
            return Table(len(slots), columns.UNSTACKED), np.arange(len(slots))
        # One episode to a row, as for any agent. Others of that row go in further batches.
        table = self._table
        rows = self._episodes[slots] % table.size
        order = rows.argsort(kind="stable")
        in_order = rows[order]
        batches = np.arange(len(rows)) - in_order.searchsorted(in_order)
        if (needed := batches.max() + 1) > table.batches:
            table.grow(int(needed))
        rows[order] += batches * table.size
        return table, rows

    def _fill(self, table: Table, rows: Any, steps: Steps, indices: Any, masks: Any) -> Any:
        """Put the games at these indices in these rows of the table. Return each row's slot."""
        slots, seats = steps.slots[indices], steps.seats[indices]
        turns, tickets = self._turns[slots, seats], seat_ticket(self._tickets[slots], seats)
        self._turns[slots, seats] = turns + 1
        numbers = tickets, self._episodes[slots], self._seeds[slots], seats, turns
        table.fill(rows, numbers, self._pay(slots, seats))
        errors = table.show(
            rows,
            columns.take(steps.observations, indices) if self._opponent.needs_rows else None,
            masks,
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
        by_row = np.zeros(len(table), np.int64)
        by_row[rows] = slots
        return by_row

    def _refuse(self, slots: Any, errors: Mapping[int, BadValue]) -> Any:
        """Fail the games at these indices for the opponent's action. Return the other indices."""
        for index, error in errors.items():
            self._faults[slots.item(index)] = _opponents_fault(cause_of(error, "", "agent"))
        return np.delete(np.arange(len(slots)), list(errors))


def _opponents_fault(why: Cause, blame: Blame = "episode") -> KnownFault:
    return KnownFault(of_the_opponent(why), blame, by_opponent=True)


class Opponent:
    """The player of every seat but the agent's."""

    observation_space: Space = columns.UNSTACKED  # of its table
    needs_rows = True  # if not, its table may have any size, and holds no observations
    is_function = False

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        """Return actions for the table's live rows. `slots` has each row's slot."""
        raise NotImplementedError

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        """Return legal actions, which count from 0, or None if the games must go in a table."""
        return None

    def forget(self, tickets: list[int]) -> None:
        """Drop any state kept for these tickets, whose attempts have ended."""


class Heuristic(Opponent):
    """The simulator's own player as an opponent."""

    needs_rows = False

    def __init__(self, game: Simulator) -> None:
        if not isinstance(game, HasHeuristic):
            raise InputError("this game has no heuristic player; give another --opponent")
        self._game = game

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        return [{"rows": table.rows, "actions": self._game.heuristic(slots[table.rows])}]

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        actions = self._game.heuristic(slots)
        return actions if masks[np.arange(len(slots)), actions].all() else None


class InLane(Opponent):
    """An opponent that is loaded and called in the lane."""

    def __init__(
        self,
        recipe: AgentRecipe,
        task: str,
        game: Simulator,
        warn: Callable[[str], None],
        wait_for: Callable[[Any], Any],
        self_check: bool | None,
    ) -> None:
        agent, self._game = loading.load(recipe), game
        check_opponent(loading.declared(agent, "horizon"), has_row_state(agent))
        self._runner = (
            runner_for(agent, task, wait_for, warn, self_check)
            if game.generators
            else AgentRunner(agent, task, wait_for, warn)
        )
        self.is_function = self._runner.per_observation
        self._is_first_legal = type(agent) is FirstLegal
        self.needs_rows = type(agent) not in BUILT_IN.values()
        if not self._runner.per_observation:
            self.observation_space = describe(game.traits.observation_space)
        self._runner.setup(game.traits.observation_space, game.traits.action_space)

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        if not self.needs_rows:  # it is built in, and cannot crash
            return self._runner.act(table)
        progress, moving = self._game.progress, slots[table.rows]
        around = Phase(progress.header[PHASE])
        progress.note_call(Phase.OPPONENT_ACTING, moving)
        reply = self._runner.act(table)
        progress.note_call(around, moving)  # the simulator plays these games' moves next
        return reply

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        return first_legal(masks) if self._is_first_legal else None

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            self._runner.state.forget(ticket)


class InDriver(Opponent):
    """An opponent that the driver calls. The lane's reports tell the driver when to forget."""

    def __init__(
        self, game: Simulator, per_observation: bool, ask: Callable[[Table, bool], Reply]
    ) -> None:
        self._ask, self.is_function = ask, per_observation
        if not per_observation:
            self.observation_space = describe(game.traits.observation_space)

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        return self._ask(table, alone)
