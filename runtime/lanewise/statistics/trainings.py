"""Find the runs whose agents were saved by one training, and so are one sample of its method.

docs/comparing.md lists the signs. Where they are in doubt, runs are taken to belong together:
that may withhold a verdict, but cannot make a false one.
"""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from lanewise.statistics.summary import Side
from lanewise.store.schema import Entry, Training

_STEP_WORDS = r"(?:time)?steps?|epochs?|iter(?:ation)?s?|updates?|episodes?|frames?"
_BEFORE_STEP = re.compile(rf"(?:{_STEP_WORDS}|ckpt|checkpoints?|snapshots?)[-_=. ]*$")
_AFTER_STEP = re.compile(rf"(?:[-_. ]*(?:{_STEP_WORDS})|[km])(?![a-z])")
_BEFORE_SEED = re.compile(r"(?<![a-z])(?:seed|s|run|trial|rep)[\W_]?$")
_UNNUMBERED = re.compile(r"(?<![a-z])(best|final|last|latest)(?![a-z])")
_SCALES = {"k": 10**3, "m": 10**6}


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
    def steps(self) -> Any:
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


def one_of_each_training(name: str, sides: Sequence[Side], notes: list[str]) -> list[Side]:
    """Return the run of each training's last checkpoint. Add a note if that leaves any out."""
    saved = [_Saved(side, side.run.tasks[0]) for side in sides]
    _mark_by_names(saved)
    group_of = list(range(len(saved)))
    for (one, first), (other, second) in combinations(enumerate(saved), 2):
        if group_of[one] != group_of[other] and _of_one_training(first, second):
            joined = group_of[other]
            group_of = [group_of[one] if each == joined else each for each in group_of]
    groups = defaultdict(list)
    for group, each in zip(group_of, saved, strict=True):
        groups[group].append(each)
    kept = [max(own, key=lambda each: each.steps).side for own in groups.values()]
    if len(kept) < len(sides):
        trainings = "one training" if len(kept) == 1 else f"{len(kept):,} trainings"
        notes += [
            f"The {len(sides):,} runs of {name} are of {trainings}, and only a training's last "
            f"checkpoint counts: {', '.join(side.name for side in kept)}.",
            "If runs were trained apart, name their folders for their seeds, as in seed1.",
        ]
    return kept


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
