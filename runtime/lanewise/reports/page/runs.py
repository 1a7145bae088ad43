"""Read the runs that a page shows, keeping numbers in columns and no records."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from lanewise.scoring import (
    how_it_ran,
    read_best,
    run_folders,
    runs_in_order,
    totals_for,
    with_confirmations,
)
from lanewise.statistics.summary import Side, summarise
from lanewise.statistics.totals import TaskTotals
from lanewise.statistics.trainings import Method, are_of_methods, method_of, runs_of_methods
from lanewise.store.own_files import BEST
from lanewise.store.reading import EPISODES, read_records, read_run
from lanewise.store.record import Record
from lanewise.store.schema import RunFile
from lanewise.store.summary import HowItRan, Summary
from lanewise.store.sweeps import CONFIRMATION, Best, Sweep, read_sweep
from lanewise.text import as_settings, printable
from lanewise_lanes.errors import InputError

OUTCOMES = ("done", "success", "failure", "win", "draw", "loss", "error")
_COLUMNS = ("episode", "seed", "outcome", "total_reward", "steps", "cause")


class EpisodeColumns:
    """One task's episodes, in the order in which they ended. A missing value is NaN."""

    def __init__(self) -> None:
        self.columns = {name: array("d") for name in _COLUMNS}
        self.causes: dict[tuple[str, str], int] = {}  # numbered, by fingerprint and message
        self.details: dict[str, tuple[int, str]] = {}  # each fault's first episode and traceback
        self.seconds = 0.0

    def add(self, record: Record) -> None:
        self.seconds += record.seconds
        cause, outcome = math.nan, "success" if record.success else "done"
        if fault := record.fault:
            key = fault.fingerprint, printable(fault.message)
            cause, outcome = self.causes.setdefault(key, len(self.causes)), "error"
            found = record.episode, fault.detail
            self.details[fault.fingerprint] = min(found, self.details.get(fault.fingerprint, found))
        elif record.game:
            outcome = record.game["result"]
        ending = OUTCOMES.index(outcome), record.total_reward, record.steps, cause
        values = record.episode, record.seed, *ending
        for column, value in zip(self.columns.values(), values, strict=True):
            column.append(math.nan if value is None else value)


class RunReader:
    """One run folder. `update` reads only what has been added to it since it was last read."""

    run: RunFile
    summary: Summary

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = str(folder)
        self.totals: dict[str, TaskTotals] = {}
        self.episodes: dict[str, EpisodeColumns] = {}
        self.figures: dict[tuple[str, str | None], Any] = {}  # kept by `Measure`, until a change
        self._size, self._last_line = 0, b""
        self._stored = HowItRan()
        self._start_again(run := read_run(folder))
        self._read_on(run, is_new=True)

    @property
    def ended(self) -> int:
        return sum(totals.done + totals.errors for totals in self.totals.values())

    @property
    def wanted(self) -> int:
        return sum(totals.wanted for totals in self.totals.values())

    @property
    def side(self) -> Side:
        return Side(self.name, self.summary, self.run, self.totals, self.folder)

    def label_of(self, task: str) -> str:
        """Return a task's name or, if it is a condition, its settings in words that can wrap."""
        entry = self.totals[task].entry
        if not (condition := entry.condition):
            return task
        settings = as_settings(condition)
        return settings if self._has_one_base else f"{entry.base_task}: {settings}"

    def update(self) -> bool:
        """Catch up with the folder, and return whether anything has changed."""
        run = read_run(self.folder)
        if is_new := run != self.run or not self._was_only_appended_to():
            self._start_again(run)
        return self._read_on(run, is_new)

    def _read_on(self, run: RunFile, is_new: bool) -> bool:
        before = self._size, self._stored
        wanted = {name: totals.wanted for name, totals in self.totals.items()}
        for record, line in read_records(self.folder, run, self._size):
            self._size, self._last_line = self._size + len(line), line
            if record.episode < wanted[record.task]:
                self.totals[record.task].add(record)
                self.episodes[record.task].add(record)
        self._stored = how_it_ran(self.folder, run)
        has_changed = is_new or before != (self._size, self._stored)
        if has_changed:
            self.summary, self.figures = summarise(self.totals, self._stored), {}
        return has_changed

    def _start_again(self, run: RunFile) -> None:
        self.run, self._size, self._last_line = run, 0, b""
        self._has_one_base = len({each.base_task for each in run.tasks}) == 1
        self.totals = totals_for(run)
        self.episodes = {name: EpisodeColumns() for name in self.totals}

    def _was_only_appended_to(self) -> bool:
        """A resumed run drops its error records, and so writes the file again."""
        with suppress(OSError), (self.folder / EPISODES).open("rb") as file:
            file.seek(self._size - len(self._last_line))
            return file.read(len(self._last_line)) == self._last_line
        return not self._size


