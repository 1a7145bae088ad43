"""Find out whether a used environment plays as a new one does, and act on the answer.

A lane's first episode is on a new environment, and its actions are kept. When episodes end, those
actions are played again in a slot that has just been used: at first in every such slot, before it
plays anything else, and later less and less often. After the first, replays wait until some slot is
to be used again, as perhaps none is. A sound environment costs no further build.
One that is known to be sound gets two short replays, if they fit a five-hundredth of its time.

If anything differs, new environments tell why:

    a new one differs too                            the episodes cannot be repeated
    only the count of resets matters, not the seed   refuse, since fresh ones would all be alike
    otherwise                                        change to fresh environments
"""

from __future__ import annotations

import copy
import math
import struct
import time
import zlib
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.digest import value_bytes
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.errors import InputError
from lanewise_lanes.simulators.interface import Simulator, SliceWrapper
from lanewise_lanes.system import garbage
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.system.generators import State
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.value_classes import state_class
from lanewise_lanes.wire.messages import FRESH, Grant, Outcome, cannot_repeat

_MOST_STEPS, _FEW_STEPS = 1000, 32
# Anything slower is not checked unasked. It may well be a real robot.
_SLOWEST_STEP_SECONDS, _SLOWEST_RESET_SECONDS = 0.01, 1.0
_WHOLE_SECONDS, _SHORT_SECONDS = 0.5, 0.1  # for each kind of replay, in all lanes together
_SHARE = 0.01  # of the lane's time, which each kind may take if that is more
_TRUSTED_SHARE = 0.002
_OWN_SECONDS = 30e-6  # that a replay adds to each step
_EVERY_ENDING_UNTIL, _GROWTH = 64, 1.25
_OTHER_SEEDS, _MOST_RESETS = 8, 200

_FOLLOWS_COUNT = (
    "the environment's episodes follow the count of its resets, and not the seed. So each lane "
    "and slot would play the same few, and fresh environments only the first. Give --reset "
    "FILE.py:NAME, a function of (env, episode, seed) that picks the start by the episode's "
    "number and returns what reset does; or make reset follow its seed."
)
_UNLESS_ALIKE = " If all episodes are meant to start alike, give --fresh-env."


@state_class
class _Episode:
    """What a new environment was given, and checksums of what it gave."""

    grant: Grant
    options: Any
    checksums: list[int]  # of the reset and of each step
    reset_seconds: float
    step_seconds: float = math.inf  # of the quickest, which a busy machine changes least
    actions: list[Any] = field(default_factory=list)
    states: list[State | None] = field(default_factory=list)  # of the generators, before each step


class _Replays:
    """One kind of replay, and the time that it may take."""

    def __init__(self, steps: int, seconds: float) -> None:
        self._steps, self._seconds = steps, seconds
        self._started, self._spent = time.thread_time(), 0.0
        self._latest = 0.0  # of the seconds spent, the last replay's

    def has_time(self, lanes: int) -> bool:
        return self._spent + self._latest / 2 < max(self._seconds / lanes, _SHARE * self._elapsed)

    def fits_share(self, episode: _Episode) -> bool:
        """Return whether this replay would stay within the share, without the time that is free."""
        steps = min(self._steps, len(episode.actions))
        seconds = episode.reset_seconds + (steps and steps * (episode.step_seconds + _OWN_SECONDS))
        return self._spent + seconds < _TRUSTED_SHARE * self._elapsed

    @property
    def _elapsed(self) -> float:
        return time.thread_time() - self._started

    def run(self, check: Callable[[int, int, float], bool], slot: int) -> bool:
        started = _Clock()
        has_run = check(slot, self._steps, self._seconds)
        self._latest = started.seconds
        self._spent += self._latest
        return has_run


class _Clock:
    """Processor time, which a busy machine leaves alone, or some wall time if that is more."""

    def __init__(self) -> None:
        self._processor, self._wall = time.thread_time(), time.monotonic()

    @property
    def seconds(self) -> float:
        return max(time.thread_time() - self._processor, (time.monotonic() - self._wall) / 4)


