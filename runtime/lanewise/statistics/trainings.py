"""Find the runs whose agents were saved by one training, and so are one sample of its method.

A pattern's `{run}` settles it. Otherwise there are signs, which docs/comparing.md lists. Where they
are in doubt, runs are taken to belong together: that may withhold a verdict, but cannot make a
false one.
"""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

from lanewise.statistics.summary import Side, base_of
from lanewise.store.schema import Entry, Origin, RunFile, Training

_STEP_WORDS = r"(?:time)?steps?|epochs?|iter(?:ation)?s?|updates?|episodes?|frames?"
_BEFORE_STEP = re.compile(rf"(?:{_STEP_WORDS}|ckpt|checkpoints?|snapshots?)[-_=. ]*$")
_AFTER_STEP = re.compile(rf"(?:[-_. ]*(?:{_STEP_WORDS})|[km])(?![a-z])")
_BEFORE_SEED = re.compile(r"(?<![a-z])(?:seed|s|run|trial|rep)[\W_]?$")
_UNNUMBERED = re.compile(r"(?<![a-z])(best|final|last|latest)(?![a-z])")
_SCALES = {"k": 10**3, "m": 10**6}
_NEARLY = 0.95  # of the longest training; a shorter one is worth a note

Row = dict[str, Side]  # for each task, the run that has it


@dataclass(frozen=True)
class Method:
    """A method's runs, by training and task.

    Tasks that were trained for apart share a row: by their run's name, or else by their order.
    """

    name: str
    rows: list[dict[str, list[tuple[float, Side]]]]  # each task's runs with their steps, in order
    notes: Sequence[str] = ()  # on which runs count

    @cached_property
    def last(self) -> list[Row]:
        """The runs of the last checkpoints, which are those that count."""
        return [{task: runs[-1][1] for task, runs in row.items()} for row in self.rows]

    @cached_property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for row in self.rows for task in row))

    @property
    def counted(self) -> list[Side]:
        return list({id(side): side for row in self.last for side in row.values()}.values())

    def sides_of(self, task: str) -> list[Side]:
        return [row[task] for row in self.last if task in row]

    def trained_apart(self, tasks: Sequence[str]) -> float:
        """Return how many equal sets of these tasks, with agents of their own, they amount to."""
        first_task: dict[str, str] = {}  # of each agent
        sets: Counter[str] = Counter()
        for task in tasks:
            entries = [side.totals_by_task[task].entry for side in self.sides_of(task)]
            agents = [each.sha256.get("checkpoint") or str(each.agent) for each in entries]
            own = next((first_task[each] for each in agents if each in first_task), task)
            first_task |= dict.fromkeys(agents, own)
            sets[own] += 1
        return len(tasks) ** 2 / sum(size**2 for size in sets.values())


@dataclass
class _Saved:
    """What is known of where a run's agent came from."""

    side: Side
    entry: Entry
    marks: set[Hashable] = field(default_factory=set)  # runs that share one may be of one training
    seeds: list[int] = field(default_factory=list)  # those that its folder's name gives
    step: float = 0

    @property
    def training(self) -> Training:
        """What the checkpoint itself says."""
        return self.entry.training or Training()

    @property
    def origin(self) -> Origin:
        return self.entry.origin or Origin()

    @property
    def run(self) -> Hashable:
        """Its training's name among those for the same task, if it has one."""
        return next(iter(self.seeds), None) if self.origin.run is None else self.origin.run

    @property
    def steps(self) -> Any:
        if self.origin.step is not None:
            return self.origin.step
        return self.step if self.training.steps is None else self.training.steps

    @property
    def is_checkpoint(self) -> bool:
        return "checkpoint" in self.entry.sha256

    @property
    def name(self) -> str:
        """The agent's name, with the arguments that may name its weights or its step."""
        given = self.entry.agent_id or self.entry.agent
        arguments = {} if self.is_checkpoint else self.entry.agent_arg or {}
        words = [f"{key}={value}" for key, value in arguments.items()]
        return " ".join([given, *words]).lower() if isinstance(given, str) else ""


def are_of_methods(runs: Iterable[RunFile]) -> bool:
    """Return whether a pattern has named the method, environment or training of any of these."""
    return any((own := run.tasks[0].origin) and own.is_of_a_method for run in runs)


def by_method(name: str, sides: Sequence[Side]) -> dict[str, list[Side]]:
    """Return the runs by their methods. Those that know none are of one that is called `name`."""
    found = defaultdict(list)
    for side in sides:
        found[(side.run.tasks[0].origin or Origin()).method or name].append(side)
    return dict(found)


