"""When a lane reports the attempts that have ended, and what it says."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from operator import itemgetter

from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.system.stopwatch import Stopwatch
from lanewise_lanes.wire.messages import Failure, Outcome, Report
from lanewise_lanes.wire.rules import worth_moving
from lanewise_lanes.wrappers.recording import EpisodeFileWriter

_SHORT_EPISODE_SECONDS, _HOLD_SECONDS = 1.0, 0.2
_TRUST = 4
_MOST_HEADWAY = 0.9  # of an episode, since it may be longer than the others
_seconds_of, _steps_of = itemgetter("seconds"), itemgetter("steps")


class Reporter:
    """Builds a lane's reports. One costs as much as many cheap steps, so short episodes share it.

    A crash loses the outcomes that are held back, and they are played again. They are at most
    a few times those already reported, so even a lane that always crashes early makes progress. A
    lane with one slot, which may be a robot, holds none.
    """

    def __init__(
        self,
        stepper: Stepper,
        file_writers: Sequence[EpisodeFileWriter],
        progress: Progress,
        stopwatch: Stopwatch,
    ) -> None:
        self.is_unanswered = False
        self.is_awaited = False  # the agent is not called again until it hears of each ending
        self.returned: list[int] | None = None  # the tickets that the next report gives back
        self._stepper = stepper
        self._file_writers = file_writers
        self._progress = progress
        self._stopwatch = stopwatch
        self._reported = self._reported_steps = self._seen = 0
        self._deadline = math.inf

    def may_hold(self) -> bool:
        """Return whether the outcomes can wait for others, and no slot will be idle for that."""
        stepper, now = self._stepper, time.monotonic()
        count = len(outcomes := stepper.outcomes)
        if count > self._seen:
            is_long = max(map(_seconds_of, outcomes[self._seen :])) >= _SHORT_EPISODE_SECONDS
            self._deadline = min(self._deadline, now + (0 if is_long else _HOLD_SECONDS))
            self._seen = count
        return (
            now < self._deadline
            and count < _TRUST * min(self._reported, stepper.slots.count - 1)
            and (count < len(stepper.queue) or self.is_in_vain)
            and not (self._file_writers or stepper.slots.spent or self.is_awaited)
        )

    @property
    def is_in_vain(self) -> bool:
        """Whether a report is unlikely to bring episodes, as the last has brought none."""
        return self.is_unanswered and bool(self._stepper.playing)

    def give_back(self, most: int, least_work: float | None) -> None:
        """Take episodes out of the queue for another lane, whose share of the work is smaller."""
        queue, count = self._stepper.queue, most
        if least_work is not None:  # the driver went by this lane's last report
            work = len(queue) + len(self._stepper.playing) - self._headway()
            count = min(most, worth_moving(work, least_work))
        kept = max(len(queue) - count, 0)
        self.returned = [*(self.returned or ()), *(grant["ticket"] for grant in queue[kept:])]
        del queue[kept:]

    def _headway(self) -> float:
        """Return about how many whole episodes the steps of those under way come to."""
        stepper = self._stepper
        if not (steps := self._reported_steps + sum(map(_steps_of, stepper.outcomes))):
            return 0.0
        taken = sum(sum(group.table.steps.tolist()) for group in stepper.groups.all)
        ended = self._reported + len(stepper.outcomes)
        return float(min(taken * ended / steps, _MOST_HEADWAY * len(stepper.playing)))

    def take(self) -> Report:
        """Finish the files of the attempts that ended, and return a report of those attempts."""
        stepper = self._stepper
        report: Report = {
            "type": "report",
            "outcomes": stepper.outcomes,
            "failures": stepper.failures,
            # If `close` crashed with the report still queued, the attempts would repeat forever.
            "sync": bool(stepper.slots.spent),
            "calls": 0,
            "live_rows": 0,
            "slots": stepper.slots.count,
            "building": stepper.slots.building_seconds,
            "headway": self._headway(),
        }
        if self.returned is not None:
            report["returned"], self.returned = self.returned, None
        endings: list[Outcome | Failure] = [*stepper.outcomes, *stepper.failures]
        for writer in self._file_writers:
            for each in endings:
                self._progress.note(Phase.CLOSING, each["env_index"])
                writer.finish(each["env_index"], each)
        self._stopwatch.add_to(report)
        self._reported += len(stepper.outcomes)
        self._reported_steps += sum(map(_steps_of, stepper.outcomes))
        stepper.outcomes, stepper.failures, stepper.slots.building_seconds = [], [], 0.0
        self._deadline, self._seen = math.inf, 0
        return report
