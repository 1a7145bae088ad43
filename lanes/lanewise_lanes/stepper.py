"""The one stepping path: start granted episodes, apply the agent's replies, and end attempts.

It neither calls the agent nor touches a socket. A fault ends its own attempt and no other, unless
a call for several fails as a whole.

The slice holds the lane's environments, one in each slot. A group is the attempts that go to the
agent together, each in a row of the group's table: row `episode % batch_size`, unless `any_row`.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any, Callable

from lanewise_lanes.adapters.chain import AdapterChain, infer_space
from lanewise_lanes.agents import columns
from lanewise_lanes.agents.actions import (
    are_legal,
    check,
    check_legal,
    check_quickly,
    chunk_length,
    from_chunk,
)
from lanewise_lanes.agents.masks import flat_mask
from lanewise_lanes.agents.table import Table
from lanewise_lanes.attempt import GAME_KEY, Attempt, as_reward, not_finite, pick
from lanewise_lanes.digest import reward_bytes, value_bytes
from lanewise_lanes.faults import USER_ERRORS, BadValue, KnownFault, cause_of
from lanewise_lanes.groups import Group, Groups
from lanewise_lanes.job import Job
from lanewise_lanes.progress import INDEX, Phase, Progress
from lanewise_lanes.simulators.interface import MASK_KEY, OVER_KEY, BaseSlice, StepResult
from lanewise_lanes.slots import Slots
from lanewise_lanes.wire.messages import Blame, Cause, Failure, Grant, Outcome, Reply, Space
from lanewise_lanes.wire.spaces import describe

DEFAULT_STEP_LIMIT = 100_000


class Stepper:
    """Steps a slice's episodes. `job` must have its batch size, slots and agent's traits set."""

    def __init__(
        self,
        job: Job,
        slice_: BaseSlice,
        adapter: AdapterChain | None,
        progress: Progress,
        warn: Callable[[str], None],
        new_array: columns.NewArray,
    ) -> None:
        assert job.slots
        assert job.batch_size
        rows = job.slots if job.pool else job.batch_size
        self.slots = Slots(job.slots, slice_, progress, warn)
        self.groups = Groups(job.slots, rows, job)
        self.queue: list[Grant] = []
        self.outcomes: list[Outcome] = []
        self.failures: list[Failure] = []
        self.observation_space: Space = {}  # as the agent sees it; known after the first reset
        self.action_space: Space = {}
        self._job = job
        self._slice = slice_
        self._adapter = adapter
        self._progress = progress
        self._warn = warn
        self._new_array = new_array
        self._step_limit = sys.maxsize
        self._max_steps = job.settings["max_steps"]
        self._metrics, self._info_keys = job.settings["metrics"], job.settings["info"]
        self._reads_empty_info = bool(self._info_keys or adapter)
        self._steps_together = slice_.steps_together
        self._checks_masks = job.pool.check_masks if job.pool else slice_.masks_are_rules

    def assign(self) -> list[tuple[Group, Attempt]]:
        """Give granted episodes a row and a slot, building environments as needed."""
        if self._slice.resets_in_waves:
            playing = sum(len(group.attempts) for group in self.groups.all)
            if len(self.slots.free) < playing:
                return []
        assigned, waiting = [], []
        for grant in self.queue:
            group_and_row = self.groups.assign(grant) if self.slots.free else None
            if group_and_row is None or (slot := self.slots.take()) is None:
                waiting.append(grant)
                continue
            group, row = group_and_row
            assigned.append((group, self.occupy(group, row, slot, grant)))
        self.queue = waiting
        return assigned

    def occupy(self, group: Group, row: int, slot: int, grant: Grant) -> Attempt:
        attempt = Attempt(grant, self._job.task, row, slot, slot in self.slots.used)
        group.attempts[row] = attempt
        group.table.occupy(row, grant)
        return attempt

    def reset(self, assigned: list[tuple[Group, Attempt]], options: Mapping[int, Any]) -> None:
        """Reset the slots of the assigned attempts. `options` holds the reset options by slot."""
        self._slice.prepare({attempt.slot: attempt.grant for _, attempt in assigned})
        for group, attempt in assigned:
            self._reset(group, attempt, options.get(attempt.slot))

    def _reset(self, group: Group, attempt: Attempt, options: Any) -> None:
        # The driver reads this file after a crash or a hang, to blame the attempt that was running.
        progress, slot = self._progress, attempt.slot
        progress.tickets[slot], progress.groups[slot] = attempt.grant["ticket"], group.number
        progress.steps[slot], progress.totals[slot] = 0, 0.0
        progress.note(Phase.RESETTING, slot)
        code = "reset_error"
        try:
            observation, info = self._slice.reset(slot, attempt.grant["seed"], options)
            code = "bad_observation"
            self.action_space = self.action_space or describe(self._slice.action_space)
            attempt.begin(observation)
            attempt.score = info[GAME_KEY] if self._slice.seats > 1 else None
            self._read_info(group.table, attempt, info, 0)
            self._write_adapted(group, attempt.row, observation)
            if attempt.score and (last := info.get(OVER_KEY)):
                self._finish(group, attempt, 0, last[1], last)
        except USER_ERRORS as error:
            self._fail_on(group, attempt, error, code)

    def advance(self, group: Group, reply: Reply) -> None:
        """Apply the agent's reply: step the rows that have actions, and fail those refused."""
        group.asked = False
        for part in reply:
            attempts = [group.attempts[row] for row in part["rows"]]
            if "cause" in part:
                for attempt in attempts:
                    self._fail(group, attempt, part["cause"], part["blame"])
            elif self._job.horizon is None:
                self._step(group, attempts, part["actions"])
            else:
                self._play_chunks(group, attempts, part["actions"], self._job.horizon)

    def _play_chunks(
        self, group: Group, attempts: list[Attempt], chunks: Any, horizon: int
    ) -> None:
        going = []
        for attempt, chunk in zip(attempts, chunks):
            try:
                going.append((attempt, chunk, chunk_length(chunk, horizon)))
            except BadValue as error:
                self._fail(group, attempt, cause_of(error, "", "agent"))
        index = 0
        while going and index != self._job.settings["execute"]:
            self._step(group, [a for a, _, _ in going], [from_chunk(c, index) for _, c, _ in going])
            index += 1
            going = [(a, c, n) for a, c, n in going if index < n and a.row in group.attempts]

    def _step(self, group: Group, attempts: list[Attempt], actions: Any) -> None:
        attempts, actions, action_bytes = self._check(group, attempts, actions)
        if self._checks_masks and group.table.masks is not None:
            attempts, actions, action_bytes = self._legal(group, attempts, actions, action_bytes)
        if not attempts:
            return
        table, progress = group.table, self._progress
        header, noted_steps, totals = progress.header, progress.steps, progress.totals
        step_counts, rewards, limit = table.steps, table.rewards, self._step_limit
        write = table.write if self._adapter is None else partial(self._write_adapted, group)
        if self._steps_together:
            progress.note(Phase.STEPPING_TOGETHER, group.number)
        try:
            results = self._slice.step([attempt.slot for attempt in attempts], actions)
        except USER_ERRORS as error:
            why = cause_of(error, "step_error", "env")
            for attempt in attempts:
                self._fail(group, attempt, why, "batch" if len(attempts) > 1 else "episode")
            return
        progress.note(Phase.STEPPING, attempts[0].slot)
        for attempt, action in zip(attempts, action_bytes):
            header[INDEX] = slot = attempt.slot
            row = attempt.row
            code = "step_error"
            try:
                observation, reward, terminated, truncated, info = result = next(results)
                code = "bad_observation"
                if type(reward) is not float:
                    reward = as_reward(reward)
                total = totals[slot] + reward
                if total - total:  # true of NaN and the infinities
                    raise not_finite(reward)
                attempt.add_to_digest(action + reward_bytes(reward))
                steps = step_counts[row] + 1
                if info or self._reads_empty_info:
                    self._read_info(table, attempt, info, steps, terminated or truncated)
                if terminated or truncated or steps >= limit:
                    self._finish(group, attempt, steps, total, result)
                    continue
                write(row, observation)
                step_counts[row] = noted_steps[slot] = steps
                rewards[row] = reward
                totals[slot] = total
            except USER_ERRORS as error:
                self._fail_on(group, attempt, _explained(error), code)

    def _legal(self, group: Group, *checked: list[Any]) -> tuple[list[Any], ...]:
        """Fail each attempt whose mask forbids its action, and drop it from `_check`'s lists."""
        rows = [attempt.row for attempt in checked[0]]
        if are_legal(self.action_space, checked[1], group.table.masks, rows):
            return checked
        kept = []
        for index, (attempt, action) in enumerate(zip(*checked[:2])):
            try:
                check_legal(self.action_space, action, group.table.masks[attempt.row])
                kept.append(index)
            except BadValue as error:
                self._fail(group, attempt, cause_of(error, "", "agent"))
        return tuple(columns.take(each, kept) for each in checked)

    def _check(
        self, group: Group, attempts: list[Attempt], actions: Any
    ) -> tuple[list[Attempt], list[Any], list[bytes]]:
        """Fail attempts with bad actions. Return the others, their actions and digest bytes."""
        adapter = self._adapter if self._adapter and self._adapter.maps_actions else None
        if adapter is None and (checked := check_quickly(self.action_space, actions)):
            return (attempts, *checked)
        kept, good = [], []
        for attempt, action in zip(attempts, actions):
            self._progress.note(Phase.STEPPING, attempt.slot)
            try:
                mapped = action if adapter is None else adapter.action(action, attempt.context)
                good.append(check(self.action_space, mapped))
                kept.append(attempt)
            except (BadValue, KnownFault) as error:
                self._fail(group, attempt, cause_of(error, "", "agent"))
        return kept, good, [value_bytes(action, widen=True) for action in good]

    def _read_info(
        self, table: Table, attempt: Attempt, info: Mapping[str, Any], steps: int, last: Any = False
    ) -> None:
        attempt.context.info = info
        attempt.note_success(info, steps, self._job.success.at_last)
        if self._metrics:
            attempt.metrics.update(pick(info, self._metrics))
        if last:
            return
        if self._info_keys:
            table.infos[attempt.row] = pick(info, self._info_keys)
        if MASK_KEY in info or table.masks is not None:
            table.write_mask(attempt.row, flat_mask(self.action_space, info.get(MASK_KEY)))
            self._reads_empty_info = True

    def _write_adapted(self, group: Group, row: int, observation: Any) -> None:
        if self._adapter is not None:
            observation = self._adapter.observation(observation, group.attempts[row].context)
        if not group.laid_out:
            self.lay_out(group, observation)
        group.table.write(row, observation)

    def lay_out(self, group: Group, adapted_observation: Any = None) -> None:
        if not self.observation_space:
            self._learn_task(adapted_observation)
        if not self._job.per_observation:
            group.table.lay_out(self.observation_space, self._new_array)
        group.laid_out = True

    def _learn_task(self, observation: Any) -> None:
        slice_ = self._slice
        adapted = self._adapter is not None
        self.observation_space = (
            infer_space(observation) if adapted else describe(slice_.observation_space)
        )
        self.action_space = describe(slice_.action_space)
        if self._max_steps or not (slice_.has_step_limit or self._job.pool):
            self._step_limit = self._max_steps or DEFAULT_STEP_LIMIT
        if slice_.own_limit and (self._max_steps or 0) > slice_.own_limit:
            self._warn(
                f"--max-steps is {self._max_steps}, but the environment's own limit of "
                f"{slice_.own_limit} steps still holds; for a registered id, --env-arg "
                f"max_episode_steps={self._max_steps} lifts it"
            )

    def _finish(
        self, group: Group, attempt: Attempt, steps: int, total: float, last: StepResult
    ) -> None:
        observation, _, terminated, truncated, _ = last
        attempt.last, attempt.steps = last, steps
        if not (terminated or truncated or self._max_steps):
            self._warn(
                f"an episode was truncated after {DEFAULT_STEP_LIMIT:,} steps, the default for an "
                "environment with no limit of its own; set --max-steps to choose another"
            )
        if remark := self._slice.remark(attempt.slot, total, steps, last):
            self._warn(remark)
        truncated = bool(truncated) or steps >= self._step_limit
        outcome = attempt.outcome(steps, total, observation, bool(terminated), truncated)
        if outcome["success"] and self._job.success.needs_the_end:
            outcome["steps_to_success"] = steps
        self.outcomes.append(outcome)
        self.release(group, attempt, spoiled=False)

    def _fail(self, group: Group, attempt: Attempt, cause: Cause, blame: Blame = "episode") -> None:
        steps, total = self._progress.steps[attempt.slot], self._progress.totals[attempt.slot]
        self.failures.append(attempt.failure(steps, total, cause, blame))
        self.release(group, attempt, spoiled=cause["source"] == "env")

    def _fail_on(self, group: Group, attempt: Attempt, error: BaseException, code: str) -> None:
        self._fail(
            group,
            attempt,
            cause_of(error, code, "env"),
            error.blame if isinstance(error, KnownFault) else "episode",
        )
        if isinstance(error, KnownFault) and error.by_opponent:
            self.failures[-1]["by_opponent"] = True

    def release(self, group: Group, attempt: Attempt, spoiled: bool) -> None:
        self._progress.tickets[attempt.slot] = 0
        del group.attempts[attempt.row]
        group.table.vacate(attempt.row)
        self.slots.release(attempt.slot, spoiled)


def _explained(error: BaseException) -> BaseException:
    """Return a clearer error if a step gave four values instead of five, else `error` itself."""
    if not (type(error) is ValueError and str(error).endswith("(expected 5, got 4)")):
        return error
    why = cause_of(error, "step_error", "env")
    why["message"] = (
        "step gave four values, as in the old gym; it must give five: observation, reward, "
        "terminated, truncated and info"
    )
    return KnownFault(why)