def methods_in(given: Sequence[tuple[str, Sequence[Side]]]) -> list[Method]:
    return [method_of(name, sides) for name, sides in runs_of_methods(given)]


def runs_of_methods(given: Sequence[tuple[str, Sequence[Side]]]) -> list[tuple[str, list[Side]]]:
    """Return each method's name and runs, from those in each folder or pattern that was named.

    One method may lie in several. But if they have the same task of the same training run, they
    are two studies, whose methods are kept apart.
    """
    parts = defaultdict(list)
    for source, sides in given:
        for name, own in by_method(source, sides).items():
            parts[name].append((source, own))
    methods = []
    for name, sources in parts.items():
        held = [
            {(entry.name, (entry.origin or Origin()).run) for s in own for entry in s.run.tasks}
            for _, own in sources
        ]
        if any(one & other for one, other in combinations(held, 2)):
            methods += [(f"{name} in {source}", own) for source, own in sources]
        else:
            methods.append((name, [side for _, own in sources for side in own]))
    return methods


def method_of(name: str, sides: Sequence[Side]) -> Method:
    """Sort a method's runs by their trainings. Its tasks may lie in separate runs."""
    parts = [_trainings(own) for own in _with_tasks_in_common(sides)]
    names = [own[0].run for own in max(parts, key=len)]
    rows: list[dict[str, list[tuple[float, Side]]]] = [{} for _ in names]
    for trainings in parts:
        own = [each[0].run for each in trainings]
        is_named = len(set(own)) == len(own) and set(own) <= set(names)
        for place, training in enumerate(trainings):
            row = rows[names.index(own[place]) if is_named else place]
            for saved in training:
                for task in saved.side.totals_by_task:
                    row.setdefault(task, []).append((saved.steps, saved.side))
    return Method(name, rows, list(_notes(name, len(sides), parts)))


def _with_tasks_in_common(sides: Sequence[Side]) -> list[list[Side]]:
    """Split the runs into sets, no two of which have a task in common, under any condition."""
    bases = [frozenset(map(base_of, s.totals_by_task, s.totals_by_task.values())) for s in sides]
    sets: list[frozenset[str]] = []
    for own in dict.fromkeys(bases):
        joined = own.union(*(each for each in sets if each & own))
        sets = [*(each for each in sets if not each & own), joined]
    return [[side for side, own in zip(sides, bases, strict=True) if own <= each] for each in sets]


def _trainings(sides: Sequence[Side]) -> list[list[_Saved]]:
    """Return each training's checkpoints in order. Of equal steps, the first comes last."""
    saved = [_Saved(side, side.run.tasks[0]) for side in sides]
    _mark_by_names(saved)
    group_of: list[Hashable] = [(each.origin.env, each.origin.run) for each in saved]
    if any(each.origin.run is None for each in saved):
        group_of = list(range(len(saved)))
        for (one, first), (other, second) in combinations(enumerate(saved), 2):
            if group_of[one] != group_of[other] and _of_one_training(first, second):
                joined = group_of[other]
                group_of = [group_of[one] if each == joined else each for each in group_of]
    groups = defaultdict(list)
    for group, each in zip(group_of, saved, strict=True):
        groups[group].append(each)
    return [sorted(own, key=lambda each: -each.steps)[::-1] for own in groups.values()]


def _notes(name: str, runs: int, parts: list[list[list[_Saved]]]) -> Iterator[str]:
    kept = [training[-1] for trainings in parts for training in trainings]
    if len(kept) < runs and any(each.origin.run is None for each in kept):
        count = "one training" if len(kept) == 1 else f"{len(kept):,} trainings"
        yield (
            f"The {runs:,} runs of {name} are of {count}, and only a training's last "
            f"checkpoint counts: {', '.join(each.side.name for each in kept)}."
        )
        yield "If runs were trained apart, name their folders for their seeds, as in seed1."
    most = max(map(len, parts))
    for trainings in parts:
        task = base_of(*next(iter(trainings[0][0].side.totals_by_task.items())))
        if len(trainings) < most:
            yield f"{name} has {len(trainings):,} trainings for {task}, and {most:,} for others."


