"""Send a run's records and warnings to its folder, its listeners and the log."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import anyio

from lanewise.experiment.identity import Entry
from lanewise.experiment.loaded import DRIVER
from lanewise.results.folder import RunFolder, new_folder
from lanewise.results.reading import refuse_run_file
from lanewise.results.record import Record
from lanewise.results.resuming import UNIDENTIFIED
from lanewise.results.trace import Trace
from lanewise.settings import Settings
from lanewise_lanes.errors import RunError
from lanewise_lanes.faults import user_traceback
from lanewise_lanes.loading.modules import LateImports
from lanewise_lanes.loading.packages import LoadedPackages

log = logging.getLogger("lanewise")

_SYNC_SECONDS = 0.5


class Recorder:
    """Writes a run's records to its folder, calls its listeners, and collects its warnings."""

    def __init__(
        self,
        on_counted: Callable[[Record], None] | None = None,
        *,
        on_record: Callable[[Record], object] | None = None,
        new_name: str | None = None,
        quiet: bool = False,
    ) -> None:
        """Call `on_counted` with every record that counts, and `on_record` with new ones.

        With `new_name`, a run folder is made even if the settings name none.
        """
        self.run: dict[str, Any] = {}  # the part of run.json that says what was played
        self.folder: RunFolder | None = None
        self.path: Path | None = None  # set once the folder holds this run
        self.lanes_folder: str | None = None  # where lanes keep trajectories and videos
        self.trace: Trace | None = None
        self.late_imports: LateImports | None = None  # what agents in this process import
        self.warnings: list[str] = []
        self.last_record_time = 0.0
        self._on_counted = on_counted
        self._on_record = on_record
        self._new_name = new_name
        self._packages = LoadedPackages()
        self.quiet = quiet
        self._callback_failures = 0
        self._is_unsynced = False

    def open(self, settings: Settings) -> Iterator[Record]:
        """Open the run folder, if there is one, and yield the records already done there.

        Error records and a torn last line are dropped, so that their episodes are played again.
        """
        if settings.trace:
            refuse_run_file(Path(settings.trace), "--trace", settings.out)
            self.trace = Trace(Path(settings.trace), self.warn)
        if settings.out or self._new_name:
            self.folder = RunFolder(Path(settings.out or new_folder(self._new_name or "")))
            yield from self.folder.resume(self.run, settings)
            self.path, self.lanes_folder = self.folder.path, str(self.folder.path.absolute())
            for note in self.folder.notes:
                what = f"the {note['changed']} changed since this run began"
                if note["changed"] == UNIDENTIFIED:
                    what = "this run is resumed though not all of it can be identified"
                self.warn(f"{what}; run.json notes it")

    def write(self, records: list[Record]) -> None:
        """Append records to episodes.jsonl, if the run has a folder."""
        if self.folder is not None:
            self.folder.append(records)
            self._is_unsynced = True
        self.last_record_time = time.monotonic()

    def write_run(self) -> None:
        """Write run.json again, after a change to a task's entry."""
        if self.folder is not None:
            self.folder.write_run()

    def tell_listeners(self, record: Record, is_kept: bool) -> None:
        """Pass a record to the listeners. An error in `on_record` does not end the run."""
        if self._on_counted is not None:
            self._on_counted(record)
        try:
            if self._on_record is not None and not is_kept:
                self._on_record(record)
        except Exception as error:
            self._callback_failures += 1
            if self._callback_failures == 1:
                self.say(f"on_record failed, and the run goes on:\n{user_traceback(error)}")

    def note_imports(self, entry: Entry, imported: Mapping[str, str]) -> None:
        """Note newly imported modules in the entries. Raise `RunError` if a file has changed."""
        news = [(entry, imported)]
        if self.late_imports and (own := self.late_imports.news()):
            news += [(each, own) for each in self.run["tasks"]]
        for each, digests in news:
            for path, sha256 in digests.items() if "inputs" in each else ():
                known, name = each.setdefault("imported", {}), os.path.relpath(path)
                if name not in known:
                    known[name] = sha256
                    self.write_run()
                elif known[name] != sha256:
                    raise RunError(f"{name} changed during the run; restore it, and run again")

    def note_packages(self, where: str, versions: Mapping[str, str]) -> None:
        """Note the versions of imported packages in run.json, and warn of any that has changed."""
        for text in self.folder.note_packages(where, versions) if self.folder else ():
            self.warn(text)

    def note_own_packages(self) -> None:
        """Note what this process has imported, for an agent that may be running in it."""
        if self.folder and (versions := self._packages.news()):
            self.note_packages(DRIVER, versions)

    def warn(self, text: str) -> None:
        """Log the text once, and keep it for the summary."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.say(text)

    def say(self, text: str) -> None:
        """Log a warning without keeping it for the summary."""
        if not self.quiet:
            log.warning("%s", text)

    def warn_of_listeners(self) -> None:
        if self._callback_failures:
            self.warn(f"on_record failed for {self._callback_failures} records")

    async def sync_often(self) -> None:
        while True:
            await anyio.sleep(_SYNC_SECONDS)
            if self._is_unsynced and self.folder is not None:
                self._is_unsynced = False
                await anyio.to_thread.run_sync(self.folder.sync)

    def close(self) -> None:
        if self.trace is not None:
            self.trace.close()
        if self.folder is not None:
            self.folder.close()
