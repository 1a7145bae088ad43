"""Store a task's records and count each once: in plan order, if a rule may stop the task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from lanewise.driver.recorder import Recorder
from lanewise.plan.task import Task
from lanewise.statistics.totals import TaskTotals
from lanewise.store.record import Record, without_secrets
from lanewise.store.schema import Entry, Stop
from lanewise_lanes.errors import InputError


class Tally:
    """Takes a task's records into the run folder and its totals, until a rule stops it."""

    def __init__(
        self,
        task: Task,
        recorder: Recorder,
        on_counted: Sequence[Callable[[Record, bool], None]],
        rules: Sequence[Callable[[Record], Stop | None]],
    ) -> None:
        """`on_counted` and `rules` are the listeners' methods. More may be added to them later."""
        settings = task.settings
        entry = Entry(task.name, settings.episode_count)  # until the run is opened
        self.totals = TaskTotals(entry, settings.on_error == "score")
        self.kept = 0  # episodes that an earlier run has done
        self.played = 0  # how many this run has done
        self._task = task.name
        self._recorder = recorder
        self._on_counted = on_counted
        self._rules = rules
        self._out_of_order: dict[int, tuple[Record, bool]] = {}  # not yet given to the rules
        self._stored_early: set[int] = set()  # held back, and already in the run folder

    @property
    def has_rules(self) -> bool:
        return bool(self._rules)

    def keep(self, record: Record) -> None:
        self.kept += 1
        self._count([record], is_kept=True)

    def add(self, records: list[Record]) -> list[Record]:
        """Store and count final records, and return the errors among them."""
        if not records or self.totals.is_stopped:
            return []
        if errors := [record for record in records if record.fault]:
            secrets = self._recorder.secrets
            records = [without_secrets(each, secrets) if each.fault else each for each in records]
            errors = [record for record in records if record.fault]
        if early := self._stored_early:
            self._recorder.write([record for record in records if record.episode not in early])
            early.difference_update(record.episode for record in records)
        else:
            self._recorder.write(records)
        self.played += len(records) - len(errors)
        self._count(records, is_kept=False)
        if self.totals.is_stopped:
            self._recorder.write_run()
        return errors

    def store_early(self, records: list[Record]) -> None:
        """Write the records of outcomes that are held back, so that a kill does not lose them."""
        if not self.totals.is_stopped:
            self._recorder.write(records)
            self._stored_early.update(record.episode for record in records)

    def withdraw(self) -> None:
        """Take the records that were stored early out of the run folder."""
        if self._stored_early and self._recorder.folder is not None:
            self._recorder.folder.withdraw(self._task, self._stored_early)
        self._stored_early.clear()

    def close(self, held_back: Callable[[], list[Record]]) -> None:
        """Count every stored record that is still held back or out of order."""
        if self._stored_early:
            stored = [record for record in held_back() if record.episode in self._stored_early]
            with suppress(InputError):  # a rule's refusal waits until the run is resumed
                self._count(stored, is_kept=False)
        if not self.totals.is_stopped:
            for episode in sorted(self._out_of_order):
                self._add_to_totals(*self._out_of_order.pop(episode))

    def _count(self, records: list[Record], is_kept: bool) -> None:
        if not self._rules:
            for record in records:
                self._add_to_totals(record, is_kept)
            return
        totals, waiting = self.totals, self._out_of_order
        # All wait first, so that `close` counts the rest if a rule refuses one.
        waiting.update((record.episode, (record, is_kept)) for record in records)
        while totals.done + totals.errors in waiting and not totals.is_stopped:
            record, is_kept = waiting.pop(totals.done + totals.errors)
            self._add_to_totals(record, is_kept)
            for stops_at in self._rules:
                if stop := stops_at(record):
                    totals.entry.stop = stop
                    break

    def _add_to_totals(self, record: Record, is_kept: bool) -> None:
        self.totals.add(record)
        for tell in self._on_counted:
            tell(record, is_kept)
