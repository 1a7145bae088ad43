"""Find and name the agents of a sweep, which all play the same episodes."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from itertools import chain, count

from lanewise.experiment.agents import holds_checkpoint, is_folder, split_scheme
from lanewise.experiment.names import file_name, is_address, numbers_in_order
from lanewise.integrations.hub import fetching as hub
from lanewise.settings.secrets import masked
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.errors import InputError


def sweep_of(agents: Sequence[str]) -> dict[str, str]:
    """Return each agent under a name for its folder, or nothing for one agent or its replicas."""
    if not any(map(_is_pattern, agents)) and (len(agents) < 2 or any(map(is_address, agents))):
        return {}
    matches = (_matches(agent) if _is_pattern(agent) else [agent] for agent in agents)
    found = list(dict.fromkeys(each for own in matches for each in own))
    paths = {agent: path for agent in found if (path := _path_of(agent))}
    root = os.path.commonpath(list(map(os.path.dirname, paths.values()))) if paths else ""
    sweep: dict[str, str] = {}
    for agent in found:
        short = os.path.relpath(paths[agent], root) if agent in paths else agent
        short = short.rpartition(".")[0] if is_checkpoint(agent) else short
        name = file_name(masked(short).removeprefix(hub.SCHEME)[-70:])
        choices = chain([name], (f"{name}-{number}" for number in count(len(sweep) + 1)))
        sweep[next(each for each in choices if each not in sweep)] = agent
    return sweep


def _is_pattern(agent: str) -> bool:
    scheme, path = split_scheme(agent)
    if glob.escape(path) == path or os.path.exists(path) or "://" in path:
        return False
    # What follows a scheme need not be a path, and `module:name` is none.
    return bool(_glob(path)) if scheme else is_checkpoint(path) or ":" not in path


def _matches(pattern: str) -> list[str]:
    scheme, path = split_scheme(pattern)
    found = [
        scheme + each
        for each in sorted(_glob(path), key=numbers_in_order)
        if scheme or (holds_checkpoint(each) if is_folder(each) else is_checkpoint(each))
    ]
    if not found:
        raise InputError(f"no checkpoint matches {pattern}; check the pattern")
    return _without_links_within(found)


def _without_links_within(found: list[str]) -> list[str]:
    """Leave out a link to another match, such as LeRobot's `last`, which would be played twice."""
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
