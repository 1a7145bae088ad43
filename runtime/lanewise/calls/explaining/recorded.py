"""Read two run folders, which may be strangers', and find what differs in what they recorded."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lanewise.calls.explaining.findings import Finding
from lanewise.calls.explaining.traces import Trace, open_trace
from lanewise.calls.verification import same_outcome
from lanewise.experiment.identity import EXPERIMENT_SETTINGS, Difference, identities
from lanewise.experiment.loaded import DRIVER, lanes_of, was_used
from lanewise.results import Result
from lanewise.store.probe import Traces, read_probe
from lanewise.store.reading import (
    EPISODES,
    RUN,
    SUMMARY,
    read_records,
    read_run,
    secrets_of,
    task_named,
)
from lanewise.store.record import Fault, Record
from lanewise.store.schema import Entry, RunFile
from lanewise.store.sweeps import CONFIRMATION
from lanewise.text import count, printable
from lanewise_lanes.errors import InputError

_MOST_BYTES = {RUN: 1 << 28, SUMMARY: 1 << 28, EPISODES: 1 << 32}
_MOST_TRACES = 8
_HARDWARE, _SAMPLED = "machine's ", "sampled "
_COMMON_PACKAGES = ("numpy", "gymnasium", "python", "lanewise")  # seldom the cause, so listed last

# What these do is up to the user's code or the machine, so the steps say more than their names.
_OF_THE_ENVIRONMENT = ("env_arg", "wrapper", "options", "reset", "fresh_env", "wave")
_OF_THE_AGENT = ("agent_arg", "device", "batch_size", "any_row", "info")
_OF_BOTH = ("env_var", "threads", "adapter")


@dataclass
class Played:
    """One run's side of a task."""

    folder: Path
    run: RunFile
    entry: Entry
    notes: list[str] = field(default_factory=list)
    traces: dict[int, Trace] = field(default_factory=dict)  # by episode, as are their frames
    frames: dict[int, list[bytes]] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)

    def add_trace(self, record: Record, frames: list[bytes] | None) -> bool:
        """Keep the trace and return True, if it is of the attempt that made the record."""
        if not (frames and (trace := open_trace(frames)) and trace.digest == record.digest):
            return False
        self.traces[record.episode], self.frames[record.episode] = trace, frames
        return True


@dataclass
class Shared:
    """The task that is explained. Its episodes go by A's numbers."""

    a: Played
    b: Played
    episodes: dict[int, tuple[Record, Record]]  # those of both runs, in order
    tasks: int  # that the runs have in common
    tasks_that_differ: list[str]

    @cached_property
    def differing(self) -> list[int]:
        return [episode for episode, both in self.episodes.items() if not _is_same(*both)]

    def record(self, letter: str, episode: int) -> Record:
        return self.episodes[episode][letter == "B"]

    def trace_of(self, letter: str, episode: int) -> Trace | None:
        side = self.b if letter == "B" else self.a
        return side.traces.get(self.record(letter, episode).episode)

    def traced(self) -> list[int]:
        return sorted(self.a.traces.keys() & self.episodes.keys())

    def lone_error(self) -> tuple[str, Record, Fault] | None:
        """Return whose episode failed, if the first that differs failed in only one run."""
        both = self.episodes[self.differing[0]] if self.differing else ()
        failed = [(letter, e, e.fault) for letter, e in zip("AB", both, strict=False) if e.fault]
        return failed[0] if len(failed) == 1 else None

    def as_text(self, text: str) -> str:
        """Return the text with no secret, and nothing that a terminal would obey."""
        return printable(self._secrets[0].hide(self._secrets[1].hide(text)), None)

    def sameness_in_words(self) -> str:
        if self.tasks > 1:
            return f"every episode that they share is the same, in all {self.tasks:,} tasks"
        return f"they share {count(len(self.episodes), 'episode')}, with the same records"

    def counts_in_words(self) -> list[str]:
        lines = []
        if self.differing:
            lines.append(
                f"{len(self.differing):,} of the {count(len(self.episodes), 'shared episode')} of "
                f"{self.a.entry.name:.200} differ; the first is episode {self.differing[0]}."
            )
        if others := [name for name in self.tasks_that_differ if name != self.a.entry.name]:
            listed = ", ".join(others[:20])
            lines.append(f"{count(len(others), 'more task')} for --task differ: {listed:.300}")
        return lines

    @cached_property
    def _secrets(self) -> Any:
        return secrets_of(self.a.run), secrets_of(self.b.run)


