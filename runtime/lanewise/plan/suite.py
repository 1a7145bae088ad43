"""Make a run's tasks, from one environment's name or from a suite file."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from lanewise.experiment.agents import Agent, is_checkpoint, resolve_agent, split_scheme
from lanewise.experiment.names import is_address, short_name
from lanewise.experiment.recipes import RecipeError, read_recipe
from lanewise.plan.conditions import Grid, refuse_too_many, with_conditions
from lanewise.plan.patterns import Trained, has_fields
from lanewise.plan.task import Task
from lanewise.plan.task_lists import NamedTask, tasks_of
from lanewise.settings import Settings
from lanewise.settings.kinds import Use, checked_values, options_of
from lanewise.settings.merging import merged
from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.agents.recipe import Recipe
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.entry_points import (
    AGENTS,
    loader_for,
    simulator_for,
    source_for,
    suites_for,
)
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.wire.codec import NESTING

MOST_BYTES = 16 << 20
_SETTINGS = options_of(Settings)
_OF_THE_WHOLE_RUN = options_of(Settings, Use.WHOLE_RUN).keys()


def is_suite(env: Any) -> bool:
    return isinstance(env, (str, os.PathLike)) and os.fspath(env).lower().endswith(".toml")


def make_tasks(env: Any, agent: Any, given: Mapping[str, Any], fallback: Any = None) -> list[Task]:
    """Return the tasks of `env`, or those of the suite that it names, which `given` overrides.

    Without `env`, the agent's recipe names it. `fallback` is the agent of a task that has none.
    """
    given = given_settings(given)
    patterns = given.pop("task", ())
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if isinstance(agent, Trained):
        return _tasks_of_trained(env, agent, given, patterns)
    if is_suite(env):
        return _read_suite(Path(env), agent, given, patterns, fallback)
    _refuse_fields(agent)
    if agent is None and fallback is None:
        raise InputError("no agent is given; give --agent")
    grid, resolved = Grid.of(given), resolve_agent(fallback if agent is None else agent)
    drafts = with_conditions(grid, given, partial(tasks_of, env, resolved))
    if (first := drafts[0]).key or first.base:
        return _chosen(drafts, patterns, (first.base or first.name).removesuffix(f"/{first.key}"))
    if patterns:
        raise InputError("--task picks among a suite's tasks; give a suite, or leave it out")
    return [drafts[0].build()]


def _tasks_of_trained(
    env: Any, agent: Trained, given: dict[str, Any], patterns: Sequence[str]
) -> list[Task]:
    """Return the tasks that a pattern's checkpoint plays, which `patterns` may all leave out."""
    if agent.places is not None:
        tasks = _read_suite(Path(env), agent.path, given, patterns, None, agent.places)
    else:
        if env is None and not (given.get("recipe", True) and _env_of(resolve_agent(agent))):
            env = agent.origin.get("env")
        tasks = make_tasks(env, agent.path, {**given, "task": patterns})
    # A run of one task is laid out as one, so that it resumes when its suite gains others.
    return [
        replace(
            task,
            noted={**task.noted, "origin": agent.origin},
            place=task.place if task.place and task.place[1] > 1 else None,
        )
        for task in tasks
    ]


def _refuse_fields(agent: Any) -> None:
    if has_fields(agent):
        raise InputError(f"{agent} stands for many checkpoints; play them with lanewise.sweep")


def outline_of(suite: Any) -> list[tuple[list[str], str | None]]:
    """Return the names that each task goes by, and its agent if that is a pattern with fields."""
    whole, outline = _load(path := Path(suite)), []
    with _in(f"{path}"):
        tables = _tables_of(whole)
    for table in tables:
        names = [table.get("name"), short_name(table["env"]) if "env" in table else None]
        agent, pattern = table.get("agent", whole.get("agent")), None
        if isinstance(agent, str) and has_fields(agent):
            scheme, rest = split_scheme(agent)
            rest = os.path.join(glob.escape(str(path.parent)), os.path.expanduser(rest))
            pattern = scheme + rest if has_fields(rest) else None
        outline.append(([each for each in names if isinstance(each, str)], pattern))
    return outline


def _tables_of(suite: Mapping[str, Any]) -> list[dict[str, Any]]:
    _check_keys(suite, {"agent", "task", "python", *_SETTINGS})
    tables = suite.get("task")
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise InputError("it has no tasks; start each with a line [[task]]")
    return tables


