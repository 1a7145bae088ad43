"""Where a run's records go: their tasks' pages, the run folder and the listeners."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from lanewise.driver.page import Page
from lanewise.plan.identity import Entry
from lanewise.plan.task import Task
from lanewise.results.baseline import read_baseline
from lanewise.results.folder import RunFolder, new_folder, package_versions
from lanewise.results.reading import refuse_run_file
from lanewise.results.record import Fault, Record
from lanewise.results.resuming import UNIDENTIFIED
from lanewise.results.sequential import ALPHA, StopRule
from lanewise.results.summary import summarise
from lanewise.results.timings import batch_summary, time_summary
from lanewise.results.totals import ABANDONED, Tally
from lanewise.results.trace import Trace
from lanewise.results.wording import besides_the_agent
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.faults import user_traceback
from lanewise_lanes.loading.modules import LateImports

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
        self.pages = {task.name: Page(task) for task in tasks}
        self.run: dict[str, Any] = {}  # as much of run.json as says what was played
        self.late_imports: LateImports | None = None  # of the agents in this process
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

    @property
    def tallies(self) -> dict[str, Tally]:
        return {name: page.tally for name, page in self.pages.items()}

    async def open(self, entries: list[Entry]) -> None:
        """Take the run folder, and the records that are done there."""
        settings = self._settings
        if settings.trace:
            refuse_run_file(Path(settings.trace), "--trace", settings.out)
            self.trace = Trace(Path(settings.trace), self.warn)
        versions = await anyio.to_thread.run_sync(package_versions)
        self.run = {"tasks": entries, "on_error": settings.on_error, "versions": versions}
        for entry in entries:
            page = self.pages[entry["name"]]
            page.open(entry, await anyio.to_thread.run_sync(self._stop_rule, page.task, entry))
        if settings.out or self._new_name:
            await self._resume(RunFolder(Path(settings.out or new_folder(self._new_name or ""))))
        elif not self.lanes_folder and any(
            page.task.settings.record_trajectories or page.task.settings.video
            for page in self.pages.values()
        ):
            raise InputError(
                "saving trajectories or videos needs out=, a run folder to save them in"
            )
        if self.trace is not None:
            self.trace.begin()
        self.is_open = True

    async def _resume(self, folder: RunFolder) -> None:
        self._folder, kept = folder, 0
        for kept, record in enumerate(folder.resume(self.run, self._settings), 1):
            self._tell(self.pages[record.task].add(record, kept=True))
            if not kept % 1000:
                await anyio.lowlevel.checkpoint()
        self.path, self.lanes_folder = folder.path, str(folder.path.absolute())
        for note in folder.notes:
            self.warn(
                f"the {note['changed']} changed since this run began; run.json notes it"
                if note["changed"] != UNIDENTIFIED
                else "this run is resumed though not all of it can be identified; run.json notes it"
            )
        if any(page.contents.inputs and "inputs" not in page.entry for page in self.pages.values()):
            self.say(
                f"{self.path} is from a release that did not note imported modules or the files "
                "that arguments name, so a change in those would not be noticed"
            )
        if kept:
            planned = sum(page.entry["episodes"] for page in self.pages.values())
            log.info("resuming %s: %d of %d are done", self.path, kept, planned)

    def note_imports(self, page: Page, imported: Mapping[str, str]) -> None:
        """Note in the task's entry the modules that a lane, or the agent here, has imported."""
        news = [(page, imported)]
        if self.late_imports and (own := self.late_imports.news()):
            news += [(each, own) for each in self.pages.values()]
        for each, digests in news:
            for path, sha256 in digests.items() if "inputs" in each.entry else ():
                known, name = each.entry.setdefault("imported", {}), os.path.relpath(path)
                if name not in known:
                    known[name] = sha256
                    if self._folder is not None:
                        self._folder.write_run()
                elif known[name] != sha256:
                    raise RunError(f"{name} changed during the run; restore it, and run again")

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
            self._tell(page.add(record))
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
                        self._tell(page.close())
                    # A run that is already ending in an error should not end in this one.
                    with suppress(*() if finished else (RunError,)):
                        await anyio.to_thread.run_sync(self._summarise)
            finally:
                if self.trace is not None:
                    self.trace.close()
                if self._folder is not None:
                    self._folder.close()

    def _stop_rule(self, task: Task, entry: Entry) -> StopRule | None:
        width, against, baseline = task.settings.until_width, task.settings.against, None
        if against is not None:
            baseline = read_baseline(against, task, self.run, ALPHA / len(self.pages))
            if baseline.differences:
                self.warn(f"--against {against}: {besides_the_agent(baseline.differences)}")
        if width is None and baseline is None:
            return None
        return StopRule(entry["seats"], width, baseline, self._settings.on_error == "score")

    def _summarise(self) -> None:
        for name, page in self.pages.items():
            if page.tally.has_one_digest:
                self.warn(
                    f"all {page.tally.done} episodes of {name} have one digest, so they are "
                    "the same episode; the environment may ignore its seed"
                )
            for text in page.tally.warnings(name):
                self.warn(text)
            if (
                self._folder
                and page.task.settings.video == "failures"
                and not page.tally.reported
                and page.tally.done + page.tally.errors == page.tally.wanted
            ):
                self._folder.keep_videos_of_errors(page.entry)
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
        self.summary = summarise(self.tallies, how_it_ran)
        if self._folder is not None:
            self._folder.write_summary(self.summary)

    def _tell(self, counted: list[tuple[Record, bool]]) -> None:
        for record, kept in counted:
            if self._keep is not None:
                self._keep(record)
            try:
                if self._on_record is not None and not kept:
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
