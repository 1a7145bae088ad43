"""Choose how many slots a lane uses, when the user has not said.

A round is one call of the slice, with the agent's calls and the messages that go with it. More
slots spread a round's fixed costs over more steps. They also take time to build and memory to hold,
and they leave lanes idle at the end of a task, since an episode that has started cannot move. So a
lane times its first build and its second round, fills a batch if these call for it, and after one
more round goes to its full number. Slots that start together also end together, which is quicker.
It keeps measuring, and adds more if they pay. No record depends on the choice.
"""

from __future__ import annotations

import math
from collections import deque
from time import perf_counter
from typing import Callable

from lanewise_lanes.simulators.interface import Traits
from lanewise_lanes.system import memory
from lanewise_lanes.system.stopwatch import (
    AGENT,
    RESETS,
    SIMULATOR,
    TRANSPORT,
    WAITING,
    Stopwatch,
)

_MANY_SLOTS, _MANY_BATCHES, _MOST_SLOTS = 256, 16, 1024  # the more of the two, up to the third
_FIXED_SHARE = 0.025  # of the simulator's time, which a round's fixed costs should stay under
# A round's own cost: the stepper's, and the simulator's and the agent's for starting out of cache.
_ROUND_SECONDS, _BATCHED_ROUND_SECONDS = 250e-6, 300e-6
_WINDOW_SECONDS, _WINDOWS = 0.003, 3  # one window alone may hold a warm-up or a hiccup
# Building may take this long, and beyond that as long as the fixed costs have taken so far.
_FREE_SECONDS, _NEARLY = 3.0, 1.5
# Slots beyond the usual only spread the costs of Lanewise itself, so they get tighter limits. They
# are built only if that takes less time than those costs would, over the rest of the task.
_EXTRA_BYTES, _LONGEST_ROUND_SECONDS = 1 << 28, 0.03
_RESERVE_BYTES = 1 << 27
_FEWEST_STEPS = 16  # that an episode is taken to have, until one has ended
_TAIL_SHARE = 0.1  # of the time left, which is saved if the last episodes start together


