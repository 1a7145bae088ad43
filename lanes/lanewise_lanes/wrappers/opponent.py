"""A game as one seat sees it, with an opponent in all the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise_lanes.agents.actions import are_legal, check, check_legal, check_quickly
from lanewise_lanes.agents.masks import flat_mask
from lanewise_lanes.agents.opponents import Opponent, seat_ticket
from lanewise_lanes.agents.table import Table
from lanewise_lanes.attempt import pick
from lanewise_lanes.faults import USER_ERRORS, BadValue, KnownFault, cause, cause_of
from lanewise_lanes.simulators.interface import (
    MASK_KEY,
    OVER_KEY,
    REWARDS_KEY,
    SEAT_KEY,
    BaseSlice,
    Info,
    SliceWrapper,
    StepResult,
    each_or_raise,
)
from lanewise_lanes.wire.messages import Acted, Blame, Cause, Grant
from lanewise_lanes.wire.spaces import describe

_MAX_TURNS_WITHOUT_THE_AGENT = 100_000


@dataclass
class _Match:
    """The state of the game in one slot."""

    grant: Grant
    owed: list[float]  # each seat's reward since it last acted
    turns: list[int]
    latest: StepResult = field(init=False)
    failure: BaseException | None = None

    @property
    def is_over(self) -> bool:
        return bool(self.failure or self.latest[2] or self.latest[3])

    @property
    def seat_to_act(self) -> int:
        return int(self.latest[4][SEAT_KEY])


class WithOpponent(SliceWrapper):
    """Plays the opponent's turns inside `reset` and `step`, so the agent sees only its own."""

    steps_together = True

    def __init__(
        self, game: BaseSlice, opponent: Opponent, batch_size: int, info: tuple[str, ...]
    ) -> None:
        super().__init__(game)
        self._opponent = opponent
        self._info = info
        self._action_space = describe(game.action_space)
        self._table = Table(batch_size, opponent.observation_space)
        self._matches: dict[int, _Match] = {}

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self.inner.prepare(grants)
        seats = range(self.inner.seats)
        for slot, grant in grants.items():
            if old := self._matches.get(slot):
                self._opponent.forget([seat_ticket(old.grant["ticket"], s) for s in seats])
            self._matches[slot] = _Match(grant, [0.0 for _ in seats], [0 for _ in seats])

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        match = self._matches[slot]
        observation, info = self.inner.reset(slot, seed, options)
        match.latest = observation, 0.0, False, False, info
        try:
            self._play_others([slot])
        except USER_ERRORS as error:
            raise KnownFault(cause_of(error, "step_error", "env")) from None
        if match.failure:
            raise match.failure
        observation, *_, info = match.latest
        return observation, {**info, OVER_KEY: self._result(match)} if match.is_over else info

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        self._move(dict(zip(slots, actions)))
        self._play_others(slots)
        return each_or_raise([self._result(self._matches[slot]) for slot in slots])

    def _result(self, match: _Match) -> StepResult | BaseException:
        observation, _, terminated, truncated, info = match.latest
        seat = match.grant["seat"]
        reward, match.owed[seat] = match.owed[seat], 0.0
        return match.failure or (observation, reward, terminated, truncated, info)

    def _move(self, actions: dict[int, Any]) -> None:
        results = self.inner.step(list(actions), list(actions.values())) if actions else iter(())
        for slot in actions:
            match = self._matches[slot]
            seat_acting = match.seat_to_act
            match.turns[seat_acting] += 1
            try:
                match.latest = next(results)
                for seat, reward in enumerate(match.latest[4][REWARDS_KEY]):
                    match.owed[seat] += reward
            except USER_ERRORS as error:
                why = cause_of(error, "step_error", "env")
                match.failure = KnownFault(why, by_opponent=seat_acting != match.grant["seat"])

    def _play_others(self, slots: Sequence[int]) -> None:
        matches = self._matches
        for _ in range(_MAX_TURNS_WITHOUT_THE_AGENT):
            slots = [
                slot
                for slot in slots
                if not (match := matches[slot]).is_over and match.seat_to_act != match.grant["seat"]
            ]
            if not slots:
                return
            # One episode to a row, as for any agent. The others wait for the next call.
            by_row = {matches[slot].grant["episode"] % self._table.size: slot for slot in slots}
            self._move(self._choose(by_row))
        for slot in slots:
            matches[slot].failure = BadValue("step_error", "the agent's turn never comes")

    def _choose(self, by_row: dict[int, int]) -> dict[int, Any]:
        table = self._table
        actions: dict[int, Any] = {}
        for row in table.rows.copy():
            table.vacate(row)
        for row, slot in list(by_row.items()):
            try:
                self._write_row(row, self._matches[slot])
            except BadValue as error:
                table.vacate(row)
                why = cause_of(error, "", "env")
                self._matches[by_row.pop(row)].failure = KnownFault(why, by_opponent=True)
        if not by_row:
            return actions
        alone = any(self._matches[slot].grant["alone"] for slot in by_row.values())
        for part in self._opponent.act(table, by_row, alone):
            if "actions" in part and (good := self._all_good(part)):
                actions.update(zip(map(by_row.__getitem__, part["rows"]), good))
                continue
            for index, row in enumerate(part["rows"]):
                slot = by_row[row]
                match = self._matches[slot]
                if "cause" in part:
                    match.failure = _opponents_fault(part["cause"], part["blame"])
                    continue
                try:
                    action = check(self._action_space, part["actions"][index])
                    mask = flat_mask(self._action_space, match.latest[4].get(MASK_KEY))
                    check_legal(self._action_space, action, mask)
                    actions[slot] = action
                except BadValue as error:
                    match.failure = _opponents_fault(cause(error.code, "agent", str(error)))
        return actions

    def _all_good(self, part: Acted) -> list[Any] | None:
        space, masks = self._action_space, self._table.masks
        good, _ = check_quickly(space, part["actions"]) or (None, None)
        return (
            good
            if good and (masks is None or are_legal(space, good, masks, part["rows"]))
            else None
        )

    def _write_row(self, row: int, match: _Match) -> None:
        table, grant, seat = self._table, match.grant, match.seat_to_act
        observation, *_, info = match.latest
        table.occupy(row, {**grant, "ticket": seat_ticket(grant["ticket"], seat), "seat": seat})
        table.steps[row] = match.turns[seat]
        table.rewards[row], match.owed[seat] = match.owed[seat], 0.0
        table.write(row, observation)
        table.write_mask(row, flat_mask(self._action_space, info.get(MASK_KEY)))
        if self._info:
            table.infos[row] = pick(info, self._info)


def _opponents_fault(why: Cause, blame: Blame = "episode") -> KnownFault:
    message = f"the opponent: {why['message']}"
    own = cause(why["code"], "agent", message, origin=why["fingerprint"], detail=why["detail"])
    return KnownFault(own, blame, by_opponent=True)
