"""Where an evaluation's records go: its tally, its run folder and its listener."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from lanewise.plan.experiment import Entry
from lanewise.plan.task import Task
from lanewise.results.folder import RunFolder, new_folder, package_versions
from lanewise.results.reading import TRAJECTORIES
from lanewise.results.record import Fault, Record
from lanewise.results.tally import ABANDONED, BatchCount, Tally, summarise
from lanewise_lanes.errors import InputError, RunError

log = logging.getLogger("lanewise")

_SYNC_SECONDS = 0.5


class Ledger:
    def __init__(
        self,
        task: Task,
        on_record: Callable[[Record], None] | None = None,
        *,
        write: bool = False,
        quiet: bool = False,
    ) -> None:
        """With `write` there is a run folder even if the settings name none."""
        settings = task.settings
        self.tally = Tally(settings.episode_count, settings.on_error == "score")
        self.batches = BatchCount()
        self.kept = 0  # records from an earlier run
        self.path: Path | None = None  # once the folder holds this run
        self.trajectories: str | None = None  # their folder
        self.summary: dict[str, Any] | None = None  # once closed, if it was opened
        self.first_reset: float | None = None
        self._task = task
        self._quiet = quiet
        self._on_record = on_record
        self._write = write or settings.out is not None
        if settings.record_trajectories and not self._write:
            raise InputError("record_trajectories needs out=, the run folder to save them in")
        self._folder: RunFolder | None = None
        self._batch_size = 0
        self._warnings: list[str] = []
        self._unsynced = False
        self._created = time.monotonic()
        self._last_record = 0.0

    async def open(self, entry: Entry, keep: Callable[[int], None]) -> None:
        """Take the run folder, and call `keep` with each episode that is done there."""
        settings = self._task.settings
        self.tally.planned, self.tally.seats = entry["episodes"], entry["seats"]
        if self._write:
            await anyio.to_thread.run_sync(package_versions)
            self._folder = RunFolder(Path(settings.out or new_folder(self._task.name)))
            for record in self._folder.resume(entry, settings):
                keep(record.episode)
                self._count(record)
                self.kept += 1
                if not self.kept % 1000:
                    await anyio.lowlevel.checkpoint()
            self.path = self._folder.path
            self.trajectories = str((self.path / TRAJECTORIES).absolute())
            for note in self._folder.notes:
                self.warn(f"the {note['changed']} changed since this run began; run.json notes it")
            if self.kept:
                log.info("resuming %s: %d of %d are done", self.path, self.kept, entry["episodes"])
        self._batch_size = entry["batch_size"]

    def add(self, records: list[Record]) -> None:
        if not records:
            return
        if self._folder is not None:
            self._folder.append(records)
            self._unsynced = True
        self._last_record = time.monotonic()
        stop = self._task.settings.on_error == "stop"
        for record in records:
            if record.fault and not stop and not self.tally.has_seen(record.fault):
                self._announce(record, record.fault)
            self._count(record)
        for record in records if stop else ():
            if record.fault and record.fault.code != ABANDONED:
                raise RunError(f"--on-error stop: {describe_fault(record, record.fault)}")

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
            self.say(text)

    def say(self, text: str) -> None:
        if not self._quiet:
            log.warning("%s", text)

    async def sync_often(self) -> None:
        while self._folder is not None:
            await anyio.sleep(_SYNC_SECONDS)
            if self._unsynced:
                self._unsynced = False
                await anyio.to_thread.run_sync(self._folder.sync)

    async def close(self, finished: bool) -> None:
        with anyio.CancelScope(shield=True):
            try:
                if self._batch_size:
                    # A run that is already ending in an error should not end in this one.
                    with suppress(*() if finished else (RunError,)):
                        await anyio.to_thread.run_sync(self._summarise)
            finally:
                if self._folder is not None:
                    self._folder.close()

    def _summarise(self) -> None:
        if self.tally.has_one_digest:
            self.warn(
                f"all {self.tally.done} episodes of {self._task.name} have one digest, so they are "
                "the same episode; the environment may ignore its seed"
            )
        first_reset = self.first_reset or time.monotonic()
        how_it_ran = {
            "seconds": {
                "startup": first_reset - self._created,
                "stepping": max(self._last_record - first_reset, 0.0),
            },
            "batches": self.batches.summary(self._batch_size),
            "warnings": self._warnings,
        }
        self.summary = summarise({self._task.name: self.tally}, how_it_ran)
        if self._folder is not None:
            self._folder.write_summary(self.summary)

    def _count(self, record: Record) -> None:
        self.tally.add(record)
        if self._on_record is not None:
            self._on_record(record)

    def _announce(self, record: Record, fault: Fault) -> None:
        # A misshapen first action is about to be reported as bad input, or else is in the summary.
        if fault.code != ABANDONED and (
            self.tally.done or not is_misshapen(fault.code, fault.step)
        ):
            self.say(describe_fault(record, fault))


def is_misshapen(code: str, step: int) -> bool:
    return code == "action_shape" and step == 0


def describe_fault(record: Record, fault: Fault) -> str:
    where = f"episode {record.episode} (seed {record.seed}) failed at step {fault.step}"
    if fault.detail.endswith(fault.message):
        return f"{where}:\n{fault.detail}"
    return f"{where}: {fault.message}\n{fault.detail}".rstrip()