def read_both(a: Any, b: Any, task: str | Sequence[str] | None) -> Shared:
    """Return the task that is named, or else the first that differs."""
    folders = [_folder(given, letter) for given, letter in ((a, "A"), (b, "B"))]
    runs = list(map(read_run, folders))
    for folder, run in zip(folders, runs, strict=True):
        if any(entry.search for entry in run.tasks):
            raise InputError(
                f"{folder} holds a --search, which chose each episode's condition as it went; "
                f"give its run on fresh seeds, {folder / CONFIRMATION}"
            )
    names = _task_names(folders, runs, task)
    theirs = {(r.task, r.seed, r.seat): r for r, _ in read_records(folders[1], runs[1])}
    by_task: dict[str, list[tuple[Record, Record]]] = {name: [] for name in names}
    for own, _ in read_records(folders[0], runs[0]):
        if other := theirs.get((names.get(own.task, ""), own.seed, own.seat)):
            by_task[own.task].append((own, other))
    differ = [name for name, own in by_task.items() if not all(_is_same(*each) for each in own)]
    name = next(iter([*differ, *(name for name, own in by_task.items() if not own), *names]))
    episodes = {own.episode: (own, other) for own, other in by_task[name]}
    sides = [
        Played(folder, run, task_named(run, own))
        for folder, run, own in zip(folders, runs, (name, names[name]), strict=True)
    ]
    shared = Shared(sides[0], sides[1], dict(sorted(episodes.items())), len(names), differ)
    if not (episodes or any(map(is_of_plan, differences(shared)))):
        raise InputError(f"the runs have no record of {printable(name)} in common; let them finish")
    for index, side in enumerate(sides if episodes else ()):
        _add_probe(side, "AB"[index], [both[index] for both in shared.episodes.values()])
    return shared


def differences(shared: Shared) -> list[Difference]:
    """List the differences in settings and files, and then in versions and hardware."""
    a, b = shared.a, shared.b
    one, other = identities([a.entry, b.entry], [a.run.versions, b.run.versions])
    found = {each.field: each for each in one.differences(other)}
    for name in ("episodes", "seeds"):  # by which one run may only extend the other
        if getattr(a.entry, name) != getattr(b.entry, name):
            found[name] = Difference(name, getattr(a.entry, name), getattr(b.entry, name))
    if found.pop("sample", None):  # each sampled setting can cause only what it could if fixed
        for name in {**a.entry.sample, **b.entry.sample}:
            if (ranges := [side.entry.sample.get(name) for side in (a, b)])[0] != ranges[1]:
                found[_SAMPLED + name] = Difference(_SAMPLED + name, *ranges)
    machines = [a.machine, b.machine]
    loaded = [
        {**side.run.loaded.get(DRIVER, {}), **side.run.loaded.get(lanes_of(side.entry), {})}
        for side in (a, b)
    ]
    for form, (first, second) in {"{} version": loaded, _HARDWARE + "{}": machines}.items():
        for name in sorted(first.keys() & second.keys()):
            if first[name] != second[name]:
                own = Difference(form.format(name), first[name], second[name])
                found.setdefault(own.field, own)

    def rank(each: Difference) -> tuple[bool, bool, bool]:
        name = each.field.removesuffix(" version")
        is_idle = not any(was_used(side.run, side.entry, name) for side in (a, b))
        return is_of_platform(each), each.is_version and is_idle, name in _COMMON_PACKAGES

    return sorted(map(_narrowed, found.values()), key=rank)


def is_of_plan(difference: Difference) -> bool:
    return difference.part == "plan" or difference.field == "episodes"


def is_of_platform(difference: Difference) -> bool:
    return difference.is_version or difference.field.startswith(_HARDWARE)


def is_own_setting(difference: Difference) -> bool:
    """Return whether Lanewise itself gives the setting its effect, as with a limit or noise."""
    others = (*_OF_THE_ENVIRONMENT, *_OF_THE_AGENT, *_OF_BOTH)
    name = _as_if_fixed(difference).field
    return name in EXPERIMENT_SETTINGS and name not in others


