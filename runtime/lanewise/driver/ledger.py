"""Where a run's records go: their tasks' pages, the run folder and the listeners."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from lanewise.driver.page import Page
from lanewise.plan.experiment import Entry
from lanewise.plan.task import Task
from lanewise.results.folder import RunFolder, new_folder, package_versions
from lanewise.results.reading import load
from lanewise.results.record import Fault, Record
from lanewise.results.sequential import ALPHA, StopRule
from lanewise.results.summary import summarise
from lanewise.results.tally import ABANDONED
from lanewise.results.timesheet import batch_summary, time_summary
from lanewise.results.trace import Trace
from lanewise_lanes.causes import user_traceback
from lanewise_lanes.errors import InputError, RunError

log = logging.getLogger("lanewise")

_SYNC_SECONDS = 0.5


class Ledger:
    def __init__(
        self,
        tasks: Sequence[Task],
        keep: Callable[[Record], None] | None = None,
        *,
        on_record: Callable[[Record], object] | None = None,
        new_name: str | None = None,
        quiet: bool = False,
    ) -> None:
        """`keep` gets every record that counts, and the user's `on_record` the new ones.

        With `new_name` there is a run folder even if the settings name none.
        """
        self.pages = {task.name: Page(task, self._count) for task in tasks}
        self.trace: Trace | None = None
        self.is_open = False
        self.path: Path | None = None  # once the folder holds this run
        self.lanes_folder: str | None = None  # where lanes keep trajectories and videos
        self.summary: dict[str, Any] | None = None  # once closed, if it was opened
        self.first_reset: float | None = None
        self._settings = tasks[0].settings
        self._quiet = quiet
        self._keep = keep
        self._on_record = on_record
        self._new_name = new_name
        self._folder: RunFolder | None = None
        self._warnings: list[str] = []
        self._fingerprints: set[tuple[str, str]] = set()
        self._callback_failures = 0
        self._unsynced = False
        self._created = time.monotonic()
        self._last_record = 0.0

    async def open(self, entries: list[Entry]) -> None:
        """Take the run folder, and the records that are done there."""
        settings = self._settings
        if settings.trace:
            self.trace = Trace(Path(settings.trace), self.warn)
        for entry in entries:
            page = self.pages[entry["name"]]
            page.open(entry, await anyio.to_thread.run_sync(self._stop_rule, page.task, entry))
        if settings.out or self._new_name:
            await anyio.to_thread.run_sync(package_versions)
            self._folder = RunFolder(Path(settings.out or new_folder(self._new_name or "")))
            kept = 0
            for kept, record in enumerate(self._folder.resume(entries, settings), 1):
                self.pages[record.task].add(record, kept=True)
                if not kept % 1000:
                    await anyio.lowlevel.checkpoint()
            self.path = self._folder.path
            self.lanes_folder = str(self.path.absolute())
            for note in self._folder.notes:
                self.warn(f"the {note['changed']} changed since this run began; run.json notes it")
            if kept:
                planned = sum(entry["episodes"] for entry in entries)
                log.info("resuming %s: %d of %d are done", self.path, kept, planned)
        elif not self.lanes_folder and any(
            page.task.settings.record_trajectories or page.task.settings.video
            for page in self.pages.values()
        ):
            raise InputError(
                "saving trajectories or videos needs out=, a run folder to save them in"
            )
        self.is_open = True

    def add(self, page: Page, records: list[Record]) -> None:
        if not records or page.stop:
            return
        if self._folder is not None:
            self._folder.append(records)
            self._unsynced = True
        self._last_record = time.monotonic()
        stops = self._settings.on_error == "stop"
        for record in records:
            if record.fault and not stops:
                self._announce(page, record, record.fault)
            page.add(record)
        if page.stop and self._folder is not None:
            self._folder.write_run()
        for record in records if stops else ():
            if record.fault and record.fault.code != ABANDONED:
                raise RunError(f"--on-error stop: {self._described(record, record.fault)}")

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
            self.say(text)

    def say(self, text: str) -> None:
        if not self._quiet:
            log.warning("%s", text)

    async def sync_often(self) -> None:
        while True:
            await anyio.sleep(_SYNC_SECONDS)
            if self._unsynced and self._folder is not None:
                self._unsynced = False
                await anyio.to_thread.run_sync(self._folder.sync)

    async def close(self, finished: bool) -> None:
        with anyio.CancelScope(shield=True):
            try:
                if self.is_open:
                    for page in self.pages.values():
                        page.close()
                    # A run that is already ending in an error should not end in this one.
                    with suppress(*() if finished else (RunError,)):
                        await anyio.to_thread.run_sync(self._summarise)
            finally:
                if self.trace is not None:
                    self.trace.close()
                if self._folder is not None:
                    self._folder.close()

    def _stop_rule(self, task: Task, entry: Entry) -> StopRule | None:
        width, against = task.settings.until_width, task.settings.against
        if against is None:
            return None if width is None else StopRule(entry["seats"], width, None)
        baseline = {
            (r.seed, r.seat): r.success for r in load(against).episodes if r.task == task.name
        }
        if baseline.get((task.settings.seed_of(0), 0 if entry["seats"] > 1 else None)) is None:
            raise InputError(
                f"--against: {against} has no success or failure for {task.name} with seed "
                f"{task.settings.seed_of(0)}; give a run of the same task and seeds"
            )
        return StopRule(entry["seats"], width, baseline, ALPHA / len(self.pages))

    def _summarise(self) -> None:
        for name, page in self.pages.items():
            if page.tally.has_one_digest:
                self.warn(
                    f"all {page.tally.done} episodes of {name} have one digest, so they are "
                    "the same episode; the environment may ignore its seed"
                )
            if page.rule and page.rule.obstacle:
                self.warn(f"{name} could not stop early, since {page.rule.obstacle}")
        if self._callback_failures:
            self.warn(f"on_record failed for {self._callback_failures} records")
        first_reset = self.first_reset or time.monotonic()
        sheets = [page.timesheet for page in self.pages.values()]
        longest = max(self.pages.values(), key=lambda page: page.timesheet.lane_seconds)
        task = f"{longest.task.name}: " * (len(self.pages) > 1)
        how_it_ran = {
            "seconds": {
                "startup": first_reset - self._created,
                "stepping": max(self._last_record - first_reset, 0.0),
            },
            "time": time_summary(sheets),
            "advice": longest.advice and task + longest.advice,
            "batches": batch_summary(sheets),
            "warnings": self._warnings,
        }
        self.summary = summarise(
            {name: page.tally for name, page in self.pages.items()}, how_it_ran
        )
        if self._folder is not None:
            self._folder.write_summary(self.summary)

    def _count(self, record: Record, kept: bool) -> None:
        if self._keep is not None:
            self._keep(record)
        if self._on_record is not None and not kept:
            try:
                self._on_record(record)
            except Exception as error:
                self._callback_failures += 1
                if self._callback_failures == 1:
                    self.say(f"on_record failed, and the run goes on:\n{user_traceback(error)}")

    def _announce(self, page: Page, record: Record, fault: Fault) -> None:
        if (record.task, fault.fingerprint) in self._fingerprints or fault.code == ABANDONED:
            return
        self._fingerprints.add((record.task, fault.fingerprint))
        # A misshapen first action is about to be reported as bad input, or else is in the summary.
        if page.played or page.kept or not is_misshapen(fault.code, fault.step):
            self.say(self._described(record, fault))

    def _described(self, record: Record, fault: Fault) -> str:
        return f"{record.task}: " * (len(self.pages) > 1) + describe_fault(record, fault)


def is_misshapen(code: str, step: int) -> bool:
    return code == "action_shape" and step == 0


def describe_fault(record: Record, fault: Fault) -> str:
    where = f"episode {record.episode} (seed {record.seed}) failed at step {fault.step}"
    if fault.detail.endswith(fault.message):
        return f"{where}:\n{fault.detail}"
    return f"{where}: {fault.message}\n{fault.detail}".rstrip()