def unequal_steps(methods: Sequence[Method]) -> Iterator[str]:
    """Say for which tasks the checkpoints that count were not trained for about as long."""
    ends: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for side in (side for method in methods for side in method.counted):
        if (origin := side.run.tasks[0].origin) and origin.step is not None:
            ends[base_of(*next(iter(side.totals_by_task.items())))].append((origin.step, side.name))
    for task, own in ends.items():
        (fewest, name), (most, _) = min(own), max(own)
        if fewest < _NEARLY * most:
            yield (
                f"The trainings for {task} are not equally long: {name} is the last checkpoint of "
                f"its own, at step {fewest:,}, and another goes on to {most:,}."
            )


def _of_one_training(a: _Saved, b: _Saved) -> bool:
    if a.side.folder and b.side.folder and a.side.folder.resolve() == b.side.folder.resolve():
        return True
    if a.is_checkpoint and a.entry.sha256["checkpoint"] == b.entry.sha256.get("checkpoint"):
        return True
    if a.seeds and b.seeds and a.seeds != b.seeds:
        return False
    if _same(a.training.id, b.training.id):
        return True
    # A training that is resumed gets a new id, but keeps its seed and goes on counting its steps.
    same_seed = _same(a.training.seed, b.training.seed)
    if _same(a.training.steps, b.training.steps) or same_seed is False:
        return False
    return bool(same_seed or a.marks & b.marks)


def _same(one: object, other: object) -> bool | None:
    """Return whether two values are equal, or None if either is unknown."""
    return None if one is None or other is None else one == other


def _mark_by_names(saved: list[_Saved]) -> None:
    folders = [str(each.side.folder or "").lower() for each in saved]
    for names, are_files in [
        (folders, False),
        ([each.name for each in saved], any(each.is_checkpoint for each in saved)),
    ]:
        for index, mark, step in _without_steps(names, are_files):
            saved[index].marks.add(mark)
            saved[index].step = step
    for each, folder in zip(saved, folders, strict=True):
        each.seeds = list(map(int, re.findall(r"seed[\W_]?(\d{1,18})", folder)))
    checkpoints = [each for each in saved if each.is_checkpoint]
    places = [os.path.dirname(each.name) for each in checkpoints]
    for each, place in zip(checkpoints, places, strict=True):
        file = os.path.basename(each.name)
        if len(set(places)) > 1 and not re.search(r"seed|run|trial", file):
            each.marks.add(place)  # trainings that each have a folder
        if word := _UNNUMBERED.search(file):
            each.step = -1 if word[1] == "best" else math.inf
            # It is of the numbered checkpoints beside it whose other numbers it has too.
            numbers = re.findall(r"\d+", each.name)
            each.marks |= {
                mark
                for other, beside in zip(checkpoints, places, strict=True)
                for mark in other.marks
                if beside == place and isinstance(mark, tuple) and list(mark[1]) == numbers
            }


def _without_steps(names: list[str], are_files: bool) -> Iterator[tuple[int, Hashable, int]]:
    """Find names that differ in a step. Yield each one's index, the rest of it, and its step."""
    alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for index, name in enumerate(names):
        parts = re.split(r"(\d{1,18})", name)
        alike[tuple(parts[::2])][index] = parts[1::2]
    for words, numbers in alike.items():
        columns = [set(map(int, own)) for own in zip(*numbers.values(), strict=True)]
        varied = [place for place, values in enumerate(columns) if len(values) > 1]
        unseeded = [place for place in varied if not _BEFORE_SEED.search(words[place])]
        steps = [
            place
            for place in unseeded
            if _BEFORE_STEP.search(words[place])
            or (_AFTER_STEP.match(words[place + 1]) and not _is_claimed(words, place + 1))
            or (are_files and _are_round(columns[place]))
        ]
        if are_files and not steps and len(varied) > 1 and varied[-1] in unseeded:
            steps = varied[-1:]  # an earlier number tells the trainings apart
        if not steps:
            continue
        for index, own in numbers.items():
            unit = re.match(r"[km](?![a-z])", words[steps[-1] + 1])
            rest = tuple(each for place, each in enumerate(own) if place not in steps)
            yield index, (words, rest), int(own[steps[-1]]) * (_SCALES[unit[0]] if unit else 1)


def _is_claimed(words: tuple[str, ...], place: int) -> bool:
    """Return whether this word names the number after it, as in `ppo3_step_100`."""
    return place < len(words) - 1 and bool(_BEFORE_STEP.search(words[place]))


def _are_round(numbers: set[int]) -> bool:
    """Return whether most are numbers at which a training would save, such as 500 or 8192."""
    count = sum(each >= 50 and not (each % 10 and each % 64) for each in numbers)
    return 2 * count >= len(numbers)
