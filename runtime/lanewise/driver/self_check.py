"""The driver's side of the self-check, which finds state that leaks between episodes.

For a task's first few seconds, outcomes from used environments are stored, but not yet counted.
If a lane finds that those play differently from new ones, they are withdrawn, and the episodes are
played again on fresh ones. At the end, one lane plays its first episode again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import anyio

from lanewise.driver.task_run import Listener, TaskRun
from lanewise.lanes.interface import Death
from lanewise_lanes.wire.messages import FRESH, FromLane, Outcome, cannot_repeat, says_cannot_repeat

# Holding ends after a second. While only a few are held, it goes on as long as more keep coming.
_HOLD_SECONDS, _LONGEST_HOLD_SECONDS, _FEW_HELD, _MOST_HELD = 1.0, 5.0, 64, 1000
_CHECK_SECONDS, _CHECK_SHARE = 1.0, 0.02  # of a run, whichever is longer


class SelfChecking(Listener):
    """Holds back the outcomes that a check may overturn, and acts on what the lanes find."""

    def __init__(self) -> None:
        self._checking: int | None = None  # the lane that is playing an episode again
        self._has_checked = False
        self._first_held = 0.0
        self._hold_until: float | None = None  # 0 once holding has ended
        self._has_counted_used = False  # outcomes of used environments, before a check's last word

    async def hold_until_over(self, run: TaskRun) -> None:
        """Wait until the task is over, and release what is held back when its time has come."""
        while not run.is_over:
            with anyio.move_on_after(self._seconds_left(run)):
                await run.request.changed.wait()
            self._release(run)

    async def check_at_end(self, run: TaskRun, tasks: int, may_start: bool) -> None:
        """Let a lane play an episode again, within this task's share of the run's time."""
        seconds = max(_CHECK_SECONDS / tasks, _CHECK_SHARE * run.timings.seconds)
        seconds = math.inf if run.task.settings.self_check else seconds
        if may_start:
            self._start(run, seconds)
        with anyio.move_on_after(3 * seconds + 1):
            while self._checking is not None:
                await run.request.changed.wait()
        self._checking = None

    def holds_back(self, run: TaskRun, outcomes: Sequence[Outcome]) -> set[int]:
        used = {outcome["ticket"] for outcome in outcomes if outcome.get("on_used_env")}
        if used and self._hold_until != 0 and len(run.scheduler.aside) < _FEW_HELD:
            now = time.monotonic()
            self._first_held = self._first_held or now
            self._hold_until = min(now + _HOLD_SECONDS, self._first_held + _LONGEST_HOLD_SECONDS)
        if not used or self._hold_until or run.terms.fresh:
            return used
        self._has_counted_used = True
        return set()

    def on_message(self, run: TaskRun, lane: int, message: FromLane) -> None:
        if message["type"] == "checked":
            self._checking = None
            run.request.changed.wake()

    def on_leave(self, run: TaskRun, lane: int, death: Death | None) -> None:
        why = f": {death.cause['message']}" if death else ""
        if lane == self._checking:
            self._checking = None
            run.request.changed.wake()
        elif death and death.in_step and not (death.suspects or death.from_outside):
            run.terms.check = False
        else:
            return
        run.recorder.warn(f"{run.task.name} could not play an episode again, as a check{why}")

    def rewords(self, run: TaskRun, warning: str) -> str:
        """Act on a warning that is a check's finding, and name the task in it."""
        if warning == FRESH and run.is_playing and not run.terms.fresh:
            run.doubt()
        if warning == FRESH and self._has_counted_used:
            warning = cannot_repeat(
                "a used environment plays differently from a new one, which showed only after "
                "some such episodes were recorded. Run again with --fresh-env."
            )
        if says_cannot_repeat(warning) and run.totals.entry.repeats != "no":
            run.totals.entry.repeats = "no"
            run.recorder.write_run()
        is_finding = warning == FRESH or says_cannot_repeat(warning)
        return f"{run.task.name}: {warning}" if is_finding and run.task.place else warning

    def _seconds_left(self, run: TaskRun) -> float:
        if self._hold_until is None or not run.scheduler.aside:
            return math.inf
        return max(self._hold_until - time.monotonic(), 0)

    def _release(self, run: TaskRun) -> None:
        """Record the outcomes that were held back, once their time or the last check is over."""
        if not (held := len(run.scheduler.aside)):
            return
        if is_last := held == run.scheduler.unfinished:
            self._start(run, _HOLD_SECONDS)
        is_due = not self._seconds_left(run) or held >= _MOST_HELD
        if is_due or (is_last and self._checking is None):
            self._hold_until, self._has_counted_used = 0.0, True
            run.confirm()

    def _start(self, run: TaskRun, seconds: float) -> None:
        """Have a lane play its first episode again, once, if the plan was played to its end."""
        settings = run.task.settings
        is_played = run.tally.played and run.scheduler.unfinished == len(run.scheduler.aside)
        if settings.self_check is False or self._has_checked or not is_played:
            return
        self._has_checked = True
        own = range(0 if settings.ray else run.request.own_lanes)
        if lanes := [n for n in own if n in run.lanes and run.timings.has_heard(n)]:
            self._checking = lanes[0]
            run.lanes[lanes[0]].send({"type": "check", "seconds": seconds})
        elif settings.self_check:
            run.recorder.warn(f"{run.task.name} was not checked: that needs a lane on this machine")
