"""Work out, once, what kind of agent the user named, and where its files are."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import Any

from lanewise.experiment.names import is_address, numbers_in_order
from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import names
from lanewise_lanes.loading.entry_points import Plugin
from lanewise_lanes.loading.inputs import listing
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import value_class

_MOST_FILES, _MOST_FOLDERS = 10_000, 100  # that are looked at to recognise a folder
_CHECKPOINTS_BELOW = ("", "checkpoints", "nn")  # where in their folders trainers save them
_PART_OF_A_FOLDER = (".safetensors", ".json")


class AgentKind(Enum):
    BUILT_IN = auto()
    CODE = auto()  # module:name or file.py:name
    OBJECT = auto()
    CHECKPOINT = auto()  # a file whose suffix has a plug-in
    SCHEME = auto()  # a plug-in's scheme, and what follows it
    SERVED = auto()


@value_class
class Agent:
    """An agent or an opponent. Its files, if it has any, are on this machine."""

    kind: AgentKind
    name: Any  # to store and show: replicas are a tuple, and a fetched one has its commit
    local: Any  # to load
    plugin: Plugin | None = None
    path: str = ""  # what the plug-in is given
    commit: str | None = None

    @property
    def scheme(self) -> str | None:
        """Its plug-in's or its servers' scheme."""
        if self.kind is AgentKind.SERVED:
            return str(self.name[0]).partition("://")[0].removesuffix("+tls")
        return self.plugin.name if self.plugin and self.kind is AgentKind.SCHEME else None

    def hook(self, name: str, default: Any = None) -> Any:
        """Return an attribute of its plug-in's class, if it has a plug-in and that has one."""
        return getattr(self.plugin.load(), name, default) if self.plugin else default

    @property
    def is_served(self) -> bool:
        return self.kind is AgentKind.SERVED

    @property
    def is_named(self) -> bool:
        """Whether another machine can load it from its name."""
        return self.kind not in (AgentKind.OBJECT, AgentKind.SERVED)

    def check(self) -> None:
        """Raise `InputError` if no agent can have this name, or if its file is missing."""
        if self.kind is AgentKind.CHECKPOINT:
            names.existing_file(self.path, "agent")
        elif self.kind is AgentKind.CODE and not names.split(self.local)[0]:
            raise InputError(_no_such_agent(self.local))

    @property
    def file(self) -> str:
        """Its `path`, which for a checkpoint is made absolute, and has to exist."""
        if self.kind is AgentKind.CHECKPOINT:
            return names.existing_file(self.path, "agent")
        return self.path

    def recipe(self, arguments: dict[str, Any]) -> AgentRecipe:
        """Return all that a lane or the driver needs to build it. It must have passed `check`."""
        path = self.file
        local = path if self.kind is AgentKind.CHECKPOINT else self.local
        return AgentRecipe(local, arguments, plugin=self.plugin, path=path)


def resolve_agent(given: Any) -> Agent:
    """Return the agent, fetched if it is elsewhere. One that is resolved stays as it is."""
    if isinstance(given, Agent):
        return given
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(given, (list, tuple)) or is_address(given):
        addresses = (given,) if isinstance(given, str) else tuple(given)
        if not (addresses and all(map(is_address, addresses))):
            raise InputError("several agents must all be addresses, of replicas of one agent")
        return Agent(AgentKind.SERVED, addresses, None)
    if not isinstance(given, str):
        given = plugins.first_answer("live_agent", given) or given  # as a trainer's model needs
        return Agent(AgentKind.OBJECT, given, given)
    plugin, path = plugins.loader_for(given)
    name, local, commit = _locate(given, *_split(given, plugin, path))
    if local != given:  # it was a folder, a link or a place to fetch from
        plugin, path = plugins.loader_for(local)
    if plugin is None:
        return Agent(AgentKind.BUILT_IN if local in BUILT_IN else AgentKind.CODE, name, local)
    if plugin.suffix:
        plugin = plugins.claimant(plugin, path)
        return Agent(AgentKind.CHECKPOINT, name, local, plugin, path, commit)
    return Agent(AgentKind.SCHEME, name, local, plugin, path, commit)


