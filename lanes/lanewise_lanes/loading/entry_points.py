"""Find the plug-ins that installed packages register. docs/plugins.md has the contract.

Lanewise's own integrations are registered the same way, and the core reaches them in no other.
The driver looks once, and each job brings what it found to the lanes.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, reduce
from importlib.machinery import ModuleSpec
from itertools import chain
from operator import attrgetter
from typing import Any

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import modules, packages
from lanewise_lanes.loading.sources import OURS, top_of
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import value_class

# The groups, each with what its entry points' names are.
SIMULATORS, SUITES = "lanewise.simulators", "lanewise.suites"  # a scheme in --env
AGENTS = "lanewise.agents"  # a scheme, a suffix, or SUFFIX+FORMAT for a suffix that formats share
SERVERS = "lanewise.servers"  # the scheme of an agent's address
SOURCES = "lanewise.sources"  # the scheme of a place that checkpoints are fetched from
WRAPPERS = "lanewise.wrappers"  # a name for --wrapper
CLUSTERS = "lanewise.clusters"  # the setting that has a cluster place the lanes
COMMANDS = "lanewise.commands"  # a command
HOOKS = "lanewise.hooks"  # HOOK.PROJECT, for what the user does not ask for by name


class UnclaimedError(InputError):
    """A file has none of its suffix's formats. A sweep goes on without it."""


@value_class
class Plugin:
    """An entry point that a package has registered. Nothing is imported until `load`."""

    group: str
    name: str
    module: str
    attribute: str
    package: str
    requirements: tuple[str, ...]  # of the extra that it names, or that has its module's name

    @property
    def suffix(self) -> str:
        """The suffix of the files that it loads, or "" if it is not chosen by one."""
        return self.name.partition("+")[0].lower() if self.name.startswith(".") else ""

    @property
    def spelling(self) -> str:
        if self.group in (SERVERS, SOURCES):
            return f"{self.name}://"
        is_scheme = self.group in (SIMULATORS, SUITES, AGENTS) and not self.suffix
        return f"{self.name}:" if is_scheme else self.name

    @property
    def is_ours(self) -> bool:
        return top_of(self.module) in OURS

    def load(self) -> Any:
        """Import the entry point's object. Raises `InputError` with the reason and the fix."""
        if self in _own_objects:
            return _own_objects[self]
        doing = as_input_error(f"importing the plug-in {self.spelling} of {self.package}")
        may_reach_users_code = self.group in (SIMULATORS, SUITES, AGENTS) or not self.is_ours
        scope = modules.importing(None, [self.module]) if may_reach_users_code else nullcontext()
        with doing, self.explaining_imports(), scope:
            module = importlib.import_module(self.module)
            found = reduce(getattr, filter(None, self.attribute.split(".")), module)
        if self.is_ours:
            _own_objects[self] = found
        return found

    @contextmanager
    def explaining_imports(self) -> Iterator[None]:
        """Turn a missing module into an `InputError` with the command that installs it."""
        try:
            yield
        except ModuleNotFoundError as error:
            if not self.requirements:
                raise
            raise InputError(
                f"the plug-in {self.spelling} of {self.package} needs the module {error.name}: "
                f"pip install {shlex.join(self.requirements)}"
            ) from None


class _PublicNames:
    """Gives `lanewise.plugins` and `lanewise.adapters` to a Python that has no Lanewise.

    It is the last finder to be asked. Both modules only import names, so loading them a second
    time makes no second class.
    """

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "lanewise":
            return None
        folder = os.path.dirname(os.path.dirname(__file__))
        return importlib.util.spec_from_file_location(
            name, os.path.join(folder, "plugins.py"), submodule_search_locations=[folder]
        )


# Another package's source may change between runs. Ours does not, and looking for changes is slow.
_own_objects: dict[Plugin, Any] = {}
_from_driver: tuple[Plugin, ...] | None = None


def adopt(plugins: Sequence[Plugin]) -> None:
    """Make a process that the driver started use the driver's plug-ins, whatever its Python."""
    global _from_driver
    if _from_driver is None:
        sys.meta_path.append(_PublicNames())
    _from_driver = tuple(plugins)
    hooks.cache_clear()


def installed() -> tuple[Plugin, ...]:
    return _scan() if _from_driver is None else _from_driver


@cache
def _scan() -> tuple[Plugin, ...]:
    found: dict[str, list[Plugin]] = {}
    for description in packages.descriptions():
        if "[lanewise." not in (text := packages.read(description, "entry_points.txt")):
            continue
        if (own_name := "".join(packages.declared(description, "Name")[:1])) in found:
            continue  # an earlier one on the path hides it
        found[own_name] = []
        by_extra = _by_extra(_requirements(description))
        for group, name, value in _entry_points(text):
            target, _, named = value.partition("[")
            module, _, attribute = map(str.strip, target.partition(":"))
            extras = [named.strip(" ]"), *reversed(module.split("."))]
            needs = next(filter(None, (by_extra.get(e.replace("_", "-")) for e in extras)), ())
            found[own_name].append(Plugin(group, name, module, attribute, own_name, needs))
    return tuple(sorted(chain(*found.values()), key=attrgetter("package", "group", "name")))


