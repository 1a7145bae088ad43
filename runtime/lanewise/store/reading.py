"""Read a run folder, finished or not, and change nothing in it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from lanewise.settings import Settings
from lanewise.settings.kinds import checked
from lanewise.settings.secrets import Secrets
from lanewise.store.numbers import NumberSet
from lanewise.store.record import Record, from_line, without_secrets
from lanewise.store.schema import FORMAT, Entry, RunFile, parse
from lanewise.store.upgrade import upgrade_run
from lanewise_lanes.errors import InputError

RUN, EPISODES, SUMMARY = "run.json", "episodes.jsonl", "summary.json"
REPORT = "report.html"

_LONGEST_LINE = 64 << 20  # far above any record, so that a stranger's file cannot fill the memory
_RESTORE = "restore it from a copy"
# These have defaults only for the time before a run is stored.
_OF_A_RUN, _OF_A_TASK = ("format", "folder"), ("env", "agent", "batch_size", "wrapper", "sha256")


class LaterFormatError(InputError):
    """A later release wrote the file, so it is neither read nor replaced."""


def read_run(folder: Path) -> RunFile:
    """Return `run.json` in today's format. Raise `InputError` if it is absent, damaged or newer."""
    if not (path := folder / RUN).is_file():
        found = f"has no {RUN}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {found}; give a folder that `lanewise run` wrote")
    content = read_json(path, FORMAT, _RESTORE)
    try:
        run = parse(content, RunFile)
        for fields, needed in [(content, _OF_A_RUN), *((t, _OF_A_TASK) for t in content["tasks"])]:
            if missing := [name for name in needed if name not in fields]:
                raise ValueError(f"the field `{missing[0]}` is missing")
        for entry in run.tasks:
            scored_by = ("batch_size", "reference", "require", "metrics", "sample")
            checked(Settings, {name: getattr(entry, name) for name in scored_by})
        upgrade_run(run, content, folder)
        datetime.fromisoformat(run.started)
    except (ValueError, InputError) as error:
        raise InputError(f"{path} does not describe a run ({error}); {_RESTORE}") from None
    return run


def read_json(path: Path, newest: int, remedy: str) -> Any:
    """Return a JSON file's content, unless it is damaged or of a format above `newest`."""
    with _open(path) as file:
        try:
            content = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON ({error}); {remedy}") from None
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > newest:
        raise LaterFormatError(
            f"{path} has format {version}, and this release knows none above {newest}; "
            "upgrade Lanewise to read it"
        )
    return content


def task_named(run: RunFile, name: str | None) -> Entry:
    """Return the entry of the named task or, without a name, of the run's only task."""
    tasks = {task.name: task for task in run.tasks}
    if name is None and len(tasks) == 1:
        (name,) = tasks
    if name is None or name not in tasks:
        raise InputError(f"say which task with --task; this run has {', '.join(tasks):.500}")
    return tasks[name]


def secrets_of(run: RunFile) -> Secrets:
    """Return what hides the run's secrets in a text, wherever its entries hold them unsealed."""
    return Secrets(map(asdict, run.tasks))


def read_records(folder: Path, run: RunFile, start: int = 0) -> Iterator[tuple[Record, bytes]]:
    """Yield each record from byte `start` on, with its line. A cut-off last line is skipped."""
    path = folder / EPISODES
    planned = {task.name: (task.episodes, NumberSet(task.batch_size)) for task in run.tasks}
    unplanned = 0, NumberSet()
    secrets = secrets_of(run)
    if not path.exists():
        return
    with _open(path) as file:
        file.seek(start)
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), 1):
            if len(line) == _LONGEST_LINE:
                raise _damaged(path, number, f"it is over {_LONGEST_LINE >> 20} MiB long")
            if line.isspace():
                continue
            try:
                record = from_line(line)
            except ValueError as error:
                if not line.endswith(b"\n"):
                    return
                raise _damaged(path, number, str(error)) from None
            count, seen = planned.get(record.task, unplanned)
            if not 0 <= record.episode < count:
                raise _damaged(path, number, f"episode {record.episode} is not in the run's plan")
            if not seen.add(record.episode):
                raise _damaged(path, number, f"it repeats episode {record.episode}")
            yield without_secrets(record, secrets), line


def _damaged(path: Path, line: int, why: str) -> InputError:
    return InputError(
        f"{path}, line {line}, is damaged: {why}. Nothing was changed. "
        "Fix or delete that line; a resumed run plays whatever is missing."
    )


def _open(path: Path) -> Any:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
