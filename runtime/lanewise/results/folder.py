"""Write a run folder, so that the run can be resumed whatever stops it."""

from __future__ import annotations

import json
import os
import platform
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from lanewise.experiment.identity import Entry, config_hash
from lanewise.experiment.loaded import note_loaded
from lanewise.experiment.names import file_name, task_subfolder
from lanewise.results.live import LIVE, LOCK, WATCHED, take_lock
from lanewise.results.reading import (
    EPISODES,
    FORMAT,
    REPORT,
    RUN,
    SUMMARY,
    read_records,
    read_run,
)
from lanewise.results.record import Record, to_line
from lanewise.results.resuming import continue_run
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.files import DRAFT_SUFFIX, DRAFTS, replacing
from lanewise_lanes.wrappers.episode_files import SUFFIXES, VIDEOS, kept_path

PACKAGES = (
    "lanewise", "numpy", "gymnasium", "mujoco", "ale-py", "box2d", "minigrid",
    "torch", "jax", "stable-baselines3", "sb3-contrib", "onnxruntime",
    "weiss-sim", "envpool", "pettingzoo", "gym", "mujoco-py", "metaworld", "dm-control",
    "robosuite", "pybullet", "gymnasium-robotics", "gymnax", "pgx", "playground", "mujoco-mjx",
)  # fmt: skip


@cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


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
        self.notes: list[dict[str, Any]] = []  # changes accepted in resuming
        self._root = path.absolute()
        self._files = ExitStack()
        self._episodes: int | None = None
        self._size = 0
        with _as_input_error(path):
            path.mkdir(parents=True, exist_ok=True)
            if not take_lock(self._files.enter_context((path / LOCK).open("ab"))):
                self.close()
                raise InputError(
                    f"another run is writing to {path}; wait for it, or give another --out"
                )

    def resume(self, new: dict[str, Any], settings: Settings) -> Iterator[Record]:
        """Yield the stored records to keep. Nothing is written until all are read and valid."""
        entries = new["tasks"]
        run = {"format": FORMAT, "config_hash": "", **new, "folder": os.getcwd(), "notes": []}
        run["started"] = datetime.now().astimezone().isoformat(timespec="seconds")
        episodes = self._root / EPISODES
        size = episodes.stat().st_size if episodes.exists() else 0
        old = read_run(self.path) if size and not settings.overwrite else None
        planned = {entry["name"]: entry["episodes"] for entry in entries}
        kept, ends_whole = 0, True
        for record, line in read_records(self.path, old) if old else ():
            if record.fault is not None:
                continue
            if old and not kept:
                self.notes = continue_run(self.path, old, run, settings.resume)
                run["started"] = old.get("started", run["started"])
                run = {**old, **run, "notes": [*old["notes"], *self.notes]}
            if record.episode >= planned[record.task]:
                raise InputError(
                    f"{self.path} already holds episode {record.episode}, and --episodes is "
                    f"{planned[record.task]}; ask for as many as before, or give another --out"
                )
            kept += len(line)
            ends_whole = line.endswith(b"\n")
            yield record
        with self._writing():
            (self._root / SUMMARY).unlink(missing_ok=True)
            if kept != size or not ends_whole:
                lines = read_records(self.path, old) if old else ()
                self._replace(EPISODES, (text.rstrip() + b"\n" for r, text in lines if not r.fault))
            self._tidy(keep=bool(kept) or not (self._root / RUN).exists())
            self._run = {**run, "config_hash": config_hash(entries)}
            self._episodes = os.open(episodes, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            self._files.callback(os.close, self._episodes)
            self.write_run()  # which syncs the folder, and with it the name of the file above
            self._size = os.fstat(self._episodes).st_size

    def write_run(self) -> None:
        """Write `run.json`. Call it again when a task's entry has gained its `stop`."""
        with self._writing():
            self._replace(RUN, [_pretty(self._run)])

    def note_packages(self, where: str, versions: Mapping[str, str]) -> list[str]:
        """Add the versions of imported packages to `run.json`, and return what to warn of."""
        if (warnings := note_loaded(self._run, where, versions)) is not None:
            self.write_run()
        return warnings or []

    def append(self, records: list[Record]) -> None:
        """Append the records. Either all of them reach the operating system, or none."""
        assert self._episodes is not None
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

    def sync(self) -> None:
        if self._episodes is not None:
            with self._writing():
                os.fsync(self._episodes)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.sync()
        with self._writing():
            self._replace(SUMMARY, [_pretty(summary)])

    def keep_videos_of_errors(self, entry: Entry) -> None:
        """Delete the videos of done episodes, for a task that never reported success."""
        subfolder = task_subfolder(entry["name"], entry.get("place"))
        for record, _ in read_records(self._root, self._run):
            if record.task == entry["name"] and not record.fault:
                with suppress(OSError):
                    (self._root / kept_path(VIDEOS, subfolder, record.episode)).unlink()

    def close(self) -> None:
        if self._episodes is not None:
            with suppress(OSError):
                self._tidy(keep=True)  # a lost lane leaves drafts
        self._files.close()

    def _tidy(self, keep: bool) -> None:
        """Delete passing files and, without `keep`, an earlier run's report and episodes' files."""
        names = [LIVE, WATCHED, *([] if keep else [REPORT])]
        for path in [*self._root.glob(DRAFTS), *(self._root / name for name in names)]:
            path.unlink(missing_ok=True)
        for kind, suffix in SUFFIXES.items():
            for pattern in [f"*{DRAFT_SUFFIX}", *([] if keep else [f"episode-*{suffix}"])]:
                for path in (self._root / kind).rglob(pattern):
                    path.unlink(missing_ok=True)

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


def _pretty(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()
