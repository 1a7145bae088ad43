"""Write a run folder, so that the run can be resumed whatever stops it."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count, product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lanewise.experiment.identity import config_hash
from lanewise.experiment.loaded import in_words, note_loaded, unaccepted
from lanewise.experiment.names import file_name, task_subfolder
from lanewise.experiment.resuming import continue_run, refuse_if_cut_short
from lanewise.settings import MOST_EPISODES, Settings, secrets
from lanewise.store import own_files
from lanewise.store.live import LIVE, LOCK, WATCHED, take_lock
from lanewise.store.probe import MOST_BYTES, PROBE, Traces, probe_bytes, read_probe
from lanewise.store.reading import EPISODES, REPORT, RUN, SUMMARY, read_records, read_run
from lanewise.store.record import Record, to_line
from lanewise.store.schema import Entry, Note, RunFile, as_json
from lanewise.store.summary import Summary
from lanewise.store.upgrade import remarks_on_resuming
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.episode_files import SUFFIXES, TRAJECTORIES, VIDEOS, kept_path, settle
from lanewise_lanes.system.files import DRAFT_SUFFIX, DRAFTS, replacing

_FEW_TASKS, _SHARE_FOR_WRITING = 100, 0.1  # of the time, for `run.json` in a run with more tasks


def new_folder(task: str) -> Path:
    """Make and return `runs/<time>-<task>`, with a number after it if that is taken."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{file_name(task)}"
    paths = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    with _as_input_error(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
    while True:
        path = next(paths)
        with _as_input_error(path), suppress(FileExistsError):
            path.mkdir()
            return path


class RunFolder:
    """The one writer of a folder. Use `resume`, then `append`, and `close` at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[Note] = []  # changes accepted in resuming
        self.remarks: list[str] = []  # on what could not be checked in resuming
        self._root = path.absolute()
        self._files = ExitStack()
        self._episodes: int | None = None
        self._size = 0
        self._waiting: list[Record] | None = None  # None unless a write of `run.json` is owed
        self._next_write = 0.0
        self._seals: dict[str, str] = {}
        self._refuses_versions = False
        self._traces: Traces | None = None  # read when the first is added
        own_files.refuse_others(path, [RUN, EPISODES, SUMMARY, PROBE, LIVE, WATCHED])
        with _as_input_error(path):
            path.mkdir(parents=True, exist_ok=True)
            if not take_lock(self._files.enter_context((path / LOCK).open("ab"))):
                self.close()
                raise InputError(
                    f"another run is writing to {path}; wait for it, or give another --out"
                )

    def resume(
        self,
        run: RunFile,
        settings: Settings,
        of_tasks: Mapping[str, Settings],
        keeps_forfeits: bool = False,
    ) -> Iterator[Record]:
        """Yield the stored records to keep. Nothing is written until all are read and valid.

        `run` is completed, and is from then on what `run.json` holds. `settings` are the whole
        run's, and `of_tasks` has each task's by its name. Errors are not kept, but for forfeits
        with `keeps_forfeits`. If nothing was done, those go too, so that an agent can be mended.
        """
        for entry in run.tasks:
            for kind in kinds_kept(of_tasks.get(entry.name, settings)):
                own_files.refuse_other_episode_files(self.path, kind, *_place_of(entry))
        run.folder = os.getcwd()
        run.started = datetime.now().astimezone().isoformat(timespec="seconds")
        episodes = self._root / EPISODES
        size = episodes.stat().st_size if episodes.exists() else 0
        old = read_run(self.path) if size and not settings.overwrite else None
        stored = {entry.name: entry for entry in old.tasks} if old else {}
        planned = {entry.name: entry.episodes for entry in run.tasks}
        kept, ends_whole = 0, True
        if old and keeps_forfeits:
            keeps_forfeits = any(not r.fault for r, _ in read_records(self.path, old))

        def stays(record: Record) -> bool:
            return not record.fault or (keeps_forfeits and bool(record.forfeit))

        for record, line in read_records(self.path, old) if old else ():
            if not stays(record):
                continue
            if old and not kept:
                self.notes = continue_run(self.path, old, run, settings)
                self.remarks = remarks_on_resuming(old, self.path)
            if not settings.resume:
                refuse_if_cut_short(self.path, stored[record.task], record)
            if record.episode >= planned[record.task]:
                raise InputError(
                    f"{self.path} already holds episode {record.episode}, and --episodes is "
                    f"{planned[record.task]}; ask for as many as before, or give another --out"
                )
            kept += len(line)
            ends_whole = line.endswith(b"\n")
            yield record
        # Lanes on other machines, or with other variables, may differ from the start.
        is_even = not (settings.listen or settings.ray) and all(
            each.env_var == settings.env_var for each in of_tasks.values()
        )
        is_allowed = settings.resume or settings.mixed_versions
        self._refuses_versions = (is_even or bool(kept)) and not is_allowed
        with self._writing():
            own_files.remove_own(self._root / SUMMARY)
            own_files.remove_own(self._root / own_files.SEARCH)
            if kept != size or not ends_whole:
                lines = read_records(self.path, old) if old else ()
                self._replace(EPISODES, (text.rstrip() + b"\n" for r, text in lines if stays(r)))
            if not kept:
                own_files.remove_own(self._root / PROBE)
                self._discard_earlier_run()
            self._run, run.config_hash = run, config_hash(run.tasks)
            self._tidy()
            self._episodes = os.open(episodes, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            self._files.callback(os.close, self._episodes)
            self.write_run()  # which syncs the folder, and with it the name of the file above
            self._size = os.fstat(self._episodes).st_size

    def write_run(self) -> None:
        """Write `run.json`. Call it again whenever an entry has changed.

        Each of thousands of tasks may change its entry, and each write takes all of them. So in a
        large run a write may wait its turn. Later records wait with it, so that none is ever in
        the folder without what `run.json` has to say of it.
        """
        if self._waiting is None:
            self._waiting = []
        self.write_if_due()

    def write_if_due(self) -> bool:
        """Write what has been waiting, if its turn has come, and return whether it had."""
        if is_due := self._waiting is not None and time.monotonic() >= self._next_write:
            self._catch_up()
        return is_due

    def _catch_up(self) -> None:
        """Write `run.json` if that is owed, and then the records that have waited for it."""
        if (records := self._waiting) is None:
            return
        started = time.monotonic()
        tasks = secrets.sealed(self._run.tasks, self._seals)
        with self._writing():
            self._replace(RUN, [_pretty(replace(self._run, tasks=tasks))])
        if len(tasks) > _FEW_TASKS:
            self._next_write = started + (time.monotonic() - started) / _SHARE_FOR_WRITING
        self._waiting = None
        if records:
            self.append(records)

    @property
    def warnings(self) -> list[str]:
        """The warnings that belong to the folder's records, whichever command played them."""
        return list(self._run.warnings)

    def keep_warnings(self, texts: Iterable[str]) -> None:
        """Add warnings to `run.json`, where they outlast a kill and every later command."""
        if new := [text for text in texts if text not in self._run.warnings]:
            self._run.warnings += new
            with suppress(RunError):  # on a full disk, it is the next record that ends the run
                self.write_run()

    def note_packages(self, where: str, versions: Mapping[str, str]) -> list[str]:
        """Add the versions of imported packages to `run.json`, and return what to warn of."""
        if self._refuses_versions and (changed := unaccepted(self._run, where, versions)):
            raise InputError(
                f"{in_words(changed)}, and {self.path} would hold episodes of both. Restore that, "
                "or add --resume if results are not affected."
            )
        if (warnings := note_loaded(self._run, where, versions)) is not None:
            self.write_run()
        return warnings or []

    def append(self, records: list[Record]) -> None:
        """Append the records. Either all of them reach the operating system, or none."""
        assert self._episodes is not None
        if self._waiting is not None:
            self._waiting += records
            self.write_if_due()
            return
        lines = "".join(map(to_line, records)).encode()
        with self._writing():
            try:
                written = 0
                while written < len(lines):
                    written += os.write(self._episodes, lines[written:])
            except OSError:
                os.ftruncate(self._episodes, self._size)
                raise
        self._size += len(lines)

    def keep_trace(self, task: str, episode: int, frames: list[bytes]) -> None:
        """Add a trace to the probe. Its failure ends no run, and one that is unreadable stays."""
        with suppress(InputError, OSError):
            if self._traces is None:
                self._traces = read_probe(self._root)
            self._traces[task, episode] = frames
            if len(data := probe_bytes(self._traces)) <= MOST_BYTES:
                with replacing(self._root / PROBE, durable=False) as file:
                    file.write(data)

    def withdraw(self, task: str, episodes: Collection[int]) -> None:
        """Take out the records of these episodes, which are to be played again."""
        assert self._episodes is not None
        if self._waiting is not None:
            count = len(self._waiting)
            self._waiting = [
                r for r in self._waiting if r.task != task or r.episode not in episodes
            ]
            if count - len(self._waiting) == len(episodes):
                return
        stored = read_records(self._root, self._run)
        lines = (line for r, line in stored if r.task != task or r.episode not in episodes)
        with self._writing():
            self._replace(EPISODES, lines)
            new = os.open(self._root / EPISODES, os.O_WRONLY | os.O_APPEND)
            os.dup2(new, self._episodes, inheritable=False)
            os.close(new)
            self._size = os.fstat(self._episodes).st_size

    def sync(self) -> None:
        if self._episodes is not None:
            with self._writing():
                os.fsync(self._episodes)

    def write_summary(self, summary: Summary) -> None:
        self._catch_up()
        self.sync()
        try:
            own_files.refuse_others(self._root, [SUMMARY])
        except InputError as error:  # it has appeared during the run
            raise RunError(f"{error} The records are intact.") from None
        with self._writing():
            self._replace(SUMMARY, [_pretty(summary.as_dict())])

    def keep_videos_of_errors(self, entries: Iterable[Entry]) -> None:
        """Delete the videos of done episodes, for tasks that never reported success."""
        self._catch_up()
        subfolders = {entry.name: task_subfolder(entry.name, entry.place) for entry in entries}
        for record, _ in read_records(self._root, self._run):
            if record.task in subfolders and not record.fault:
                video = kept_path(VIDEOS, subfolders[record.task], record.episode)
                with suppress(OSError):
                    settle(VIDEOS, self._root / video, None)

    def close(self) -> None:
        if self._episodes is not None:
            with suppress(RunError):
                self._catch_up()
            with suppress(OSError):
                self._tidy()  # a lost lane leaves drafts
        self._files.close()

    def _tidy(self) -> None:
        """Delete passing files: those for watchers, and drafts."""
        own_files.remove_own(self._root / LIVE)
        own_files.remove_own(self._root / WATCHED)
        any_draft = f"*{DRAFT_SUFFIX}"  # there is seldom one, and `DRAFTS` is slow to compile
        kept = [draft for kind in SUFFIXES for draft in (self._root / kind).rglob(any_draft)]
        for draft in [*self._root.glob(any_draft), *kept]:
            if draft.match(DRAFTS):
                draft.unlink(missing_ok=True)

    def _discard_earlier_run(self) -> None:
        """Delete the report, videos and trajectories of the run that was here, if there was one."""
        if not (self._root / RUN).exists():
            return
        own_files.remove_own(self._root / REPORT)
        try:
            places = list(map(_place_of, read_run(self._root).tasks))
        except InputError:  # it is damaged, so look wherever a task could have kept them
            places = [("", MOST_EPISODES)]
            for kind in SUFFIXES:
                found = (self._root / kind).glob("[0-9]*-*")
                places += [(each.name, MOST_EPISODES) for each in found]
        for kind, place in product(SUFFIXES, places):
            for path in own_files.episode_files(self._root, kind, *place):
                settle(kind, path, None)

    def _replace(self, name: str, chunks: Iterable[bytes]) -> None:
        with replacing(self._root / name) as file:
            file.writelines(chunks)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {self.path}: {error.strerror}. The records there are intact; "
                "make room, and run again with the same --out to resume."
            ) from None


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot use {path} as a run folder: {error.strerror}; give another --out"
        ) from None


def kinds_kept(settings: Settings) -> list[str]:
    """Return the kinds of file that the run keeps for its episodes."""
    wanted = {TRAJECTORIES: settings.record_trajectories, VIDEOS: settings.video}
    return [kind for kind in wanted if wanted[kind]]


def _place_of(entry: Entry) -> tuple[str, int]:
    """Return the subfolder of a task's videos and trajectories, and its count of episodes."""
    return task_subfolder(entry.name, entry.place), entry.episodes


def _pretty(value: Any) -> bytes:
    return (as_json(value) + "\n").encode()
