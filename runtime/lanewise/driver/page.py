"""One task's part of the ledger."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any

from lanewise.plan.experiment import Entry
from lanewise.plan.task import Task
from lanewise.results.record import Record
from lanewise.results.sequential import StopRule
from lanewise.results.tally import Tally
from lanewise.results.timesheet import Timesheet


class Page:
    """With a rule for stopping, records count in plan order, and none after the stop."""

    def __init__(self, task: Task, count: Callable[[Record, bool], None]) -> None:
        """`count` is told each record that counts, and whether it is from an earlier run."""
        self.task = task
        self.entry: Entry = {"episodes": task.settings.episode_count}
        self.tally = Tally(self.entry, task.settings.on_error == "score")
        self.kept = array("q")  # episodes that an earlier run has done
        self.played = 0  # and how many this one has
        self.has_built = False
        self.timesheet = Timesheet()
        self.advice: str | None = None
        self.rule: StopRule | None = None
        self._count = count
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

    def add(self, record: Record, kept: bool = False) -> None:
        if kept:
            self.kept.append(record.episode)
        self.played += not (kept or record.fault)
        if self.rule is None:
            return self._tell(record, kept)
        self._early[record.episode] = record, kept
        while self._next in self._early and not self.stop:
            record, kept = self._early.pop(self._next)
            self._next += 1
            self._tell(record, kept)
            if stop := self.rule.add(record):
                self.entry["stop"] = stop

    def close(self) -> None:
        """In a run that was cut short, those that ended out of order count too."""
        for episode in () if self.stop else sorted(self._early):
            self._tell(*self._early.pop(episode))

    def _tell(self, record: Record, kept: bool) -> None:
        self.tally.add(record)
        self._count(record, kept)
