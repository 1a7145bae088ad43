"""One task's part of the ledger."""

from __future__ import annotations

from array import array
from typing import Any

from lanewise.plan.identity import Entry
from lanewise.plan.snapshot import Contents
from lanewise.plan.task import Task
from lanewise.results.record import Record
from lanewise.results.sequential import StopRule
from lanewise.results.timings import Timesheet
from lanewise.results.totals import Tally


class Page:
    """With a rule for stopping, records count in plan order, and none after the stop."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.entry: Entry = {"episodes": task.settings.episode_count}
        self.tally = Tally(self.entry, task.settings.on_error == "score")
        self.contents = Contents()  # what the task rests on, once its run has started
        self.kept = array("q")  # episodes that an earlier run has done
        self.played = 0  # and how many this one has
        self.has_built = False
        self.timesheet = Timesheet()
        self.advice: str | None = None
        self.rule: StopRule | None = None
        self._early: dict[int, tuple[Record, bool]] = {}
        self._next = 0

    @property
    def stop(self) -> dict[str, Any] | None:
        return self.entry.get("stop")

    @property
    def is_finished(self) -> bool:
        return bool(self.stop) or len(self.kept) == self.entry["episodes"]

    def open(self, entry: Entry, rule: StopRule | None) -> None:
        self.entry = self.tally.entry = entry
        self.rule = rule

    def add(self, record: Record, kept: bool = False) -> list[tuple[Record, bool]]:
        """Returns each record that counts from now on, and whether it is from an earlier run."""
        if kept:
            self.kept.append(record.episode)
        self.played += not (kept or record.fault)
        if self.rule is None:
            self.tally.add(record)
            return [(record, kept)]
        self._early[record.episode] = record, kept
        counted = []
        while self._next in self._early and not self.stop:
            counted.append(self._early.pop(self._next))
            self._next += 1
            self.tally.add(record := counted[-1][0])
            if stop := self.rule.add(record):
                self.entry["stop"] = stop
        return counted

    def close(self) -> list[tuple[Record, bool]]:
        """In a run that was cut short, those that ended out of order count too."""
        counted = [] if self.stop else [self._early.pop(each) for each in sorted(self._early)]
        for record, _ in counted:
            self.tally.add(record)
        return counted
