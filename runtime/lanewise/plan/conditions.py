"""Turn `vary` into conditions, and one task into a task for each. See docs/suites.md."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from lanewise.experiment.names import short_name, stored
from lanewise.plan.task import Task
from lanewise.plan.task_lists import NamedTask
from lanewise.settings import Settings
from lanewise.settings.kinds import MOST_CONDITIONS, Use, checked_values, flag, options_of
from lanewise.settings.merging import TABLE_SETTINGS, merged, names_set_by
from lanewise.settings.secrets import refuse_as_name
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.value_classes import value_class

Values = dict[str, Any]
Resolve = Callable[[Values], Values]  # makes a suite file's paths absolute

_SETTINGS = options_of(Settings)
_FIXED = {
    **dict.fromkeys(options_of(Settings, Use.RUNTIME), "it holds for the whole run"),
    **dict.fromkeys(options_of(Settings, Use.WHOLE_RUN), "it holds for the whole run"),
    **dict.fromkeys(("seed", "seeds", "episodes"), "every condition plays the same seeds"),
    "vary": "give each setting a --vary of its own",
    "sample": "give each setting a --sample of its own",
    "agent": "give --agent once for each, which makes a sweep",
    "env": "list the environments in a suite",
}
_OF_ALL_EPISODES = {
    *options_of(Settings, Use.NOTED), "metrics", "recipe", "agent_id", "video",
    "record_trajectories",
}  # fmt: skip


@value_class
class Variation:
    """One value of a setting that varies. A condition has one choice for each such setting."""

    name: str
    value: Any  # as it was written, so that a task's name does not depend on the suite's folder
    settings: Values  # what it sets

    @property
    def label(self) -> str:
        return f"{self.name}={_as_text(self.value)}"


@value_class
class Grid:
    """The choices of each setting that varies. Its conditions are all their combinations."""

    axes: Mapping[str, Sequence[Variation]]

    @classmethod
    def of(cls, values: Mapping[str, Any], resolve: Resolve | None = None) -> Grid:
        """Check the `vary` among these values. Those of a suite file come with `resolve`."""
        given = {"vary": values.get("vary")}
        vary = checked_values(Settings, given, in_toml=resolve is not None).get("vary", {})
        refuse_too_many(math.prod(map(len, vary.values())))
        grid = cls({name: _choices(name, own, resolve) for name, own in vary.items()})
        if values.get("sample"):
            _check_sample(values, resolve)
        taken = names_set_by(values)
        for name in grid.axes:
            if both := taken & grid._keys(name):
                raise InputError(f"{min(both)} is set twice, and once by --vary; leave one out")
            taken |= grid._keys(name)
        return grid

    def under(self, values: Mapping[str, Any], later: Grid) -> Grid:
        """Add a later level's grid. What that level fixes or varies no longer varies as here."""
        taken = names_set_by(values).union(*map(later._keys, later.axes))
        kept = {
            name: choices
            for name, choices in self.axes.items()
            if name in later.axes or not taken & self._keys(name)
        }
        return Grid({**kept, **later.axes})

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def _keys(self, name: str) -> set[str]:
        return set().union(*(names_set_by(choice.settings) for choice in self.axes[name]))


def refuse_too_many(tasks: int) -> None:
    if tasks > MOST_CONDITIONS:
        count = f"{tasks:,}" if tasks < 10**18 else "far too many"
        raise InputError(
            f"--vary makes {count} tasks, and a run may have {MOST_CONDITIONS:,}; give fewer values"
        )


def with_conditions(
    grid: Grid, options: Values, drafts_of: Callable[[Values, str | None], list[NamedTask]]
) -> list[NamedTask]:
    """Return each task under every condition in turn, or just the tasks if nothing varies.

    `drafts_of` lists the tasks for some options. It is also given their name, once that is known.
    """
    options = {name: value for name, value in options.items() if name != "vary"}
    if not grid.axes:
        return drafts_of(options, None)
    refuse_too_many(grid.size)
    by_base: dict[str, list[NamedTask]] = {}
    first_built: dict[str, Task] = {}
    stem = None
    for condition in product(*grid.axes.values()):
        label = f"[{','.join(choice.label for choice in condition)}]"
        drafts = drafts_of(_applied(condition, options), stem)
        refuse_too_many(grid.size * len(drafts))
        if by_base and [draft.name for draft in drafts] != list(by_base):
            raise InputError(f"{stem}{label} has other tasks than the first condition has")
        stem = drafts[0].name.removesuffix(f"/{drafts[0].key}" if drafts[0].key else "")
        for draft in drafts:
            build = partial(_build, draft, label, condition, first_built)
            own = replace(draft, name=draft.name + label, build=build, base=draft.name)
            by_base.setdefault(draft.name, []).append(own)
    return [draft for drafts in by_base.values() for draft in drafts]