class WithSelfCheck(SliceWrapper):
    """Keeps the first episode that the simulator plays, so that it can be played again."""

    inner: Simulator
    reads_by_row = True

    def __init__(self, inner: Simulator, is_asked: bool, may_be_fresh: bool) -> None:
        """With `is_asked`, time is no object."""
        super().__init__(inner)
        assert inner.generators is not None
        self._states = inner.generators.states
        self._is_asked = is_asked
        self._may_be_fresh = may_be_fresh and inner.traits.can_rebuild
        self._is_batched = inner.traits.is_batched
        self.lanes = 1  # that check the same simulator
        self.finding: str | None = None
        self.unchecked: list[int] = []  # free slots
        self._is_settled = self._has_replayed = self._reuses = False
        self._first: _Episode | None = None
        self._slot: int | None = None  # that plays it, while it is being kept
        self._resets: dict[int, int] = {}  # by slot, since it was built
        self._endings = self._next_whole = self._next_short = 0
        self._is_whole_due = True
        self._whole = _Replays(_MOST_STEPS, _WHOLE_SECONDS)
        self._short = _Replays(_FEW_STEPS, _SHORT_SECONDS)

    def build(self, slot: int) -> None:
        self._resets[slot] = 0
        self.inner.build(slot)

    def was_new(self, slot: int) -> bool:
        """Return whether the slot's latest episode began on a new environment."""
        return self._resets[slot] <= 1 or self.inner.rebuilds

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        if self._slot is not None and self._slot in slots:
            self._slot = None
        slot, is_wanted = slots.item(0), self._first is None and not self._is_settled
        if is_wanted and self._may_be_fresh and self._resets[slot] and not self.inner.rebuilds:
            self._renew(slot)  # since the episode that was to be kept has failed
        for each in slots.tolist():
            self._resets[each] += 1
        if not (is_wanted and self.was_new(slot)):
            return self.inner.reset(slots, grants, options)
        own_options, started = copy.deepcopy(options[0]), time.monotonic()
        steps = self.inner.reset(slots, grants, options)
        seconds = (time.monotonic() - started) / len(slots)
        if (found := _checksum(steps, slot)) is not None:
            self._first, self._slot = _Episode(grants[0], own_options, [found], seconds), slot
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        if self._slot is None or not len(own := (slots == self._slot).nonzero()[0]):
            return self.inner.step(slots, actions)
        slot, self._slot, first = self._slot, None, self._first  # unless the step goes well
        assert first is not None
        action, state = columns.take(actions, own), self._states.get(slot)
        action = action if type(action) is np.ndarray else copy.deepcopy(action)
        started = time.perf_counter()
        steps = self.inner.step(slots, actions)
        first.step_seconds = min(first.step_seconds, (time.perf_counter() - started) / len(slots))
        if (found := _checksum(steps, slot)) is not None:
            first.actions.append(action)
            first.states.append(state)
            first.checksums.append(found)
            most = _FEW_STEPS if self._is_trusted else _MOST_STEPS
            self._slot = slot if len(first.actions) < most else None
        elif not first.actions:
            self._first = None  # another new environment may do better
        return steps

    def after_episode(self, outcome: Outcome) -> None:
        """Check in the slot of an episode that has just ended, if a check is due."""
        if self._is_batched:  # its slots cannot always be stepped apart
            return
        slot = outcome["env_index"]
        if self._may_be_fresh and not self.was_new(slot):
            outcome["on_used_env"] = True
        if slot == self._slot:
            self._slot, self._is_whole_due = None, True
        if self._is_whole_due:
            self._endings += 1
            if self._may_run(self._whole):
                self._is_whole_due = not self._whole.run(self._check, slot)
        elif not self._is_trusted:
            self.unchecked.append(slot)
        if self._reuses or not self._has_replayed:  # the first may refuse the task
            self._catch_up()

    def before_reuse(self) -> None:
        """Make the checks that have waited, and let none wait from now on."""
        self._reuses = True
        self._catch_up()

    def _catch_up(self) -> None:
        slots, self.unchecked = self.unchecked, []
        for slot in slots:
            self._endings += 1
            if not (self.inner.fresh or self.inner.rebuilds):
                self._check_if_due(slot)

    def _check_if_due(self, slot: int) -> None:
        # Some leaks show late in an episode, and only after a different one.
        if self._endings >= self._next_whole and self._has_time_for(self._whole):
            self._next_whole = 2 * self._endings
            self._whole.run(self._check, slot)
        elif self._endings >= self._next_short and self._has_time_for(self._short):
            if self._endings >= _EVERY_ENDING_UNTIL:
                self._next_short = int(self._endings * _GROWTH)
            self._short.run(self._check, slot)

    def at_the_end(self, slot: int, seconds: float) -> None:
        """Check once more in this used slot, while nothing else plays."""
        self._slot = None
        if not (self.inner.fresh or self.inner.rebuilds) and self._may_run(self._whole):
            for _ in range(1 + self._is_batched):
                self._check(slot, _MOST_STEPS, seconds)

    def give_up(self) -> None:
        self._is_settled = True

    def change_to_fresh(self) -> None:
        if self._may_be_fresh and not self.inner.fresh:
            self.inner.fresh = self._is_settled = True
            garbage.before_many_closings()

    @property
    def _is_trusted(self) -> bool:
        return self.traits.is_known_sound and not self._is_asked

    def _has_time_for(self, replays: _Replays) -> bool:
        return self._is_asked or replays.has_time(self.lanes)

    def _may_run(self, replays: _Replays) -> bool:
        return not self._is_trusted or (self._first is not None and replays.fits_share(self._first))

    def _check(self, slot: int, most: int, seconds: float) -> bool:
        """Play the first episode again in this slot. Return False if that was not possible."""
        first = self._first
        if first is None or self._is_settled or not (self._is_asked or _is_quick(first)):
            return False
        seconds, self._has_replayed = math.inf if self._is_asked else seconds, True
        if (step := self._difference(slot, first.grant, most, seconds)) is not None:
            self._is_settled = True
            self.finding = self._explain(slot, first.grant, step)
        return True

    def _explain(self, slot: int, grant: Grant, step: int) -> str | None:
        """Find out why the slot differed at this step, do what helps, and return what to say."""
        given = "given the same seed and actions"
        if not self.traits.can_rebuild:
            return cannot_repeat(
                f"{given}, the simulator plays differently once it has been used. Make "
                "reset clear all of an episode's state, and follow its seed."
            )
        resets = min(self._resets[slot] - 1, _MOST_RESETS)
        if self._differs_when_new(slot, grant, step):
            return cannot_repeat(
                f"{given}, two new environments play differently. Draw all randomness "
                "from the seed that reset is given, and share no state between environments."
            )
        # Fresh environments are the user's own choice, and wrong only if they all start alike.
        if not (self.inner.fresh and step) and self._follows_count(slot, grant, step, resets):
            raise InputError(_FOLLOWS_COUNT + (_UNLESS_ALIKE if step else ""))
        if self.inner.fresh:
            return None
        if not self._may_be_fresh:
            return cannot_repeat(
                f"{given}, a used environment differs from a new one. Leave --no-fresh-env out."
            )
        self.change_to_fresh()
        return FRESH

    def _follows_count(self, slot: int, grant: Grant, step: int, resets: int) -> bool:
        """Return whether resets alone change the episode, and no seed or episode number does."""
        assert self._first is not None
        if self._first.options is not None:  # which may pick the start
            return False
        for number in range(1, _OTHER_SEEDS + 1):
            other = grant.copy()
            other["seed"] = derived_seed(grant["seed"], number)
            other["episode"] += number
            if self._differs_when_new(slot, other, max(step, _FEW_STEPS)):
                return False
        return self._differs_when_new(slot, grant, step, resets)

    def _renew(self, slot: int) -> None:
        with self.inner.progress.aside(Phase.BUILDING, slot):
            self.inner.close(slot)
            self.build(slot)

    def _differs_when_new(self, slot: int, grant: Grant, most: int, resets: int = 0) -> bool:
        self._renew(slot)
        for _ in range(resets):
            self._difference(slot, grant, 0, math.inf)
        return self._difference(slot, grant, most, math.inf) is not None

    def _difference(self, slot: int, grant: Grant, most: int, seconds: float) -> int | None:
        """Play up to `most` of the first episode's steps. Return the first that differs."""
        first, slots, states = self._first, np.array([slot]), self._states
        assert first is not None
        self._resets[slot] += 1
        clock = _Clock()
        for step, expected in enumerate(first.checksums[: most + 1]):
            self.inner.progress.note_call(Phase.STEPPING_TOGETHER, slots)
            try:
                if not step:
                    steps = self.inner.reset(slots, [grant], [copy.deepcopy(first.options)])
                else:
                    # The agent may have drawn from the episode's generators between two steps.
                    if grant is first.grant and (state := first.states[step - 1]):
                        states[slot] = state
                    steps = self.inner.step(slots, copy.deepcopy(first.actions[step - 1]))
            except USER_ERRORS:
                return step
            if _checksum(steps, slot) != expected:
                return step
            if clock.seconds > seconds:
                break
        return None


def _is_quick(episode: _Episode) -> bool:
    steps, quickest = len(episode.actions), episode.step_seconds
    # The quickest of a very few steps may be slow only because the machine is busy.
    has_quick_steps = not steps or quickest < max(_SLOWEST_STEP_SECONDS, _WHOLE_SECONDS / steps**2)
    return has_quick_steps and episode.reset_seconds < _SLOWEST_RESET_SECONDS


def _checksum(steps: Steps, slot: int) -> int | None:
    """Return a checksum of the slot's row, or None if it has failed."""
    for index in (steps.slots == slot).nonzero()[0].tolist():
        flags = steps.flags()
        ends = steps.terminated.item(index), steps.truncated.item(index)
        has_succeeded = flags is not None and flags.item(index) > 0
        rest = zlib.crc32(struct.pack("d???", steps.rewards.item(index), *ends, has_succeeded))
        try:
            return zlib.crc32(value_bytes(steps.observation(index)), rest)
        except USER_ERRORS:  # the stepper says what is wrong with it
            return None
    return None
