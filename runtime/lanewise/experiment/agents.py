"""Find the checkpoint that an agent's name means: a file, a folder, or either on the Hub."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lanewise.experiment import hub
from lanewise_lanes import plugins
from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import as_input_error
from lanewise_lanes.loading.inputs import listing

_MOST_FILES, _MOST_FOLDERS = 10_000, 100  # that are looked at to recognise a folder
_PART_OF_A_FOLDER = (".safetensors", ".json")
_NO_CHECKPOINTS = ("train_eval_metrics.zip",)  # RL Zoo's logs, in each of its repositories


@dataclass(frozen=True)
class Located:
    """An agent whose files, if it has any, are on this machine."""

    name: Any  # to store and show; one on the Hub is pinned to its commit
    local: Any  # to load
    commit: str | None = None


def locate(agent: Any) -> Located:
    """Download the agent if it is on the Hub, and turn a folder into a name that a plug-in takes.

    Any other agent is returned as it is, and so is one that is already located.
    """
    if isinstance(agent, Located):
        return agent
    agent = os.fspath(agent) if isinstance(agent, os.PathLike) else agent
    if not isinstance(agent, str):
        return Located(agent, agent)
    scheme, rest = split_scheme(agent)
    if rest.startswith(hub.SCHEME):
        return _from_the_hub(scheme, rest)
    if not scheme and is_folder(agent):
        scheme, file = _within(agent, _files_in(agent))
        agent = os.path.join(agent, file) if file else scheme + os.path.normpath(agent)
    elif not scheme and agent.endswith(_PART_OF_A_FOLDER) and os.path.isfile(agent):
        folder = os.path.dirname(agent) or os.curdir
        if _scheme_for(os.listdir(folder)):
            raise InputError(f"{agent} is only a part of a checkpoint; name its folder, {folder}")
    return Located(agent, _pinned(agent))


def _pinned(agent: str) -> str:
    """Follow a link to a checkpoint's folder now, since training moves `last` at each save."""
    scheme, path = split_scheme(agent)
    path = os.path.normpath(os.path.expanduser(path))
    is_link = scheme and (os.path.islink(path) or os.path.islink(os.path.dirname(path)))
    if is_link and os.path.isdir(path) and _scheme_for(_files_in(path)) == scheme:
        return scheme + os.path.realpath(path)
    return agent


def split_scheme(agent: str) -> tuple[str, str]:
    """Return the plug-in's scheme with its colon, or "" if there is none, and what follows."""
    plugin, rest = plugins.loader_for(agent)
    return (plugin.spelling, rest) if plugin and not is_checkpoint(agent) else ("", agent)


def is_folder(agent: str) -> bool:
    return agent not in BUILT_IN and os.path.isdir(os.path.expanduser(agent))


def holds_checkpoint(folder: str) -> bool:
    files = _files_in(folder)
    return bool(_scheme_for(files) or _checkpoints_among(files))


def _from_the_hub(scheme: str, name: str) -> Located:
    source = hub.HubPath(name)
    path = source.path
    if not source.is_file:
        files = source.files()
        scheme, file = (scheme, "") if scheme else _within(name, files)
        path = os.path.join(path, file).rstrip("/")
    elif not scheme and not is_checkpoint(path):
        raise InputError(f"no plug-in loads {name}; `lanewise doctor` lists those that are here")
    commit, local = source.fetch(path)
    return Located(scheme + source.pinned(commit, path), scheme + local, commit)


def _files_in(folder: str) -> list[str]:
    return [name for name, _ in islice(listing(os.path.expanduser(folder)), _MOST_FILES)]


def _within(folder: str, files: Collection[str]) -> tuple[str, str]:
    """Return the scheme that loads the whole folder, or else the one checkpoint in it."""
    if scheme := _scheme_for(files):
        return scheme, ""
    found = _checkpoints_among(files)
    if len(found) == 1:
        return "", found[0]
    if not found:
        below = _recognised_below(files)
        fix = f"name one below it, as in {os.path.join(folder, below)}" if below else None
        raise InputError(
            f"{folder} holds no checkpoint that a plug-in loads; {fix or 'name the file itself'}"
        )
    raise InputError(
        f"{folder} holds several checkpoints ({', '.join(found):.300}); "
        f"name one, as in {os.path.join(folder, found[0])}"
    )


def _recognised_below(files: Collection[str]) -> str | None:
    """Return a folder, one or two levels down, that a plug-in loads. The last by name is chosen."""
    for depth in (1, 2):
        folders: dict[str, list[str]] = {}
        for *parts, rest in (name.split("/", depth) for name in files if name.count("/") >= depth):
            folders.setdefault("/".join(parts), []).append(rest)
        for folder in sorted(folders, reverse=True)[:_MOST_FOLDERS]:
            if _scheme_for(folders[folder]):
                return folder
    return None


def _checkpoints_among(files: Collection[str]) -> list[str]:
    return sorted(
        name
        for name in files
        if "/" not in name and name not in _NO_CHECKPOINTS and is_checkpoint(name)
    )


def _scheme_for(files: Collection[str]) -> str:
    """Return the scheme of the plug-in that recognises a folder of these files, or ""."""
    found = []
    for plugin in plugins.installed():
        if plugin.group == plugins.AGENTS and not plugin.name.startswith("."):
            with suppress(InputError), as_input_error("recognising"):  # a broken one harms no other
                if getattr(plugin.load(), "recognises", lambda _: False)(files):
                    found.append(plugin.spelling)
    if len(found) > 1:
        raise InputError(f"{' and '.join(found)} could each load this folder; put one before it")
    return found[0] if found else ""