def given_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are set, in a form that can be read many times."""
    given = {name: value for name, value in given.items() if not _is_unset(value)}
    if "vary" in given:  # its values, or the seeds, may come as iterators
        given.update(checked_values(Settings, {"vary": given["vary"]}))
    if "sample" in given:
        given.update(checked_values(Settings, {"sample": given["sample"]}))
    if isinstance(given.get("seeds"), Iterator):
        given["seeds"] = list(given["seeds"])
    return given


def run_name(env: Any, tasks: Sequence[Task]) -> str:
    """Return what to call a run of the tasks that `make_tasks` made of `env`."""
    return Path(env).stem if is_suite(env) else tasks[0].noted.get("base_task", tasks[0].name)


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def _read_suite(
    path: Path,
    agent: Any,
    given: dict[str, Any],
    patterns: Sequence[str],
    fallback: Any,
    places: Collection[int] | None = None,
) -> list[Task]:
    """With `places`, only the tasks that stand there are read, and `patterns` need match none."""
    checked_values(Settings, given)
    defaults, resolve, given_grid = _load(path), partial(_with_paths_resolved, path), Grid.of(given)
    with _in(f"{path}"):
        tables = dict(enumerate(_tables_of(defaults), 1))
        del defaults["task"]
        defaults = resolve(defaults)
        usual_grid = Grid.of(defaults, resolve)
    named: dict[str, dict[str, Any]] = {}
    grids: dict[str, Grid] = {}
    recipes: dict[str, Recipe | None] = {}  # of each task whose environment comes from one
    tables = {place: tables[place] for place in places or tables}
    for place, table in tables.items():
        name = table.get("name", short_name(table["env"]) if "env" in table else None)
        with _in(f"{path}, task {place}" + (f" ({name!r})" if name else "")):
            for key in table.keys() & _OF_THE_WHOLE_RUN:
                raise InputError(f"{key} holds for the whole run; move it above the first [[task]]")
            _check_keys(table, {"name", "env", "agent", "python", *_SETTINGS} - _OF_THE_WHOLE_RUN)
            own, recipe = resolve({key: table[key] for key in table.keys() - {"name"}}), None
            if has_fields(checkpoint := own.get("agent", defaults.get("agent"))):
                checkpoint = agent or checkpoint
            _refuse_fields(agent or checkpoint)
            if "env" not in own and checkpoint:
                own["agent"] = resolve_agent(checkpoint)
                recipe = read_recipe(own["agent"], None)
                own["env"] = recipe.env
                name = table.get("name", short_name(recipe.env))
            if not isinstance(own.get("env"), str):
                raise InputError(
                    'it needs an env, as in env = "CartPole-v1", or an agent whose recipe names one'
                )
            if not (isinstance(name, str) and name):
                raise InputError("a name must be text")
            if name in named:
                raise InputError("an earlier task has this name; give each a name of its own")
            named[name], recipes[name] = own, recipe
            grids[name] = usual_grid.under(own, Grid.of(own, resolve)).under(given, given_grid)
    if any(grid.axes for grid in grids.values()):
        refuse_too_many(sum(grid.size for grid in grids.values()))
    agent = agent if agent is None else resolve_agent(agent)  # once, for all the tasks

    def listed(name: str, values: dict[str, Any]) -> list[NamedTask]:
        own_agent = values.pop("agent", fallback)
        if agent is None and own_agent is None:
            raise InputError("it has no agent; give one there, or with --agent")
        env = values.pop("env")
        if (recipe := recipes[name]) and agent is not None:  # another agent plays the same task
            values = merged(recipe={"env_arg": recipe.settings.get("env_arg")}, given=values)
        if recipe and (agent is None or _env_of(agent) == env):
            env = None  # a recipe does more for its own environment than for one that is given
        return tasks_of(env, own_agent if agent is None else agent, values, name)

    def drafts_of(name: str, values: dict[str, Any], _: str | None) -> list[NamedTask]:
        if suites_for(values["env"])[0] is None:  # its checkpoint is read only if it is chosen
            return [NamedTask(name, "", lambda: listed(name, values)[0].build())]
        return listed(name, values)

    def built(where: str, draft: NamedTask) -> Task:
        with _in(where):
            task = draft.build()
        return replace(
            task, suite=task.suite or path.stem, noted={"suite": path.stem, **task.noted}
        )

    drafts: list[NamedTask] = []
    for place, (name, table) in zip(tables, named.items(), strict=True):
        with _in(where := f"{path}, task {place} ({name!r})"):
            values = merged(suite=copy_containers(defaults), task=table, given=given)
            for draft in with_conditions(grids[name], values, partial(drafts_of, name)):
                drafts.append(replace(draft, build=partial(built, where, draft)))
        if drafts[-1].base:
            refuse_too_many(len(drafts))
    if places and patterns:
        patterns = [each for each in patterns if any(_matches(draft, each) for draft in drafts)]
        drafts = drafts if patterns else []
    return _chosen(drafts, patterns, f"{path}")


def _env_of(agent: Agent) -> str | None:
    with suppress(RecipeError):  # following the recipe says so, unless it is not to be applied
        return read_recipe(agent, None).env
    return None


def _chosen(drafts: list[NamedTask], patterns: Sequence[str], suite: str) -> list[Task]:
    """Build the tasks that match any pattern, or all of them, each with its place in the suite."""
    names = [draft.name for draft in drafts]
    if len(set(names)) < len(names):
        raise InputError(f"two tasks of {suite} have one name; give each a name of its own")
    for pattern in patterns:
        if not any(_matches(draft, pattern) for draft in drafts):
            raise InputError(
                f"no task of {suite} matches {pattern!r}; it has {', '.join(names):.500}"
            )
    tasks: list[Task] = []
    copies: dict[bytes | None, bytes | None] = {}  # tasks with one agent hold one copy of it
    for place, draft in enumerate(drafts):
        if not patterns or any(_matches(draft, pattern) for pattern in patterns):
            task = draft.build()
            copy = copies.setdefault(task.player.lane_copy, task.player.lane_copy)
            task = replace(task, player=replace(task.player, lane_copy=copy))
            tasks.append(replace(task, name=draft.name, place=(place, len(drafts))))
    return tasks


def _matches(draft: NamedTask, pattern: str) -> bool:
    return is_picked(pattern, draft.name, draft.key, draft.base)


def is_picked(pattern: str, *names: str) -> bool:
    """Return whether this value of `--task` picks a task that goes by these names."""
    return any(name == pattern or fnmatchcase(name, pattern) for name in filter(None, names))


def _load(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is larger than a suite may be, {MOST_BYTES >> 20} MiB")
        suite = tomllib.loads(content.decode("utf-8-sig"))
        level: list[Any] = [suite]
        for _ in range(NESTING):
            nested = [each.values() if isinstance(each, dict) else each for each in level]
            level = [item for each in nested for item in each if isinstance(item, (dict, list))]
        if not level:
            return suite
    except OSError as error:
        raise InputError(f"cannot read the suite {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        hint = _quoted_line(content.decode("utf-8-sig"), str(error))
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None
    except RecursionError:
        pass
    raise InputError(f"{path} nests deeper than a suite may, {NESTING} levels")


def _quoted_line(text: str, error: str) -> str:
    """Return the line that the error names, with a hint if it is written as Python."""
    if not (found := re.search(r"at line (\d+)", error)):
        return ""
    line = text.split("\n")[int(found[1]) - 1].strip()
    if re.search(r"\b(True|False|None)\b", line):
        return f": {line!r:.100}. TOML has true and false; for None, leave the key out."
    return f": {line!r:.100}"


def _check_keys(table: Mapping[str, Any], valid: set[str]) -> None:
    for key in table:
        if key not in valid:
            hint = suggest(key, valid) or " Keys are named as the flags are, as in max_steps."
            raise InputError(f"there is no key {key!r}.{hint}")


def _with_paths_resolved(path: Path, table: dict[str, Any]) -> dict[str, Any]:
    """Return the table with its relative paths resolved against the suite's folder."""

    def file(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(file, name))
        return (
            os.path.join(path.parent, os.path.expanduser(name)) if isinstance(name, str) else name
        )

    def code(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(code, name))
        if not isinstance(name, str) or is_address(name) or source_for(name):
            return name
        for plugin, rest in (simulator_for(name), loader_for(name)):
            if plugin and rest != name:
                # A folder is an agent's weights, but a simulator's package, which is no path.
                is_there = os.path.exists if plugin.group == AGENTS else os.path.isfile
                beside = file(rest) if rest and is_there(file(rest)) else code(rest)
                return name.removesuffix(rest) + beside
        return file(name) if is_checkpoint(name) or ".py:" in f"{name}:" else name

    def player(name: Any) -> Any:
        is_there = isinstance(name, str) and name not in BUILT_IN and os.path.isdir(file(name))
        return file(name) if is_there else code(name)

    def argument(value: Any) -> Any:
        names_a_file = isinstance(value, str) and "." in value and os.path.isfile(file(value))
        return file(value) if names_a_file else value

    def sampled(name: str, value: Any) -> Any:
        setting, dot, key = name.partition(".")
        own = _with_paths_resolved(path, {setting: {key: value} if dot else value})[setting]
        return own[key] if dot else own

    moved = dict(table)
    if {"python", "lane_python"} <= table.keys():
        raise InputError("python and lane_python are one setting; give one")
    if (python := moved.pop("python", table.get("lane_python"))) is not None:
        is_program = isinstance(python, str) and os.sep not in python
        on_the_path = is_program and not os.path.exists(file(python))
        moved["lane_python"] = python if on_the_path else file(python)
    for key, value in table.items():
        names = _SETTINGS[key].kind.names if key in _SETTINGS else None
        if key == "agent":
            moved[key] = player(value)
        elif key == "env" or names == "code":
            moved[key] = code(value)
        elif names == "path" and key != "lane_python":
            moved[key] = file(value)
        elif key == "sample":
            moved[key] = {
                name: own if isinstance(own, str) else [sampled(name, each) for each in own]
                for name, own in checked_values(Settings, {key: value}, in_toml=True)[key].items()
            }
        elif key.endswith("_arg") and isinstance(value, dict):
            moved[key] = {name: argument(each) for name, each in value.items()}
    return moved


@contextmanager
def _in(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None
