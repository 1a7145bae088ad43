"""Read a run folder, finished or not, and change nothing in it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from lanewise.plan.numbers import NumberSet
from lanewise.reports.notebook import summary_html
from lanewise.settings import Settings
from lanewise.settings.kinds import checked
from lanewise.settings.secrets import Secrets
from lanewise.statistics.summary import summarise
from lanewise.statistics.totals import TaskTotals
from lanewise.store.record import Record, as_row, from_line, without_secrets
from lanewise.store.schema import FORMAT, Entry, RunFile, parse
from lanewise.store.upgrade import upgrade_run
from lanewise_lanes.errors import InputError

RUN, EPISODES, SUMMARY = "run.json", "episodes.jsonl", "summary.json"
REPORT = "report.html"

_RESTORE = "restore it from a copy"
# These have defaults only for the time before a run is stored.
_OF_A_RUN, _OF_A_TASK = ("format", "folder"), ("env", "agent", "batch_size", "wrapper", "sha256")


@dataclass(frozen=True)
class Result:
    """The records and summary of an evaluation."""

    episodes: list[Record] = field(repr=False)
    """The records, in plan order."""
    summary: dict[str, Any]
    """The content of `summary.json`."""
    folder: Path | None
    """The run folder, if there is one."""
    _run: dict[str, Any] | None = field(default=None, repr=False, compare=False)  # as run.json

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row per record, and columns such as `fault.code`."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise InputError("to_pandas needs pandas: pip install pandas") from None
        return pandas.DataFrame(map(as_row, self.episodes))

    def _repr_html_(self) -> str:
        return summary_html(self.summary)


@dataclass(frozen=True)
class Side:
    """A run as a comparison, a table or a report needs it: its totals, without its records."""

    name: str
    summary: dict[str, Any]
    run: dict[str, Any] | None  # as run.json; a Result that a user has built has none
    totals_by_task: dict[str, TaskTotals]
    folder: Path | None = None


def load(folder: str | os.PathLike[str]) -> Result:
    """Return the result stored in a run folder. The run need not have finished."""
    records: list[Record] = []
    side = read_side(Path(folder), records.append, counts=False)
    return Result(in_plan_order(records), side.summary, Path(folder), side.run)


def totals_of(result: Result) -> dict[str, TaskTotals]:
    """Return each task's totals, counted again from the records."""
    entries = {entry["name"]: entry for entry in result._run["tasks"]} if result._run else {}
    totals_by_task = {}
    for name, task in result.summary["tasks"].items():
        entry = entries.get(name) or {
            "episodes": task["planned"],
            "metrics": list(task.get("metrics", ())),
            "reference": task.get("reference"),
            "seats": 1 + max((r.seat or 0 for r in result.episodes if r.task == name), default=0),
        }
        totals_by_task[name] = TaskTotals(entry, task["scored"] > task["done"], counts=True)
    for record in result.episodes:
        totals_by_task[record.task].add(record)
    return totals_by_task


def in_plan_order(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: (len(record.record_id), record.record_id))


def read_summary(folder: Path, on_record: Callable[[Record], None] | None = None) -> dict[str, Any]:
    """Return the folder's summary, worked out again from its records."""
    return read_side(folder, on_record, counts=False).summary


def read_side(
    folder: Path, on_record: Callable[[Record], None] | None = None, counts: bool = True
) -> Side:
    """Add up the folder's records, and keep none. `counts` is as `TaskTotals` takes it."""
    run = read_run(folder)
    totals_by_task = {
        task["name"]: TaskTotals(task, run["on_error"] == "score", counts) for task in run["tasks"]
    }
    wanted = {name: totals.wanted for name, totals in totals_by_task.items()}
    for record, _ in read_records(folder, run):
        if record.episode < wanted[record.task]:
            totals_by_task[record.task].add(record)
            if on_record is not None:
                on_record(record)
    try:
        stored = _read_json(folder / SUMMARY)
    except InputError:
        stored = {}  # it is derived, and absent while a run goes on
    summary = summarise(totals_by_task, how_it_ran(run, stored))
    return Side(str(folder), summary, run, totals_by_task, folder)


def how_it_ran(run: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """Return a stored summary, which is empty after a kill, with all the records' warnings."""
    texts = [*run.get("warnings", ()), *summary.get("warnings", ())]
    return {**summary, "warnings": list(map(Secrets(run["tasks"]).hide, texts))}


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
            scored_by = ("batch_size", "reference", "require", "metrics")
            checked(Settings, {name: getattr(entry, name) for name in scored_by})
    except (ValueError, InputError) as error:
        raise InputError(f"{path} does not describe a run ({error}); {_RESTORE}") from None
    upgrade_run(run, content, folder)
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
        raise InputError(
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
        for number, line in enumerate(file, 1):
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


def _read_json(path: Path) -> dict[str, Any]:
    with _open(path) as file:
        try:
            value = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON ({error}); restore it from a copy") from None
    return value if isinstance(value, dict) else {}
