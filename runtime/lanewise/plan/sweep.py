"""Find and name the agents of a sweep, which all play the same episodes."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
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
from lanewise.settings.secrets import masked
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import source_for

# The sweep's own files lie beside its agents' folders.
_NAME = re.compile(r"(?!\.)[\w.-]{1,80}(?<!\.json)(?<!\.html)", re.ASCII)


def sweep_of(agents: Sequence[str]) -> dict[str, str]:
    """Return the sweep that `--agent` flags make, or nothing for one agent or its replicas."""
    if not any(map(_is_pattern, agents)) and (len(agents) < 2 or any(map(is_address, agents))):
        return {}
    return named_agents(agents)


def named_agents(given: Any) -> dict[str, Any]:
    """Return each agent under a name for its folder, from a pattern, a list, or a dict by name."""
    given = [given] if isinstance(given, (str, os.PathLike)) else given
    if not isinstance(given, Iterable) or not (listed := list(given)):
        raise InputError(f"agents is {given!r:.80}; give a list of agents, or a pattern of files")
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


def _matches(pattern: str) -> list[str]:
    scheme, path = split_scheme(pattern)
    found = []
    for each in [path] if is_folder(pattern) else sorted(_glob(path), key=numbers_in_order):
        if not scheme and is_folder(each) and len(trained := trained_in(each)) > 1:
            found += trained
        elif scheme or (holds_checkpoint(each) if is_folder(each) else is_checkpoint(each)):
            found.append(scheme + each)
    if not found:
        raise InputError(f"no checkpoint matches {pattern}; check the pattern")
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
