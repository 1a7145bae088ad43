"""The stepper in a pool, where each row keeps its slot and deals its own episodes.

A row is playing; or has ended, which its next step reports; or has stopped, and repeats its flags.
"""

from __future__ import annotations

import copy
from collections.abc import Container, Sequence
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.digest import Digests
from lanewise_lanes.batch.steps import Info, Steps, plain_info
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.messages import Controls, Flags, News, Opening, pool_grant
from lanewise_lanes.pool.replays import Drafts
from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
from lanewise_lanes.simulators.one_by_one import StepResult
from lanewise_lanes.stepping.groups import Attempt, Group
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.faults import USER_ERRORS, KnownFault, known
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.tree import map_leaves
from lanewise_lanes.wrappers.assembly import Assembly


class _Unreported(NamedTuple):
    """An episode's end, until it is reported."""

    flags: Flags
    endings: Sequence[Any]  # the outcome or the failures, if records are made of them
    reward: float = 0.0
    info: Info | None = None
    observation: Any = None
    seat_rewards: Any = None


class _NoDigests(Digests):
    def _skip(self, *_: Any) -> None:
        pass

    begin = add_actions = add_rewards = _skip  # type: ignore[assignment]


class PoolStepper(Stepper):
    """Carries out steps and resets. What one did is in `table`, and in what `_begin` clears."""

    controls: Controls
    drafts: Drafts | None = None

    def __init__(
        self,
        job: Job,
        assembly: Assembly,
        warn: Callable[[str], None],
        new_array: columns.NewArray,
    ) -> None:
        super().__init__(job, assembly, None, warn, new_array)
        capacity, self._seats = self._slice.traits.capacity, self._slice.traits.seats
        assert job.pool is not None
        self.resize(capacity)
        self._rules, self._group = job.pool, self.groups.all[0]
        self.table = self._group.table
        self.is_playing = np.zeros(capacity, bool)
        self._every_slot, self._every_row = np.arange(capacity), slice(capacity)
        self._rows_of = self._own_rows
        self._is_game = self._seats > 1
        self._dealt_seats = 1 if job.opponent is None else self._seats
        plays_all = self._is_game and job.opponent is None
        self.seat_rewards: Any = np.zeros((capacity, self._seats)) if plays_all else None
        self._stopped: dict[int, Flags] = {}
        self._unreported: dict[int, _Unreported] = {}
        self._is_acting = False
        self._is_vector = not self._rules.keeps_records and isinstance(self._slice, GymnasiumSlice)
        if not self._rules.keeps_records:
            self._group.digests = _NoDigests(0)

    def open(self, opening: Opening) -> None:
        """Build the environments, and go on from where the rows stand."""
        for row in self.table.every_row:
            self.slots.build(row)
        self.lay_out(self._group)
        self.table.numbers[:], self._stopped = opening["numbers"], opening["stopped"]
        self.table.seats[:] = -1 if self._is_game else 0
        for row, failures in opening["lost"].items():
            self._end_in_fault(row, failures)

    def step(self, rows: list[int] | None, actions: Any) -> None:
        """Step `rows`, or all, and report their endings. If `actions` is None, only report."""
        self._begin()
        if actions is not None:
            self._step_playing(rows, actions)
        if self._stopped or self._unreported:
            own = set(rows or self.table.every_row)
            ended = [row for row in self._unreported if row in own]
            self._start(
                {r: None for r in self._stopped if r in own and self._restarts(r, True)}, {}
            )
            self._report(ended, own)

    def restart(self, rows: list[int] | None, seeds: dict[int, Any], options: Any) -> None:
        """Start an episode in each row of `seeds`. One that this cuts off has no record."""
        self._begin()
        for row in seeds:
            if row in self._unreported:
                self._tell(self._unreported.pop(row))
            elif self.drafts and self.is_playing[row]:
                self.drafts.discard(row)
            if row in self.playing:
                self.release(self.playing[row], spoiled=False)
        self._start(seeds, options)
        self._report(
            [row for row in seeds if row in self._unreported], set(rows or self.table.every_row)
        )

    def release(self, attempt: Attempt, spoiled: bool) -> None:
        numbers = self.table.numbers[:, attempt.row].copy()  # the caller still sees the row
        super().release(attempt, spoiled)
        self.table.numbers[:, attempt.row] = numbers

    def digest_so_far(self, row: int) -> bytes:
        return self._group.digests.so_far(row)

    def _own_rows(self, group: Group, slots: Any) -> Any:
        return self._every_row if slots is self._every_slot else slots

    def _begin(self) -> None:
        self.flags: dict[int, Flags] = {}
        self.infos: dict[int, Info] = {}  # that came with each row's observation
        self.last_infos: dict[int, Info] = {}  # of the episodes that ended
        self.news: News = {}
        self.table.rewards.fill(0.0)
        if self.seat_rewards is not None:
            self.seat_rewards.fill(0.0)

    def _step_playing(self, rows: list[int] | None, actions: Any) -> None:
        slots = self._every_slot if rows is None else np.array(rows)
        if self._stopped or self._unreported:
            going = self.is_playing[slots].nonzero()[0]
            slots, actions = slots[going], columns.take(actions, going)
        if self.drafts:
            self.drafts.note_actions(slots.tolist(), columns.as_list(actions))
        self._is_acting = True
        self._step(self._group, slots, actions)
        self._is_acting = False

    def _checked(self, group: Group, slots: Any, actions: Any) -> tuple[Any, Any]:
        slots, actions = super()._checked(group, slots, actions)
        # Gymnasium's vectors give NumPy's integers, which its spaces also check sooner.
        return slots, list(actions) if self._is_vector else actions

    def _restarts(self, row: int, a_step_later: bool) -> bool:
        mode = self._rules.auto_reset
        wanted = self.controls["replace"] if self._stopped[row][2] else mode != "off"
        return wanted and (a_step_later or mode != "next_step")

    def _start(self, seeds: dict[int, Any], options: dict[int, Any]) -> None:
        if not seeds:
            return
        self.slots.close_spent()
        grants = {}
        for row, seed in seeds.items():
            if (flags := self._stopped.pop(row, None)) and flags[2] and row not in self.slots.built:
                self.news["rebuilds"] = self.news.get("rebuilds", 0) + 1
            grant = self._deal(row, seed)
            if self.drafts:
                self.drafts.begin(row, grant["episode"], options.get(row))
            try:
                self.slots.claim(row)
            except USER_ERRORS as error:
                self._fail(row, known(error, "build_error"))
            else:
                self.is_playing[row], grants[row] = True, grant
        if grants:
            self._reset(self._group, grants, options)

    def _deal(self, row: int, seed: int | None) -> Grant:
        """Give the row its next episode."""
        table = self.table
        episode = table.episodes.item(row) + self._rules.size
        grant = pool_grant(self._rules, episode, self._dealt_seats, seed)
        self.occupy(self._group, row, row, grant)
        self._progress.tickets[row] = grant["ticket"]
        if grant["seed"] is None:
            table.seeds[row] = -1
        return grant

    def _reset_in_step(self, slice_: GymnasiumSlice, row: int, _ignored: Any) -> StepResult:
        """Stand in for the step after an end, which spares the reset a round of its own."""
        self.slots.used.add(row)
        grant = self._deal(row, None)
        self._progress.note(Phase.RESETTING, row)
        try:
            observation, info = slice_.reset_one(row, grant, None)
        except USER_ERRORS as error:
            raise known(error, "reset_error") from None
        finally:
            self._progress.note(Phase.STEPPING, row)
        self._group.steps[row] = -1  # since this counts as a step
        return observation, 0.0, False, False, info

    def _take_in(
        self, group: Group, steps: Steps, rows: Any, counts: Any, totals: Any, is_step: bool
    ) -> None:
        """Show the caller every row, also those that have ended, and note which those are."""
        for slot, fault in steps.faults.items():
            self._fail(slot, fault)
        if not len(slots := steps.slots):
            return
        if self._rules.keeps_records:
            self._measures.read(steps, counts, is_step)
        ended, paid = self._ended_in(steps, counts), None
        if self._is_game or not self._show_whole(group, steps, rows, counts):
            for index, error in self._show(group, steps, counts).items():
                if index not in ended:  # some environments end on None
                    self._fail(slots.item(index), known(error, "bad_observation"))
        group.steps[rows], group.totals[rows] = counts, totals
        has_infos = self._is_game or steps.info_keys()
        if has_infos and (self.controls["infos"] or self.controls["debug"]):
            self.infos.update((row, self._info(steps, i)) for i, row in enumerate(slots.tolist()))
        if self._is_game and not is_step:
            self.table.rewards[rows] = 0.0
        if self.seat_rewards is not None:
            self.table.seats[rows] = np.where(self.is_playing[rows], steps.seats, -1)
            paid = steps.seat_rewards if is_step else steps.dealt_rewards(self._seats)
            self.seat_rewards[rows] = paid if is_step else 0.0
        for index in ended:
            self._end_at(steps, index, counts.item(index), totals.item(index), paid)

    def _end_at(self, last: Steps, index: int, steps: int, total: float, paid: Any) -> None:
        row, endings, slice_, mode = last.slots.item(index), [], self._slice, self._rules.auto_reset
        truncated = last.truncated.item(index) or steps >= self._step_limit
        flags = [last.terminated.item(index), truncated, None]
        if mode == "next_step" and isinstance(slice_, GymnasiumSlice) and not slice_.fresh:
            self.flags[row], self.table.tickets[row] = flags, 0
            return slice_.replace_step(row, partial(self._reset_in_step, slice_, row))
        if self._rules.keeps_records:
            seed = self.playing[row].grant["seed"]
            self._finish(last, index, steps, total)
            if not self.outcomes:  # it has failed after all
                return
            endings.append({**self.outcomes.pop(), "seed": seed})
        else:
            self.release(self.playing[row], spoiled=False)
        self._unreported[row] = _Unreported(
            flags,
            endings,
            last.rewards.item(index),
            self.infos.get(row),
            plain_info(last.observation(index)) if mode == "same_step" else None,
            None if paid is None else paid[index].copy(),
        )
        self._leave(row)

    def _fail(self, slot: int, fault: KnownFault) -> None:
        if not self.table.tickets[slot]:  # a bad action, where a reset was to ignore it
            self._stopped[slot] = [False, False, None]
            return self.release(self.playing[slot], spoiled=False)
        seed, is_own = self.playing[slot].grant["seed"], self._is_acting and not fault.by_opponent
        acting = self.table.seats.item(slot) if is_own else -1
        super()._fail(slot, fault)
        self._end_in_fault(slot, [{**self.failures.pop(), "seed": seed, "acting": acting}])

    def _end_in_fault(self, row: int, failures: list[Any]) -> None:
        self._unreported[row] = _Unreported([False, True, failures[0]["cause"]["code"]], failures)
        self._leave(row)

    def _leave(self, row: int) -> None:
        self.is_playing[row] = False
        self.table.write_mask(row, None)
        if self._is_game:
            self.table.seats[row] = -1

    def _report(self, ended: list[int], shown: Container[int]) -> None:
        """Report the ends of these rows, and start the episodes that follow at once."""
        table, ends, following = self.table, {}, []
        for row in sorted(ended):
            end = self._unreported.pop(row)
            end = ends[row] = self._priced(row, end) if end.flags[2] else end
            self._stopped[row], table.tickets[row] = end.flags, 0
            self._tell(end)
            self.infos[row] = self.last_infos[row] = end.info or {}
            if self._restarts(row, False):
                following.append(row)
                info = self.infos.pop(row)
                final = [end.observation, plain_info(info) if self.controls["infos"] else None]
                self.news.setdefault("finals", {})[row] = final
        self.flags.update(each for each in self._stopped.items() if each[0] in shown)
        self._start(dict.fromkeys(following), {})
        for row, end in ends.items():
            table.rewards[row] = end.reward
            if end.seat_rewards is not None:
                self.seat_rewards[row] = end.seat_rewards

    def _tell(self, end: _Unreported) -> None:
        if end.endings:
            self.news.setdefault("endings", []).extend(end.endings)

    def _priced(self, row: int, fault: _Unreported) -> _Unreported:
        """Return a fault's end with its rewards, and with the last observation that was sound."""
        reward, acting, paid = self.controls["fault_reward"], fault.endings[0]["acting"], None
        if self._is_game:
            reward = (
                0.0 if acting < 0 else self._slice.traits.loss_reward if reward is None else reward
            )
        if self.seat_rewards is not None:
            paid = np.full(self._seats, 0.0 - reward / (self._seats - 1))  # type: ignore[operator]
            paid[acting] = reward
        self.table.steps[row] = fault.endings[-1]["steps"]
        seen = map_leaves(self.table.observations, lambda leaf: copy.copy(leaf[row]))
        return fault._replace(reward=reward or 0.0, observation=seen, seat_rewards=paid)