def _locate(agent: str, scheme: str, rest: str) -> tuple[str, str, str | None]:
    """Return the name to store, the name to load and any commit. A folder gains its scheme."""
    if source := plugins.source_for(rest):
        return _fetched(source.load()(rest), scheme, rest)
    if not scheme and is_folder(agent):
        scheme, file = _within(agent, _files_in(agent))
        rest = os.path.join(agent, file) if file else os.path.normpath(agent)
        agent = scheme + rest
    elif not scheme and agent.endswith(_PART_OF_A_FOLDER) and os.path.isfile(agent):
        folder = os.path.dirname(agent) or os.curdir
        if _scheme_for(os.listdir(folder)):
            raise InputError(f"{agent} is only a part of a checkpoint; name its folder, {folder}")
    return agent, _pinned(scheme, rest) or agent, None


def _pinned(scheme: str, path: str) -> str | None:
    """Follow a link to a checkpoint's folder now, since training moves `last` at each save."""
    path = os.path.normpath(os.path.expanduser(path))
    is_link = scheme and (os.path.islink(path) or os.path.islink(os.path.dirname(path)))
    if is_link and os.path.isdir(path) and _scheme_for(_files_in(path)) == scheme:
        return scheme + os.path.realpath(path)
    return None


def _no_such_agent(name: str) -> str:
    loaders = plugins.in_group(plugins.AGENTS)
    claimed = list(dict.fromkeys(each.suffix or each.spelling for each in loaders))
    files = [name + suffix for suffix in claimed if os.path.isfile(name + suffix)]
    hint = suggest(name, BUILT_IN) or (f" Did you mean {files[0]}?" if files else "")
    fetched = [each.spelling + name for each in plugins.in_group(plugins.SOURCES)]
    if fetched and not hint and re.fullmatch(r"[\w-]+/[\w-]+", name):
        hint = f" For a repository, write {' or '.join(fetched)}."
    return (
        f"there is no agent {name!r}.{hint} Give random, first-legal, module:name, file.py:name, "
        f"a checkpoint ({', '.join(claimed)}), or an address such as tcp://HOST:PORT."
    )


def split_scheme(agent: str) -> tuple[str, str]:
    """Return the plug-in's scheme with its colon, or "" if there is none, and what follows."""
    return _split(agent, *plugins.loader_for(agent))


def _split(agent: str, plugin: Plugin | None, rest: str) -> tuple[str, str]:
    return (plugin.spelling, rest) if plugin and not plugin.suffix else ("", agent)


def is_checkpoint(name: str) -> bool:
    """Return whether this names a file whose suffix has a plug-in."""
    plugin, _ = plugins.loader_for(name)
    return bool(plugin and plugin.suffix)


def is_folder(agent: str) -> bool:
    return agent not in BUILT_IN and os.path.isdir(os.path.expanduser(agent))


def holds_checkpoint(folder: str) -> bool:
    files = _files_in(folder)
    return bool(_scheme_for(files) or _checkpoints_among(files))


def trained_in(folder: str) -> list[str]:
    """Return the paths of a training folder's checkpoints, without any export among them."""
    files = _files_in(folder)
    found = [] if _scheme_for(files) else _checkpoints_among(files) or _steps_among(files)
    suffixes = Counter(os.path.splitext(name)[1] for name in found)
    most = max(suffixes.values(), default=0)
    return [os.path.join(folder, e) for e in found if suffixes[os.path.splitext(e)[1]] == most]


def _steps_among(files: Collection[str]) -> list[str]:
    """Return the folders that are named for a training's steps, and that a plug-in loads."""
    steps: dict[str, list[str]] = {}
    for name in files:
        if step := re.fullmatch(r"((?:checkpoints/)?\d+)/(.+)", name):
            steps.setdefault(step[1], []).append(step[2])
    return sorted((each for each in steps if _scheme_for(steps[each])), key=numbers_in_order)


def _fetched(source: Any, scheme: str, name: str) -> tuple[str, str, str]:
    path = source.path
    if not source.is_file:
        files = source.files()
        scheme, file = (scheme, "") if scheme else _within(name, files)
        path = os.path.join(path, file).rstrip("/")
    elif not scheme and not is_checkpoint(path):
        raise InputError(f"no plug-in loads {name}; `lanewise doctor` lists those that are here")
    commit, local = source.fetch(path)
    return scheme + source.pinned(commit, path), scheme + local, commit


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
    others = plugins.hooks("no_checkpoint")
    for below in _CHECKPOINTS_BELOW:
        there = (name for name in files if os.path.dirname(name) == below and name not in others)
        if found := sorted(filter(is_checkpoint, there), key=numbers_in_order):
            return found
    return []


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
