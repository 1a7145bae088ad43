"""Find and name the agents of a sweep, which all play the same episodes."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any

from lanewise.experiment.agents import (
    holds_checkpoint,
    is_checkpoint,
    is_folder,
    split_scheme,
    trained_in,
)
from lanewise.experiment.names import file_name, is_address, numbers_in_order, short_name
from lanewise.plan.patterns import Pattern, Trained, has_fields
from lanewise.plan.suite import is_suite, outline_of
from lanewise.settings.secrets import masked
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import source_for

log = logging.getLogger("lanewise")

# The sweep's own files lie beside its agents' folders.
_NAME = re.compile(r"(?!\.)[\w.-]{1,80}(?<!\.json)(?<!\.html)", re.ASCII)


def sweep_of(agents: Sequence[str], env: Any = None) -> dict[str, Any]:
    """Return the sweep that `--agent` flags make, or nothing for one agent or its replicas.

    Without any, a suite's own patterns may make one.
    """
    if not agents:
        return _of_the_suite(env)
    is_one = len(agents) < 2 or any(map(is_address, agents))
    if is_one and not any(has_fields(each) or _is_pattern(each) for each in agents):
        return {}
    return named_agents(agents, env)


def named_agents(given: Any, env: Any = None) -> dict[str, Any]:
    """Return each agent under a name for its folder, from a pattern, a list, or a dict by name.

    `env` is the sweep's environment or suite, which says what a pattern's `{env}` may be.
    """
    if given is None and (of_the_suite := _of_the_suite(env)):
        return of_the_suite
    given = [given] if isinstance(given, (str, os.PathLike)) else given
    if not isinstance(given, Iterable) or not (listed := list(given)):
        raise InputError(f"agents is {given!r:.80}; give a list of agents, or a pattern of files")
    if isinstance(given, Mapping) and any(map(has_fields, given.values())):
        return _of_patterns([(str(name), each) for name, each in given.items()], env)
    if not isinstance(given, Mapping) and any(map(has_fields, listed)):
        return _of_patterns([(None, each) for each in dict.fromkeys(map(agent_text, listed))], env)
    if isinstance(given, Mapping):
        for name in listed:
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise InputError(
                    f"{name!r:.100} cannot name an agent's folder; use up to 80 letters, digits "
                    "and the signs _ . -, with no dot first, and no .json or .html last"
                )
        return dict(given)
    found: dict[Any, Any] = {}  # an agent that is given twice is played once
    for agent in listed:
        if not isinstance(agent, (str, os.PathLike)):
            found[id(agent)] = agent
        else:
            text = os.fspath(agent)
            found |= {each: each for each in (_matches(text) if _is_pattern(text) else [text])}
    paths = {each: path for each in found if isinstance(each, str) and (path := _path_of(each))}
    root = os.path.commonpath(list(map(os.path.dirname, paths.values()))) if paths else ""
    sweep: dict[str, Any] = {}
    for key, agent in found.items():
        text = agent_text(agent)
        short = os.path.relpath(paths[key], root) if key in paths else text
        short = short.rpartition(".")[0] if is_checkpoint(text) else short
        short = masked(short).partition("://")[2] if source_for(short) else masked(short)
        name = file_name(short[-70:])
        choices = chain([name], (f"{name}-{number}" for number in count(len(sweep) + 1)))
        sweep[next(each for each in choices if each not in sweep)] = agent
    return sweep


def _of_patterns(patterns: Sequence[tuple[str | None, Any]], env: Any) -> dict[str, Trained]:
    """Return the checkpoints that match. Each pattern may come with its method's name."""
    found: list[Trained] = []
    for method, agent in patterns:
        if not has_fields(text := agent_text(agent)):
            raise InputError(
                f"{masked(text):.200} has no field such as {{method}}, and other agents have; "
                "play it into a folder of its own, and give both folders to `table` or `report`"
            )
        if bool(method) == ("{method}" in text) and (method or len(patterns) > 1):
            raise InputError(
                f"{text:.200} must have its method's name once: write {{method}} in it, or in "
                "Python give a dict of patterns by their methods"
            )
        found += _trained(text, {"method": method} if method else {})
    if is_suite(env):
        tasks = {place: names for place, (names, _) in enumerate(outline_of(env), 1)}
        return _by_folder(_placed(found, tasks, env))
    if env is not None:
        found = [replace(each, places=None) for each in _placed(found, {1: [short_name(env)]}, env)]
    return _by_folder(found)


def _of_the_suite(suite: Any) -> dict[str, Trained]:
    """Return the checkpoints that a suite's own patterns match, if it has any."""
    outline = outline_of(suite) if is_suite(suite) else []
    if not any(pattern for _, pattern in outline):
        return {}
    by_pattern: dict[str, dict[int, list[str]]] = {}
    for place, (names, pattern) in enumerate(outline, 1):
        if pattern is None:
            raise InputError(
                f"{suite}, task {place}: its agent has no field such as {{method}}, and other "
                "tasks' have; give every task such a pattern"
            )
        by_pattern.setdefault(pattern, {})[place] = names
    found = []
    for pattern, tasks in by_pattern.items():
        own = _placed(_trained(pattern, {}), tasks, suite)
        if len(by_pattern) > 1:  # their tasks tell these checkpoints from the other patterns'
            place, names = next(iter(tasks.items()))
            env = names[0] if names else f"task{place}"
            own = [replace(each, origin={"env": env, **each.origin}) for each in own]
        found += own
    return _by_folder(found)


