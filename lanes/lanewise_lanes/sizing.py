"""Choose how many slots a lane uses, when the user has not said.

A round is one call of the slice, with the agent's calls and the messages that go with it. More
slots spread a round's fixed costs over more steps. They also take time to build and memory to hold,
and they leave lanes idle at the end of a task, since an episode that has started cannot move. So a
lane starts with one, and adds more only while they pay. No record depends on the choice.
"""

from __future__ import annotations

import math
from collections import deque
from time import perf_counter

from lanewise_lanes import memory
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.stopwatch import AGENT, RESETS, SIMULATOR, TRANSPORT, WAITING, Stopwatch

_MOST_SLOTS, _MOST_BATCHES = 256, 4  # whichever is more
_FIXED_SHARE = 0.025  # of the simulator's time, which a round's fixed costs should stay under
_ROUND_SECONDS, _BATCHED_ROUND_SECONDS = 40e-6, 300e-6  # the fixed cost inside the stepper
_WINDOW_SECONDS, _WINDOWS = 0.003, 3  # one window alone may hold a warm-up or a hiccup
# Building may take this long, and beyond that as long as the fixed costs have taken so far.
_FREE_SECONDS = 1.0
# Slots beyond the usual only spread the costs of Lanewise itself, so they get tighter limits.
_EXTRA_FREE_SECONDS, _EXTRA_BYTES, _LONGEST_ROUND_SECONDS = 0.1, 1 << 28, 0.03
_RESERVE_BYTES = 1 << 27


def most_slots(usual: int) -> int:
    """Return how many slots a lane may grow to, if `usual` of them fill the agent's batches."""
    return usual * max(_MOST_SLOTS // usual, _MOST_BATCHES if usual <= _MOST_SLOTS else 1)


class Sizer:
    """Measures a lane's rounds and builds, and says when it should have more slots."""

    def __init__(self, slice_: BaseSlice, usual: int, stopwatch: Stopwatch) -> None:
        """`usual` is the number of slots that fills the agent's batches."""
        self.slots = usual if slice_.is_batched else 1
        self.most = slice_.capacity
        self.lanes = 1  # that share the machine's memory
        self._usual = usual
        self._stopwatch = stopwatch
        self._round_seconds = _BATCHED_ROUND_SECONDS if slice_.is_batched else _ROUND_SECONDS
        self._wishes: deque[float] = deque(maxlen=_WINDOWS)
        self._start_window()
        self._lost_seconds = 0.0
        self._builds, self._build_seconds = 0, 0.0
        self._first: tuple[float, float] = 0, 0  # what the first slot added to those below
        # The sizes of this process before its first slot and, once that is built, with it.
        self._bytes, self._addresses = memory.in_use(), memory.address_space()

    def note_builds(self, count: int, seconds: float) -> None:
        """Count slots that were built and reset, and start a new window."""
        if not self._builds:
            self._first = memory.in_use() - self._bytes, memory.address_space() - self._addresses
            self._bytes, self._addresses = memory.in_use(), memory.address_space()
        self._builds += count
        self._build_seconds += seconds
        self._start_window()

    def after_round(self) -> bool:
        """Count a round, and return whether `slots` has grown."""
        self._rounds += 1
        if perf_counter() < self._window_end:
            return False
        spent = [now - then for now, then in zip(self._stopwatch.totals(), self._window_start)]
        self._wishes.append(self._wish(spent, self._rounds))
        self._start_window()
        is_wanted = len(self._wishes) == _WINDOWS and min(self._wishes) > self.slots
        if not is_wanted or self._builds < self.slots:
            return False
        wanted = min(*self._wishes, self.most, self._affordable(self._builds))
        step = 1 if wanted <= self._usual else self._usual  # whole batches
        if (wanted := int(wanted // step * step)) <= self.slots:
            return False
        self.slots = wanted
        self._wishes.clear()
        return True

    def _start_window(self) -> None:
        self._rounds, self._window_start = 0, self._stopwatch.totals()
        # Longer as the task goes on, so that measuring costs little once the number has settled.
        self._window_end = perf_counter() + max(_WINDOW_SECONDS, sum(self._window_start) / 100)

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
        self._lost_seconds += fixed
        return min(math.ceil(self.slots * fixed / (stepping * _FIXED_SHARE)), most)

    def _affordable(self, built: int) -> float:
        """Return how many slots there is the time to build, and the memory to hold."""
        is_extra = self.slots >= self._usual
        seconds = self._lost_seconds + (_EXTRA_FREE_SECONDS if is_extra else _FREE_SECONDS)
        in_time = seconds * self._builds / max(self._build_seconds, 1e-9)
        size, addresses = self._first
        if built > 1:  # the first also loaded the libraries
            size = (memory.in_use() - self._bytes) / (built - 1)
            addresses = (memory.address_space() - self._addresses) / (built - 1)
        size, addresses = max(size, 1), max(addresses, 1)
        # Half of what is free, since the other lanes are growing too and an episode needs room.
        spare = (memory.available() - _RESERVE_BYTES) / self.lanes / 2
        more = min(spare / size, (memory.address_space_left() - _RESERVE_BYTES) / addresses / 2)
        return min(in_time, built + more, _EXTRA_BYTES / size if is_extra else math.inf)