@dataclass(frozen=True)
class Subject:
    """What a page is about. `kind` is `run`, `runs`, `sweep` or `methods`."""

    kind: str
    sides: list[tuple[str, list[RunReader]]]  # each thing that was named, with its runs
    sweep: Sweep = field(default_factory=Sweep)
    best: Best | None = None  # only while it is of these runs
    confirmation: RunReader | None = None  # the best agent's run on fresh seeds
    notes: Sequence[str] = ()  # on which runs count
    bootstrap: bool = False  # whether methods get rliable's intervals

    @property
    def runs(self) -> list[RunReader]:
        return [run for _, runs in self.sides for run in runs]

    @property
    def played(self) -> list[RunReader]:
        """All runs whose episodes the page lists, which a pick's confirmation leads."""
        return [self.confirmation, *self.runs] if self.confirmation else self.runs

    @cached_property
    def methods(self) -> list[Method]:
        return [method_of(name, [run.side for run in runs]) for name, runs in self.sides]

    @cached_property
    def counted(self) -> list[RunReader]:
        """The runs that the verdict rests on. Of a method, those are its last checkpoints."""
        if self.kind != "methods":
            return self.runs
        names = {side.name for method in self.methods for side in method.counted}
        return [run for run in self.runs if run.name in names]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for run in self.runs for task in run.totals))


def read_subject(given: Sequence[str], reader: Callable[[Path], RunReader]) -> Subject:
    """Find the runs. One folder of runs is a sweep, unless they know their methods."""
    sweep = read_sweep(Path(given[0])) if len(given) == 1 else Sweep()
    if sweep.failed and run_folders(given[0]) == [Path(given[0])]:
        name, why = next(iter(sweep.failed.items()))
        raise InputError(f"no agent of the sweep in {given[0]} has been played; {name}: {why:.500}")
    read, notes = cache(reader), list[str]()
    best = read_best(Path(given[0]), lambda folder: read(folder).side) if len(given) == 1 else None
    sides = []
    for each in given:
        folders = runs_in_order(each)
        if len(given) > 1:
            instead = with_confirmations(folders, lambda folder: read(folder).side, notes)
            folders = [own for folder in folders if (own := instead.get(folder, folder))]
        elif best and (others := [own.name for own in folders if own.name not in best.ranking]):
            folders = [folder for folder in folders if folder.name not in others]
            notes.append(f"Left out, as they had no part in the pick: {', '.join(others)}.")
        elif not best and Path(each, BEST).is_file():
            notes.append(f"{BEST} is not of these runs, so it does not count.")
        # A run that is named twice is shown twice.
        sides.append((_name(each), list(map(read if len(given) == 1 else reader, folders))))
    runs = [run for _, own in sides for run in own]
    if is_study := are_of_methods(run.run for _, own in sides if own[1:] for run in own):
        kind, readers = "methods", {id(run.totals): run for run in runs}
        found = runs_of_methods([(name, [run.side for run in own]) for name, own in sides])
        sides = [(name, [readers[id(s.totals_by_task)] for s in own]) for name, own in found]
    elif len(runs) != len(sides) > 1:
        kind = "methods"
    elif len(sides) > 1:
        kind = "runs"
    else:
        kind = "sweep" if len(runs) > 1 or sweep.agents else "run"
    names = [run.folder.name if kind == "sweep" or is_study else _name(run.folder) for run in runs]
    names = names if len(set(names)) == len(names) else [_name(run.folder) for run in runs]
    for place, (run, name) in enumerate(zip(runs, names, strict=True), 1):
        run.name = name if names.count(name) == 1 else f"{name} ({place})"
    confirmation = read(Path(given[0], best.best, CONFIRMATION)) if best else None
    if best and confirmation:
        confirmation.name = f"{best.best}/{CONFIRMATION}"
    return Subject(kind, sides, sweep, best, confirmation, notes)


def _name(given: str | Path) -> str:
    """Return the path as it was given, unless that says nothing, as `.` does not."""
    path = Path(given)
    return path.resolve().name if path.name in ("", "..") else str(path)


def link(**chosen: object) -> str:
    """Return a link to the episodes with this `run`, `task`, `outcome` or `fault`.

    The page's address holds all that the reader has chosen, and `page.js` reads it.
    """
    return "#" + urlencode(chosen, errors="replace")


def link_to_episode(run: str, task: str, episode: int) -> str:
    """Return a link that opens one episode, beside those of other runs that have its seed."""
    return link(open=episode, of=run, on=task)