def _entry_points(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the group, name and value of each that an `entry_points.txt` has in our groups."""
    group = ""
    for line in map(str.strip, text.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        if line.startswith("["):
            group = line.strip("[]")
        elif equals and group.startswith("lanewise.") and not line.startswith("#"):
            yield group, name, value


def _requirements(description: str) -> Sequence[str] | None:
    if description.endswith(".dist-info"):
        return packages.declared(description, "Requires-Dist")
    from importlib.metadata import Distribution  # an egg has a format of its own for them

    return Distribution.at(description).requires


def requirements_of(requires: Sequence[str] | None, extra: str) -> tuple[str, ...]:
    """Return the requirements in `requires` that belong to `extra`."""
    return _by_extra(requires).get(extra.replace("_", "-"), ())


def _by_extra(requires: Sequence[str] | None) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for each in requires or ():
        for extra in re.findall(r"""extra *== *['"]([^'"]+)""", each):
            found[extra] = (*found.get(extra, ()), each.partition(";")[0].strip())
    return found


def in_group(group: str) -> list[Plugin]:
    return [each for each in installed() if each.group == group]


def named(group: str, name: str) -> Plugin | None:
    """Return the plug-in that has this name, or None. Raises `InputError` if several have it."""
    matches = [each for each in in_group(group) if each.name == name]
    if len(matches) > 1:
        both = " and ".join(each.package for each in matches)
        raise InputError(
            f"the packages {both} each have a plug-in for {matches[0].spelling}; "
            f"remove all but one, as with: {removal(matches)}"
        )
    return matches[0] if matches else None


@cache
def hooks(name: str) -> tuple[Any, ...]:
    """Return what each project has registered for this hook. Only those modules are imported."""
    return tuple(each.load() for each in in_group(HOOKS) if each.name.partition(".")[0] == name)


def first_answer(name: str, *arguments: Any) -> Any:
    """Call each function of this hook until one has an answer. Return that, or None."""
    return next(filter(None, (hook(*arguments) for hook in hooks(name))), None)


def simulator_for(env: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in for the name's scheme and the rest of the name, or `(None, "")`."""
    return _by_scheme(SIMULATORS, env)


def suites_for(env: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in that lists the name's tasks and the rest of the name, or `(None, "")`."""
    return _by_scheme(SUITES, env)


def source_for(agent: str) -> Plugin | None:
    """Return the plug-in that fetches what the name stands for, or None."""
    return _by_scheme(SOURCES, agent)[0] if "://" in agent else None


def loader_for(agent: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in for the name and the name without its scheme, or `(None, "")`.

    No file is read. Where formats share a suffix, `claimant` has the last word.
    """
    plugin, rest = _by_scheme(AGENTS, agent)
    if plugin is None and isinstance(agent, str) and (sharing := loaders_of(agent)):
        return named(AGENTS, sharing[0].name), agent
    return plugin, rest


def loaders_of(path: str) -> list[Plugin]:
    """Return the plug-ins for the longest suffix of the path, that of no one format first."""
    matches = [e for e in in_group(AGENTS) if e.suffix and path.lower().endswith(e.suffix)]
    longest = max((each.suffix for each in matches), key=len, default="")
    return sorted((e for e in matches if e.suffix == longest), key=lambda each: "+" in each.name)


def claimant(plugin: Plugin, path: str) -> Plugin:
    """Return the plug-in whose `claims(path)` says that the file has its format, else `plugin`."""
    formats = [each for each in loaders_of(path) if "+" in each.name]
    if not (formats and os.path.isfile(whole := os.path.abspath(os.path.expanduser(path)))):
        return plugin
    claiming = []
    for each in formats:
        with as_input_error(f"asking the plug-in {each.name} of {each.package} about {path}"):
            if each.load().claims(whole):
                claiming.append(each)
    if len(claiming) > 1:
        both = " and ".join(f"{each.name} of {each.package}" for each in claiming)
        raise InputError(
            f"the plug-ins {both} each claim {path}; copy it to a folder that holds only the "
            "files of its own training, or remove one of them"
        )
    if not claiming and plugin in formats:
        known = ", ".join(each.name.partition("+")[2] for each in formats)
        raise UnclaimedError(
            f"{path} has none of the formats that plug-ins load from {plugin.suffix} files "
            f"({known}); check that it is whole, or give an agent of your own that loads it, as "
            "file.py:name"
        )
    return claiming[0] if claiming else plugin


def _by_scheme(group: str, name: Any) -> tuple[Plugin | None, str]:
    scheme, colon, rest = name.partition(":") if isinstance(name, str) else ("", "", "")
    plugin = named(group, scheme) if colon and not scheme.startswith(".") else None
    return plugin, rest.removeprefix("//") if plugin else ""


def removal(plugins: Sequence[Plugin]) -> str:
    """Return a command that removes one of these plug-ins, and never Lanewise itself."""
    return f"pip uninstall {max(each.package for each in plugins if each.package != 'lanewise')}"