def is_of_agent(difference: Difference) -> bool:
    return _as_if_fixed(difference).part == "agent"


def may_change(difference: Difference, finding: Finding) -> bool:
    """Return whether the difference could have caused the finding."""
    difference = _as_if_fixed(difference)
    name = difference.field.partition(" ")[0]
    if is_of_plan(difference) or difference.part == "record":
        return False
    if is_of_platform(difference) or name in (*_OF_BOTH, "module"):
        return True
    if name.startswith(("max_steps", "success_", "stop_on_")):
        return finding.is_of_ending
    if name.startswith(("action_", "sticky_")):
        return finding.cause != "agent" and finding.step > 0
    changes_agent = is_of_agent(difference) or name in (*_OF_THE_AGENT, "execute")
    return changes_agent == (finding.cause == "agent")


def _as_if_fixed(difference: Difference) -> Difference:
    """Return a difference in what is sampled as one of that setting itself."""
    if not difference.field.startswith(_SAMPLED):
        return difference
    name = difference.field.removeprefix(_SAMPLED).partition(".")[0]
    return Difference(name, difference.before, difference.after)


def _narrowed(difference: Difference) -> Difference:
    """Leave out the arguments that both runs share."""
    a, b = difference.before, difference.after
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return difference
    same = {key for key in a.keys() & b.keys() if a[key] == b[key]}
    own = ({key: each for key, each in side.items() if key not in same} for side in (a, b))
    return Difference(difference.field, *own)


def _is_same(one: Record, other: Record) -> bool:
    ends = [(each.success, each.terminated, each.steps) for each in (one, other)]
    return same_outcome(one, other) and ends[0] == ends[1]


def _folder(given: Any, letter: str) -> Path:
    folder = given.folder if isinstance(given, Result) else given
    if not isinstance(folder, (str, os.PathLike)):
        raise InputError(f"{letter} must be a run folder, or the Result of a run that had out=")
    for name, most in _MOST_BYTES.items():
        path = Path(folder, name)
        if os.path.exists(path) and not (path.is_file() and path.stat().st_size <= most):
            raise InputError(f"{path} is not a plain file of at most {most >> 20:,} MiB")
    return Path(folder)


def _task_names(folders: list[Path], runs: list[RunFile], task: Any) -> dict[str, str]:
    """Return B's name for each of A's tasks that is to be looked at."""
    chosen = [task] if isinstance(task, str) else task or []
    is_text = isinstance(chosen, (list, tuple)) and all(isinstance(each, str) for each in chosen)
    if not (is_text and len(chosen) <= 2):
        raise InputError(f"--task is {task!r:.200}; name one task, or two: A's and B's")
    own = [dict.fromkeys(entry.name for entry in run.tasks) for run in runs]
    listed = "; ".join(
        f"{folder} has {printable(', '.join(names))}"
        for folder, names in zip(folders, own, strict=True)
    )
    if chosen:
        if chosen[0] not in own[0] or chosen[-1] not in own[1]:
            raise InputError(f"--task names a task that is not there: {listed}")
        return {chosen[0]: chosen[-1]}
    if not (common := {name: name for name in own[0] if name in own[1]}):
        raise InputError(
            f"the runs have no task in common: {listed}. To set one against another, give "
            "--task twice."
        )
    return common


def _add_probe(side: Played, letter: str, records: list[Record]) -> None:
    probe: Traces = {}
    try:
        probe = read_probe(side.folder)
        why = "it keeps them for its first tasks and episodes only"
        why = why if probe else "it has no probe, as an earlier release kept none"
    except InputError as error:
        why = str(error)
    name = side.entry.name
    for record in [each for each in records if (name, each.episode) in probe][:_MOST_TRACES]:
        why = "its probe is damaged, or of another run"
        if side.add_trace(record, probe[name, record.episode]):
            side.machine = side.machine or side.traces[record.episode].machine
    if not side.traces:
        side.notes.append(
            f"{letter}'s folder has none of these episodes' steps, nor its hardware: {why}."
        )
    if side.entry.repeats == "no":
        side.notes.append(
            f"{letter} found that its episodes cannot be repeated, even on its machine."
        )