def _trained(text: str, known: Mapping[str, str]) -> list[Trained]:
    scheme, path = split_scheme(text)
    pattern = Pattern(scheme + os.path.normpath(os.path.expanduser(path)))
    found = [
        Trained(each, {**known, **origin})
        for each in _matches(pattern.glob, text)
        if (origin := pattern.origin_of(each))
    ]
    if not found:
        raise InputError(
            f"no checkpoint matches {text}; {{step}} must be a number, and a field that is "
            "written twice must have one value"
        )
    return found


def _placed(found: list[Trained], tasks: Mapping[int, list[str]], source: Any) -> list[Trained]:
    """Give each checkpoint the tasks that its `{env}` names, or all of them if it has none."""
    envs = dict.fromkeys(each.origin.get("env") for each in found)
    places = {
        env: [n for n, names in tasks.items() if env is None or _is_among(env, names)]
        for env in envs
    }
    source = source if is_suite(source) else f"--env {short_name(masked(source))}"
    unknown = ", ".join(str(env) for env in envs if not places[env])
    if not any(places.values()):
        raise InputError(
            f"{{env}} is {unknown:.300}, and {source} has no task of such a name; list them in a "
            "suite, each with that as its name, or write * in place of {env}"
        )
    if unknown:
        log.warning("the checkpoints for %.300s are left out: %s has no such task", unknown, source)
    for place in sorted(tasks.keys() - set(chain(*places.values()))):
        log.warning("%s, task %d, is left out: no checkpoint's {env} is its name", source, place)
    return [replace(each, places=own) for each in found if (own := places[each.origin.get("env")])]


def _is_among(env: str, names: list[str]) -> bool:
    """A folder's name cannot have the slash of ALE/Pong-v5, so any sign stands for any other."""
    return any(re.sub(r"[\W_]", "-", env) == re.sub(r"[\W_]", "-", name) for name in names)


def _by_folder(found: list[Trained]) -> dict[str, Trained]:
    named: dict[str, Trained] = {}
    for each in found:
        if (other := named.setdefault(each.folder_name, each)) != each:
            known = ", ".join(f"{name} {value}" for name, value in each.origin.items())
            raise InputError(
                f"{other.path} and {each.path} cannot be told apart, as both have {known}; write "
                "{method}, {env}, {run} or {step} where they differ, or match only one of them"
            )
    return named


def agent_text(agent: Any) -> str:
    """Return an agent as it was written, or the name of one that is a Python object."""
    if isinstance(agent, (list, tuple)):  # replicas
        return " ".join(map(agent_text, agent))
    return os.fspath(agent) if isinstance(agent, (str, os.PathLike)) else short_name(agent)


def _is_pattern(agent: str) -> bool:
    """Return whether it stands for several checkpoints, as a training folder does too."""
    scheme, path = split_scheme(agent)
    if not scheme and is_folder(agent):
        return len(trained_in(agent)) > 1
    if glob.escape(path) == path or os.path.exists(path) or "://" in path:
        return False
    # What follows a scheme need not be a path, and `module:name` is none.
    return bool(_glob(path)) if scheme else is_checkpoint(path) or ":" not in path


def _matches(pattern: str, as_written: str | None = None) -> list[str]:
    scheme, path = split_scheme(pattern)
    found = []
    for each in [path] if is_folder(pattern) else sorted(_glob(path), key=numbers_in_order):
        if not scheme and is_folder(each) and len(trained := trained_in(each)) > 1:
            found += trained
        elif scheme or (holds_checkpoint(each) if is_folder(each) else is_checkpoint(each)):
            found.append(scheme + each)
    if not found:
        raise InputError(f"no checkpoint matches {as_written or pattern}; check the pattern")
    return _without_links_within(found)


def _without_links_within(found: list[str]) -> list[str]:
    """Leave out a link to another match, such as `last`, which would be played twice."""
    paths = {each: os.path.normpath(split_scheme(each)[1]) for each in found}
    targets = {os.path.realpath(path) for path in paths.values() if not os.path.islink(path)}
    return [
        each
        for each, path in paths.items()
        if not (os.path.islink(path) and os.path.realpath(path) in targets)
    ]


def _glob(pattern: str) -> list[str]:
    return glob.glob(os.path.expanduser(pattern), recursive=True)


def _path_of(agent: str) -> str | None:
    """Return the absolute path of a checkpoint's file or folder on this machine, or None."""
    path = split_scheme(agent)[1]
    is_here = "://" not in path and (is_checkpoint(agent) or is_folder(path))
    return os.path.abspath(path) if is_here else None