def most_slots(usual: int) -> int:
    """Return how many slots a lane may grow to, if `usual` of them fill the agent's batches."""
    return usual * min(max(_MANY_SLOTS // usual, _MANY_BATCHES), max(_MOST_SLOTS // usual, 1))


class BuildCosts:
    """The time and memory that a lane's slots have taken to build, and the time lost for lack."""

    def __init__(self) -> None:
        self.builds = 0
        self.seconds = self.first_seconds = self.lost_seconds = 0.0
        self.first_bytes = self._first_addresses = 0  # with the libraries that it loaded
        # The sizes of this process before its first slot and, once that is built, with it.
        self._bytes, self._addresses = memory.in_use(), memory.address_space()

    def add(self, builds: int, seconds: float) -> None:
        if not self.builds:
            before = self._bytes, self._addresses
            self._bytes, self._addresses = memory.in_use(), memory.address_space()
            self.first_bytes = max(self._bytes - before[0], 0)
            self._first_addresses = self._addresses - before[1]
            self.first_seconds = seconds / builds
        self.builds += builds
        self.seconds += seconds

    def seconds_each(self) -> float:
        """Return the time that one more slot is likely to take. The first also loads libraries."""
        if self.builds <= 1:
            return self.first_seconds + 1e-9
        return (self.seconds - self.first_seconds) / (self.builds - 1) + 1e-9

    def sizes(self) -> tuple[float, float]:
        """Return the bytes, and the address space, that one more slot is likely to take."""
        if self.builds <= 1:
            return max(self.first_bytes, 1), max(self._first_addresses, 1)
        grown = memory.in_use() - self._bytes, memory.address_space() - self._addresses
        return max(grown[0] / (self.builds - 1), 1), max(grown[1] / (self.builds - 1), 1)


class Sizer:
    """Measures a lane's rounds, and says when it should have more slots."""

    def __init__(
        self, traits: Traits, usual: int, chooses: bool, costs: BuildCosts, stopwatch: Stopwatch
    ) -> None:
        """`usual` slots fill the agent's batches. Without `chooses`, the number is fixed."""
        self.slots = max(usual if traits.is_batched or not chooses else 1, costs.builds)
        self.costs = costs
        self.agent_is_slow: Callable[[], bool] = bool  # and outside the lane
        self.lanes = 1  # that share the machine's memory
        self.episodes_left = self.episodes_ended = 0  # its share of the task's, and its own
        self._most = traits.capacity
        self._usual = usual
        self._is_batched = traits.is_batched
        self._stopwatch = stopwatch
        self._round_seconds = _BATCHED_ROUND_SECONDS if traits.is_batched else _ROUND_SECONDS
        self._wishes: deque[float] = deque(maxlen=_WINDOWS)
        self._lost_shares: deque[float] = deque(maxlen=_WINDOWS)
        self._step_seconds = 0.0
        self._is_warm = False
        self._is_starting = self.slots < usual  # until the first wish is met, or cannot be
        self.start_window()

    def limit_to(self, most: int) -> int:
        self._most = min(self._most, most)
        self.slots = min(self.slots, most)
        return self.slots

    def note_builds(self, count: int, seconds: float) -> None:
        """Count slots that were built and reset, and start a new window."""
        self.costs.add(count, seconds)
        self.start_window()

    def after_round(self) -> bool:
        """Count a round, and return whether `slots` has grown."""
        self._rounds += 1
        if self.slots >= self._most:
            return False
        if not self._is_warm:  # the first round also sets the agent up, and tries it out
            self._is_warm = True
            self.start_window()
            return False
        if not (self._is_starting and self._wishes):
            if not self._is_starting and perf_counter() < self._window_end:
                return False
            spent = [now - then for now, then in zip(self._stopwatch.totals(), self._window_start)]
            self._wishes.append(self._wish(spent, self._rounds))
            self.start_window()
        if self.costs.builds < self.slots or not (
            self._is_starting or len(self._wishes) == _WINDOWS
        ):
            return False
        wish, for_all = min(self._wishes), self.episodes_left + self._usual - 1
        if is_last := self.agent_is_slow() and self._usual <= self.slots >= self.episodes_left / 2:
            wish = for_all  # a nearly empty batch takes it as long as a full one
        elif self.episodes_left:
            wish = min(wish, for_all)  # a table with an empty batch is slower than a full one
        wanted = self._whole(min(wish, self._most))
        count = self._whole(min(wanted, self._in_time(_TAIL_SHARE * is_last)))
        if count < self.episodes_left <= min(wanted, _NEARLY * count):
            count = self.episodes_left  # the last few would take as many rounds again
        if count > self.slots:  # last, as finding the free memory costs as much as many steps
            count = self._whole(min(count, self._in_memory(count)))
        # One build says little of the next, so a start that it cut short goes on after the others.
        is_cut_short, fills_batch = count < wanted, self.slots < self._usual == count
        self._is_starting &= self.slots < count and (is_cut_short or fills_batch)
        if count <= self.slots:
            return False
        self.slots = count
        if not (self._is_starting and is_cut_short):
            self._wishes.clear()
        return True

    def start_window(self) -> None:
        self._rounds, self._window_start = 0, self._stopwatch.totals()
        # Longer as the task goes on, so that measuring costs little once the number has settled.
        self._window_end = perf_counter() + max(_WINDOW_SECONDS, sum(self._window_start) / 10)

    def _whole(self, slots: float) -> int:
        """Round down, and to whole batches above the usual number."""
        step = 1 if slots <= self._usual else self._usual
        return int(slots // step * step)

    def _wish(self, spent: list[float], rounds: int) -> float:
        """Return how many slots would have made this window's fixed costs small enough."""
        own = rounds * self._round_seconds
        fixed = own + spent[TRANSPORT] + spent[WAITING]
        stepping = spent[SIMULATOR] + spent[RESETS]
        stepping = max(stepping - own, stepping / 4, 1e-9)
        if self.slots < self._usual:  # beyond that, each further batch is a call of its own
            fixed += spent[AGENT]
            most = float(self._usual)
        else:
            stepping += spent[AGENT]
            most = self.slots * _LONGEST_ROUND_SECONDS * rounds / sum(spent)
        self._step_seconds = stepping / rounds / self.slots
        self._lost_shares.append(fixed / sum(spent))
        self.costs.lost_seconds += min(self._lost_shares) * sum(spent)
        return min(math.ceil(self.slots * fixed / (stepping * _FIXED_SHARE)), most)

    def _seconds_left(self) -> float:
        """Return how long the lane's share is likely to take, if those in play are half done."""
        spent = self._stopwatch.totals()
        stepping = spent[SIMULATOR] + spent[AGENT] + spent[TRANSPORT]
        least = 0.0 if self.episodes_ended else _FEWEST_STEPS * self._step_seconds
        return self.episodes_left * max(stepping / (self.episodes_ended + self.slots / 2), least)

    def _in_time(self, saved_share: float) -> float:
        """Return how many slots there is the time to build, if they save at least this share."""
        if self._is_batched:  # its first reset may be slow, but says nothing of one more slot
            return math.inf
        is_extra = self.slots >= self._usual
        share = max(min(self._lost_shares), saved_share)
        ahead = share * self._seconds_left() if is_extra else _FREE_SECONDS
        return (self.costs.lost_seconds + ahead) / self.costs.seconds_each()

    def _in_memory(self, wanted: int) -> float:
        """Return how many slots there is the memory to hold."""
        size, addresses = self.costs.sizes()
        is_little = wanted * size * self.lanes < _RESERVE_BYTES / 2
        # Half of what is free, since the other lanes are growing too and an episode needs room.
        spare = math.inf if is_little else (memory.available() - _RESERVE_BYTES) / self.lanes / 2
        more = min(spare / size, (memory.address_space_left() - _RESERVE_BYTES) / addresses / 2)
        extra = _EXTRA_BYTES / size if self.slots >= self._usual else math.inf
        return min(self.costs.builds + more, extra)
