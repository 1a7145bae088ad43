"""Send a run's records and warnings to its folder, its listeners and the log."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import anyio

from lanewise.experiment.folder import RunFolder, new_folder
from lanewise.experiment.loaded import DRIVER
from lanewise.experiment.opened import OpenedFiles
from lanewise.experiment.resuming import UNIDENTIFIED
from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise.settings.secrets import Secrets, masked
from lanewise.store.own_files import check_output
from lanewise.store.record import Record
from lanewise.store.schema import Entry, RunFile
from lanewise.store.timings import Trace
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.packages import LoadedPackages
from lanewise_lanes.system.faults import user_traceback

log = logging.getLogger("lanewise")

_SYNC_SECONDS = 0.5


def _without_keys(line: logging.LogRecord) -> bool:
    """Keep the keys in addresses out of the log, whichever part of Lanewise names a server."""
    if (shown := masked(line.getMessage())) != line.getMessage():
        line.msg, line.args = shown, ()
    return True


log.addFilter(_without_keys)


class Recorder:
    """Writes a run's records to its folder, calls its listeners, and collects its warnings."""

    keeps_forfeits = False  # on resuming, since they are results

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
        self.run: RunFile | None = None  # set once every task has its entry
        self.folder: RunFolder | None = None
        self.path: Path | None = None  # set once the folder holds this run
        self.lanes_folder: str | None = None  # where lanes keep trajectories and videos
        self.trace: Trace | None = None
        self.opened: OpenedFiles | None = None  # set once the run has its snapshot
        self.warnings: list[str] = []
        self._warned: set[str] = set()
        self.secrets = Secrets()
        self.last_record_time = 0.0
        self._lasting: list[str] = []  # of the warnings
        self._settings: dict[str, Settings] = {}  # of each task
        self._on_counted = on_counted
        self._on_record = on_record
        self._new_name = new_name
        self._packages = LoadedPackages()
        self.quiet = quiet
        self._callback_failures = 0
        self._is_unsynced = False

    def expect(self, tasks: Sequence[Task]) -> None:
        """Learn the run's tasks, before anything is loaded or said."""
        self._settings = {task.name: task.settings for task in tasks}
        self.secrets = Secrets(
            {**vars(task.settings), **task.noted, "env": task.env, "agent": task.player.agent}
            for task in tasks
        )
        for name in self._settings:
            if masked(name) != name:
                raise InputError(
                    f"every record would hold the key or password in the task's name, "
                    f"{masked(name)}; list the task in a suite, under another name"
                )

    def has_folder(self, settings: Settings) -> bool:
        return bool(settings.out or self._new_name)

    def open(self, settings: Settings) -> Iterator[Record]:
        """Open the run folder, if there is one, and yield the records already done there.

        Error records and a torn last line are dropped, so that their episodes are played again.
        """
        assert self.run is not None
        if settings.trace:
            check_output(Path(settings.trace), "--trace", settings.out)
            self.trace = Trace(Path(settings.trace), partial(self.warn, lasts=False))
        if self.has_folder(settings):
            self.folder = RunFolder(Path(settings.out or new_folder(self._new_name or "")))
            yield from self.folder.resume(self.run, settings, self._settings, self.keeps_forfeits)
            self.path, self.lanes_folder = self.folder.path, str(self.folder.path.absolute())
            self.folder.keep_warnings(self._lasting)
            for text in self.folder.warnings:
                self.warn(text)
            self.warnings = list(dict.fromkeys([*self.folder.warnings, *self.warnings]))
            for note in self.folder.notes:
                what = f"the {note.changed} changed since this run began"
                if note.changed == UNIDENTIFIED:
                    what = "this run is resumed though not all of it can be identified"
                self.warn(f"{what}; run.json notes it")
            for text in self.folder.remarks:
                self.say(text)

    def write(self, records: list[Record]) -> None:
        """Append records to episodes.jsonl, if the run has a folder."""
        if self.folder is not None:
            self.folder.append(records)
            self._is_unsynced = True
        self.last_record_time = time.monotonic()

    def keep_trace(self, task: str, episode: int, frames: list[bytes]) -> None:
        assert self.folder is not None
        self.folder.keep_trace(task, episode, frames)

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
        """Note new modules and files in the entries. Raise `RunError` if one has changed."""
        if self.opened and self.run and self.opened.update(self.run.tasks, entry, imported):
            self.write_run()

    def note_packages(self, where: str, versions: Mapping[str, str]) -> None:
        """Note the versions of imported packages in run.json. Raise `InputError` for a new one."""
        for text in self.folder.note_packages(where, versions) if self.folder else ():
            self.warn(text)

    def note_own_packages(self) -> None:
        """Note what this process has imported, for an agent that may be running in it."""
        if self.folder and (versions := self._packages.news()):
            self.note_packages(DRIVER, versions)

    def warn(self, text: str, lasts: bool = True) -> None:
        """Log the text once, and keep it for the summary.

        It `lasts` as long as the folder's records, unless each command works it out anew.
        """
        if (text := self.secrets.hide(text)) in self._warned:
            return
        self._warned.add(text)
        self.warnings.append(text)
        self.say(text)
        if lasts:
            self._lasting.append(text)
            if self.folder is not None and self.path is not None:
                self.folder.keep_warnings([text])

    def say(self, text: str) -> None:
        """Log a warning without keeping it for the summary."""
        if not self.quiet:
            log.warning("%s", self.secrets.hide(text))

    def warn_of_listeners(self) -> None:
        if self._callback_failures:
            self.warn(f"on_record failed for {self._callback_failures} records")

    async def sync_often(self) -> None:
        while True:
            await anyio.sleep(_SYNC_SECONDS)
            if self.folder is not None and self.folder.write_if_due():
                self._is_unsynced = True
            if self._is_unsynced and self.folder is not None:
                self._is_unsynced = False
                await anyio.to_thread.run_sync(self.folder.sync)

    def close(self) -> None:
        if self.trace is not None:
            self.trace.close()
        if self.folder is not None:
            self.folder.close()
