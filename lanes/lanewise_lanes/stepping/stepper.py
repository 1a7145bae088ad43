"""The one stepping path: start granted episodes, apply the agent's replies, and end attempts.

It neither calls the agent nor touches a socket. A fault ends its own attempt and no other, unless
a call for several fails as a whole.

The slice holds the lane's environments, one in each slot. A group is the attempts that go to the
agent and step together. Each is in one batch of the group's table, in row `episode % batch_size`
unless `any_row`. What changes at every step is kept in columns, by row, so Python touches a
single attempt only when it starts or ends.

The simulator has pushed all this code out of the processor's caches by the time that it runs again,
so each call of NumPy costs several microseconds, and one with an array as its index most of all.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, Callable

import numpy as np

from lanewise_lanes.adapters.chain import AdapterChain, infer_space
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.actions import check_all, chunk_length, from_chunk, illegal
from lanewise_lanes.batch.steps import MASK_KEY, Info, Steps, all_failed, not_finite, pick
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import Job
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.stepping.groups import GAME_KEY, Attempt, Group, Groups
from lanewise_lanes.stepping.measures import Measures
from lanewise_lanes.stepping.slots import Slots
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, KnownFault, cause_of, known
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.messages import Failure, Grant, Outcome, Reply, Space
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wrappers.assembly import Assembly

DEFAULT_STEP_LIMIT = 100_000
_STEPPING, _ONE = Phase.STEPPING_TOGETHER, np.array(1)  # which take time to look up or convert


class Stepper:
    """Steps a slice's episodes. `job` must have its batch size and agent's traits set.

    No slot is in use until `resize` is called.
    """

    def __init__(
        self,
        job: Job,
        assembly: Assembly,
        adapter: AdapterChain | None,
        warn: Callable[[str], None],
        new_array: columns.NewArray,
    ) -> None:
        assert job.batch_size
        self._slice, self._simulator = assembly.outermost, assembly.simulator
        traits = self._slice.traits
        capacity, rows = traits.capacity, traits.capacity if job.pool else job.batch_size
        self.slots = Slots(assembly, warn)
        self._progress = progress = self._simulator.progress
        self.groups = Groups(capacity, rows, job, job.row_state or traits.steps_all, progress)
        self.playing: dict[int, Attempt] = {}  # by slot
        self.queue: list[Grant] = []
        self.outcomes: list[Outcome] = []
        self.failures: list[Failure] = []
        self.observation_space: Space = {}  # as the agent sees it; known after the first reset
        self.action_space: Space = {}
        self.keeps_infos = adapter is not None  # in each attempt's context
        self.after_episodes: Callable[[list[Outcome]], None] | None = None  # before a slot's next
        self._ended: list[Outcome] = []
        # A function agent shares its episode's generators.
        self._generators = self._simulator.generators if job.per_observation else None
        self._job = job
        self._scores, self._team, self._remarks = assembly.scores, assembly.team, assembly.remarks
        self._steps_all = traits.steps_all
        self._adapter = adapter
        self._warn = warn
        self._new_array = new_array
        metrics = (*job.settings["metrics"], *traits.metrics)
        self._measures = Measures(capacity, metrics, job.success.at_last)
        self._step_limit = sys.maxsize
        self._max_steps, self._info_keys = job.settings["max_steps"], job.settings["info"]
        self._shows_each = self.keeps_infos or bool(self._team or self._info_keys)
        self._lends_rows = adapter is None and not job.pool and _reads_by_row(self._slice)
        self._rows_of = self.groups.rows_of
        self._checks_masks = job.pool.check_masks if job.pool else traits.masks_are_rules

    def resize(self, slots: int, takes_turns: bool = True) -> None:
        """Let this many slots be used. Each is built when it is first needed."""
        self.slots.resize(slots)
        self.groups.share_out(slots, takes_turns)

    def enqueue(self, grants: list[Grant]) -> None:
        """Take these episodes. One that is tried again goes before the later ones that wait."""
        self.queue = sorted(self.queue + grants, key=itemgetter("episode"))

    def assign(self) -> list[Attempt]:
        """Give granted episodes a row and a slot, building environments as needed."""
        free, assigned = self.slots.free, []
        for group, row, grant in self.groups.place(self.queue, len(free)):
            # A simulator that steps in blocks then has each batch's slots in one of them.
            batch, own = divmod(row, group.table.size)
            slot = self.slots.take(group.call_number(batch) * group.table.size + own)
            if slot is None:
                break
            assigned.append(self.occupy(group, row, slot, grant))
        if len(assigned) == 1:  # as is usual; this need not look at all of a long queue
            self.queue.remove(assigned[0].grant)
        elif started := {attempt.grant["ticket"] for attempt in assigned}:
            self.queue = [grant for grant in self.queue if grant["ticket"] not in started]
        return assigned

    def occupy(self, group: Group, row: int, slot: int, grant: Grant) -> Attempt:
        attempt = Attempt(grant, self._job.task, row, slot, slot in self.slots.used)
        self.playing[slot] = attempt
        self._progress.groups[slot] = group.call_number(row // group.table.size)
        self._progress.places[slot] = group.first_place + row
        group.steps[row] = group.totals[row] = 0
        self.groups.add(group, attempt)
        return attempt

    def reset(self, assigned: list[Attempt], options: Mapping[int, Any]) -> None:
        """Reset the slots of the assigned attempts. `options` holds the reset options by slot."""
        for group in self.groups.all:
            if grants := {a.slot: a.grant for a in assigned if a.group == group.number}:
                self._reset(group, grants, options)
        if self._ended:
            self._pass_on_endings()

    def advance(self, group: Group, reply: Reply) -> None:
        """Apply the agent's reply: step the rows that have actions, and fail those refused."""
        group.asked = False
        slots: list[Any] = []
        actions: list[Any] = []
        for part in reply:
            rows = part["rows"]
            own = group.slots_in(rows)
            if "cause" in part:
                for slot in own.tolist():
                    self._fail(slot, KnownFault(part["cause"], part["blame"]))
            elif rows:
                slots.append(own)
                chosen, generators = part["actions"], self._generators
                actions.append(chosen if generators is None else generators.hear(own, chosen))
        play = self._step if self._job.horizon is None else self._play_chunks
        if len(slots) > 1:
            counts = list(map(len, slots))
            play(group, np.concatenate(slots), columns.concatenate(actions, counts))
        elif slots:
            play(group, slots[0], actions[0])
        if self._ended:
            self._pass_on_endings()

    def release(self, attempt: Attempt, spoiled: bool) -> None:
        self._progress.tickets[attempt.slot] = 0
        del self.playing[attempt.slot]
        if (generators := self._simulator.generators) is not None:
            generators.states.pop(attempt.slot, None)
        self.groups.remove(attempt)
        self.slots.release(attempt.slot, spoiled)

    def standing(self, attempt: Attempt) -> tuple[int, float]:
        """Return the attempt's steps and total reward so far."""
        group = self.groups.all[attempt.group]
        return group.steps.item(attempt.row), group.totals.item(attempt.row)

    def lay_out(self, group: Group, adapted_observation: Any = None) -> None:
        if not self.observation_space:
            self._learn_task(adapted_observation)
        if not self._job.per_observation:
            group.table.lay_out(self.observation_space, self._new_array)
        group.laid_out = True

    # From the agent's actions to the slice.

    def _reset(self, group: Group, grants: dict[int, Grant], options: Mapping[int, Any]) -> None:
        slots, progress = np.array(list(grants)), self._progress
        # The driver reads this file after a crash or a hang, to blame the attempt that was running.
        progress.tickets[slots] = [grant["ticket"] for grant in grants.values()]
        progress.note_call(Phase.RESETTING_TOGETHER, slots)
        self._measures.begin(slots)
        if self._adapter is not None and (generators := self._simulator.generators) is not None:
            for slot, grant in grants.items():  # which a batched simulator does not do
                generators.begin(slot, grant["seed"])
        try:
            steps = self._slice.reset(slots, list(grants.values()), list(map(options.get, grants)))
        except USER_ERRORS as error:
            steps = _call_failed(slots, error, "reset_error")
        errors = {}
        for index, slot in enumerate(steps.slots.tolist()):
            try:
                self.action_space = self.action_space or describe(self._slice.traits.action_space)
                group.digests.begin(self.playing[slot].row, steps.observation(index))
            except USER_ERRORS as error:
                errors[index] = error
        steps = steps.failing(errors, "bad_observation")
        rows = self._rows_of(group, steps.slots)
        self._take_in(group, steps, rows, np.zeros(len(steps), np.int64), steps.rewards, False)

    def _play_chunks(self, group: Group, slots: Any, actions: Any) -> None:
        assert self._job.horizon is not None
        lengths = np.zeros(len(slots), np.int64)
        for index, chunk in enumerate(actions):
            try:
                lengths[index] = chunk_length(chunk, self._job.horizon)
            except BadValue as error:
                self._fail(slots.item(index), known(error, "", "agent"))
        for step in range(min(lengths.max(), self._job.settings["execute"] or sys.maxsize)):
            going = np.flatnonzero((step < lengths) & (self._progress.tickets[slots] != 0))
            if not len(going):
                break
            if type(actions) is np.ndarray:
                self._step(group, slots[going], actions[going, step])
            else:
                self._step(
                    group, slots[going], [from_chunk(actions[i], step) for i in going.tolist()]
                )

    def _step(self, group: Group, slots: Any, actions: Any) -> None:
        slots, actions = self._checked(group, slots, actions)
        if not len(slots):
            return
        if self._steps_all and len(slots) < len(self.playing):
            raise InputError("this simulator sets steps_all, so every episode must step each time")
        rows = self._rows_of(group, slots)
        group.digests.add_actions(rows, actions)
        if group.table.has_large_rows and self._lends_rows:
            self._simulator.lend(slots, group.table.observations, self.groups.rows[slots])
        self._progress.note_call(_STEPPING, slots)
        try:
            steps = self._slice.step(slots, actions)
        except USER_ERRORS as error:
            steps = _call_failed(slots, error, "step_error")
        if steps.slots is not slots:
            rows = self._rows_of(group, steps.slots)
        totals = group.totals[rows] + steps.rewards
        if 0 in (is_finite := np.isfinite(totals)).tobytes():  # sooner than any reduction
            bad = np.flatnonzero(~is_finite).tolist()
            errors = {index: not_finite(steps.rewards.item(index)) for index in bad}
            steps, totals = steps.failing(errors, ""), totals[is_finite]
            rows = self._rows_of(group, steps.slots)
        group.digests.add_rewards(rows, steps.rewards)
        self._take_in(group, steps, rows, group.steps[rows] + _ONE, totals, True)

    def _checked(self, group: Group, slots: Any, actions: Any) -> tuple[Any, Any]:
        """Fail the attempts whose actions are bad. Return the others' slots and actions."""
        if self._adapter is not None and self._adapter.maps_actions:
            given, actions, errors = actions, [], {}
            for index, slot in enumerate(slots.tolist()):
                self._progress.note(Phase.STEPPING, slot)
                try:
                    actions.append(self._adapt(self._adapter.action, given[index], slot))
                except KnownFault as error:
                    errors[index] = error
            slots = slots[self._refuse(slots, errors)]
        actions, bad = check_all(self.action_space, actions)
        if bad:
            slots = slots[self._refuse(slots, bad)]
        masks = group.table.masks
        if masks is None or not (self._checks_masks and len(slots)):
            return slots, actions
        if forbidden := illegal(self.action_space, actions, masks, self.groups.rows[slots]):
            kept = self._refuse(slots, forbidden)
            slots, actions = slots[kept], columns.take(actions, kept)
        return slots, actions

    def _refuse(self, slots: Any, errors: Mapping[int, BaseException]) -> Any:
        """Fail the attempts at these indices, as the agent's fault. Return the other indices."""
        for index, error in errors.items():
            self._fail(slots.item(index), known(error, "", "agent"))
        return np.delete(np.arange(len(slots)), list(errors))

    # From the slice's results to the tables, the outcomes and the failures.

    def _take_in(
        self, group: Group, steps: Steps, rows: Any, counts: Any, totals: Any, is_step: bool
    ) -> None:
        """End the attempts that are over, and show the agent the others' observations."""
        for slot, fault in steps.faults.items():
            self._fail(slot, fault)
        self._measures.read(steps, counts, is_step)
        is_shown = not self._shows_each and self._show_whole(group, steps, rows, counts)
        for index in (ended := self._ended_in(steps, counts)):
            self._finish(steps, index, counts.item(index), totals.item(index))
        if not is_shown and len(ended) < len(steps):
            going, own = steps, counts
            if ended:
                kept = np.delete(np.arange(len(steps)), ended)
                going, own = steps.take(kept), counts[kept]
            for index, error in self._show(group, going, own).items():
                self._fail(going.slots.item(index), known(error, "bad_observation"))
        group.steps[rows], group.totals[rows] = counts, totals

    def _ended_in(self, steps: Steps, counts: Any) -> list[int]:
        has_limit = self._step_limit < sys.maxsize
        if not (has_limit or 1 in steps.terminated.tobytes() + steps.truncated.tobytes()):
            return []
        is_over = steps.terminated | steps.truncated
        if has_limit:
            is_over |= counts >= self._step_limit
        return is_over.nonzero()[0].tolist()  # type: ignore[no-any-return]

    def _show_whole(self, group: Group, steps: Steps, rows: Any, counts: Any) -> bool:
        """Write all the rows into the group's table at once, if their columns fit it."""
        table, masks = group.table, steps.column(MASK_KEY)
        if is_shown := table.show_whole(rows, steps.observations, masks, self.action_space):
            table.steps[rows], table.rewards[rows] = counts, steps.rewards
        return is_shown

    def _show(self, group: Group, steps: Steps, counts: Any) -> dict[int, BaseException]:
        """Write the rows into the group's table. Return the errors of those that do not fit."""
        errors: dict[int, BaseException] = {}
        observations, masks = steps.observations, steps.column(MASK_KEY)
        if self.keeps_infos:
            for index, slot in enumerate(steps.slots.tolist()):
                if self._team:
                    self.playing[slot].turn_to(self._team.to_act.item(slot))
                self.playing[slot].context.info = self._info(steps, index)
        if self._adapter is not None:
            observations = self._adapted(self._adapter, steps, errors)
            if len(errors) == len(steps):
                return errors
        table, rows = group.table, self.groups.rows[steps.slots]
        if not group.laid_out:
            sound = next(index for index in range(len(steps)) if index not in errors)
            self.lay_out(group, columns.row_of(observations, sound))
        if unfit := table.show(rows, observations, masks, self.action_space):
            errors = {**unfit, **errors}
        table.steps[rows], table.rewards[rows] = counts, steps.rewards
        if self._team:
            for row, slot in zip(rows.tolist(), steps.slots.tolist()):
                self._team.show_seat(table, row, slot, self.playing[slot].grant["ticket"])
        if self._info_keys:
            for index, row in enumerate(rows.tolist()):
                table.infos[row] = pick(self._info(steps, index), self._info_keys)
        if self._generators is not None and self._generators.states:
            self._generators.tell(table.infos, rows.tolist(), steps.slots)
        return errors

    def _adapted(self, adapter: AdapterChain, steps: Steps, errors: dict[int, Any]) -> list[Any]:
        observations = [None] * len(steps)
        for index, slot in enumerate(steps.slots.tolist()):
            was = self._progress.narrow(slot)
            try:
                observations[index] = self._adapt(
                    adapter.observation, steps.observation(index), slot
                )
            except USER_ERRORS as error:
                errors[index] = error
            self._progress.note(*was)
        return observations

    def _adapt(self, function: Callable[..., Any], value: Any, slot: int) -> Any:
        context, generators = self.playing[slot].context, self._simulator.generators
        assert generators is not None  # a pool has no adapter
        return generators.adapt(slot, function, value, context)

    def _info(self, steps: Steps, index: int) -> Info:
        if self._scores is None:
            return steps.info(index)
        return {**steps.info(index), GAME_KEY: self._scores.score(steps.slots.item(index))}

    def _learn_task(self, observation: Any) -> None:
        traits = self._slice.traits
        adapted = self._adapter is not None
        self.observation_space = (
            infer_space(observation) if adapted else describe(traits.observation_space)
        )
        self.action_space = describe(traits.action_space)
        if self._max_steps or not (traits.has_step_limit or self._job.pool):
            self._step_limit = self._max_steps or DEFAULT_STEP_LIMIT
        if traits.own_limit and (self._max_steps or 0) > traits.own_limit:
            self._warn(
                f"--max-steps is {self._max_steps}, but episodes end at {traits.own_limit} steps, "
                "a limit set by the environment's own code, an --env-arg or a --wrapper; to play "
                "longer, raise it there"
            )

    def _finish(self, last: Steps, index: int, steps: int, total: float) -> None:
        slot, observation = last.slots.item(index), last.observation(index)
        attempt = self.playing[slot]
        terminated, truncated = last.terminated.item(index), last.truncated.item(index)
        if not (terminated or truncated or self._max_steps):
            self._warn(
                f"an episode was truncated after {DEFAULT_STEP_LIMIT:,} steps, the default for an "
                "environment with no limit of its own; set --max-steps to choose another"
            )
        try:
            digest = self.groups.all[attempt.group].digests.end(attempt.row, observation)
            for remark in self._remarks:
                if text := remark(last, index, total, steps):
                    self._warn(text)
        except USER_ERRORS as error:
            return self._fail(slot, known(error, "bad_observation"))
        success, steps_to_success = self._measures.success(slot)
        if success and self._job.success.needs_the_end:
            steps_to_success = steps
        self.outcomes.append(
            {
                **attempt.ending(steps, total),  # type: ignore[typeddict-item]
                "terminated": terminated,
                "truncated": truncated or steps >= self._step_limit,
                "success": success,
                "steps_to_success": steps_to_success,
                "metrics": self._measures.metrics(slot, steps, steps_to_success),
                "digest": digest,
                "score": None if self._scores is None else self._scores.score(slot),
            }
        )
        if self.after_episodes is not None:
            self._ended.append(self.outcomes[-1])
        self.release(attempt, spoiled=False)

    def _pass_on_endings(self) -> None:
        assert self.after_episodes is not None
        ended, self._ended = self._ended, []
        self.after_episodes(ended)

    def _fail(self, slot: int, fault: KnownFault) -> None:
        attempt = self.playing[slot]
        self.failures.append(attempt.failure(*self.standing(attempt), fault.cause, fault.blame))
        self.release(attempt, spoiled=fault.cause["source"] == "env")


def _reads_by_row(slice_: BaseSlice) -> bool:
    """Return whether none of the wrappers needs the observations as whole columns."""
    if not isinstance(slice_, SliceWrapper):
        return True
    return slice_.reads_by_row and _reads_by_row(slice_.inner)


def _call_failed(slots: Any, error: BaseException, code: str) -> Steps:
    fault = KnownFault(cause_of(error, code, "env"), "batch" if len(slots) > 1 else "episode")
    return all_failed(slots, fault)