def _build(
    draft: NamedTask, label: str, condition: Sequence[Variation], first_built: dict[str, Task]
) -> Task:
    try:
        task = draft.build()
    except InputError as error:
        raise type(error)(f"condition {label}: {error}") from None
    noted = dict(task.noted)
    if (first := first_built.setdefault(draft.name, task)) is not task:
        if first.settings.plan != task.settings.plan:
            raise InputError(
                f"{draft.name}{label} would play other seeds than the first condition; "
                "give --seeds, or --seed and --episodes"
            )
        task.needs.notes = [each for each in task.needs.notes if each not in first.needs.notes]
        noted.pop("training_reward", None)  # it is meant to score otherwise than in training
    values = {choice.name: stored(choice.value) for choice in condition}
    return replace(task, noted={**noted, "condition": values, "base_task": draft.name})


def _check_sample(values: Mapping[str, Any], resolve: Resolve | None) -> None:
    """Check each sampled name, and its listed values or its two ends, as those of `--vary` are."""
    from lanewise.settings.ranges import Ranges

    given = checked_values(Settings, {"sample": values["sample"]}, in_toml=resolve is not None)
    taken = names_set_by({**values, "sample": None})
    for name, axis in Ranges(given["sample"]).axes.items():
        if name in _OF_ALL_EPISODES:
            raise InputError(f"--sample: {name} holds for all of a task's episodes; use --vary")
        try:
            choices = _choices(name, axis.values, resolve)
        except InputError as error:
            raise InputError(str(error).replace("--vary", "--sample", 1)) from None
        keys = Grid({name: choices})._keys(name)
        if both := taken & keys:
            raise InputError(f"{min(both)} is set twice, and once by --sample; leave one out")
        taken |= keys


def _choices(name: str, values: Sequence[Any], resolve: Resolve | None) -> list[Variation]:
    setting, dot, key = name.partition(".")
    if setting in _FIXED:
        raise InputError(f"{setting} cannot vary: {_FIXED[setting]}")
    if setting not in _SETTINGS:
        hint = suggest(setting, _SETTINGS.keys() - _FIXED.keys()) or (
            f" For an argument, write env_arg.{name} or agent_arg.{name}."
        )
        raise InputError(f"--vary: there is no setting {setting!r:.80}.{hint}")
    if dot and not (key and setting in TABLE_SETTINGS):
        listed = ", ".join(sorted(TABLE_SETTINGS))
        raise InputError(f"--vary: {name} names no key; only {listed} have keys, as in env_arg.g")
    choices: dict[Any, Variation] = {}
    for value in values:
        refuse_as_name(name, value)
        settings = (resolve or dict)({setting: {key: value} if dot else value})
        try:
            checked_values(Settings, settings, in_toml=resolve is not None)
        except InputError as error:
            hint = f", or write {setting}.KEY" if setting in TABLE_SETTINGS and not dot else ""
            wrong = str(error).removeprefix(f"{setting if resolve else flag(setting)} ")
            raise InputError(f"--vary: a value of {name} {wrong}{hint}") from None
        choice = Variation(name, value, settings)
        if choices.setdefault(choice.label, choice) is not choice:
            raise InputError(f"--vary has {choice.label} twice; each value needs a name of its own")
    return list(choices.values())


def _applied(condition: Sequence[Variation], options: Values) -> Values:
    for choice in condition:
        options = merged(given=options, condition=choice.settings)
    values: Values = copy_containers(options)
    return values


def _as_text(value: Any) -> str:
    if isinstance(value, str) or callable(value):
        return value if isinstance(value, str) else short_name(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    plain = stored(value)
    return (
        plain
        if isinstance(plain, str)
        else json.dumps(plain, separators=(",", ":"), ensure_ascii=False)
    )
