"""Find the plug-ins that installed packages register: simulators, their suites, and agents.

An entry point's name is a scheme, as in `weiss:DECK`, or for agents also a suffix, as in `.zip`.
Lanewise's own plug-ins are registered the same way. docs/plugins.md has the contract.
"""

from __future__ import annotations

import importlib
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import modules
from lanewise_lanes.system.faults import as_input_error

SIMULATORS, SUITES, AGENTS = "lanewise.simulators", "lanewise.suites", "lanewise.agents"


@dataclass(frozen=True)
class Plugin:
    """An entry point that a package has registered. Nothing is imported until `load`."""

    group: str
    name: str
    module: str
    attribute: str
    package: str
    requirements: tuple[str, ...]  # of the package's extra that has the module's name

    @property
    def spelling(self) -> str:
        return self.name if self.name.startswith(".") else f"{self.name}:"

    def load(self) -> Any:
        """Import the entry point's object. Raises `InputError` with the reason and the fix."""
        if self in _own_objects:
            return _own_objects[self]
        doing = as_input_error(f"importing the plug-in {self.spelling} of {self.package}")
        with doing, self.explaining_imports(), modules.importing(None, [self.module]):
            module = importlib.import_module(self.module)
            found = reduce(getattr, filter(None, self.attribute.split(".")), module)
        if self.module.startswith("lanewise_lanes."):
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


# Another package's source may change between runs. Ours does not, and looking for changes is slow.
_own_objects: dict[Plugin, Any] = {}
_from_driver: Sequence[Plugin] | None = None
_has_own = True


def adopt(plugins: Sequence[Plugin], has_own: bool) -> None:
    """Make a lane use its job's plug-ins and, if `has_own`, those of its own Python too."""
    global _from_driver, _has_own
    _from_driver, _has_own = plugins, has_own


@cache
def installed() -> tuple[Plugin, ...]:
    from importlib import metadata  # a lane seldom needs it

    found: dict[tuple[str, str, str], Plugin] = {}
    for package in metadata.distributions():
        for entry in package.entry_points:
            if entry.group in (SIMULATORS, SUITES, AGENTS):
                module, _, attribute = entry.value.partition("[")[0].partition(":")
                parts = reversed(module.strip().split("."))
                extras = (requirements_of(package.requires, part) for part in parts)
                extra = next(filter(None, extras), ())
                names = entry.group, entry.name, module.strip(), attribute.strip()
                plugin = Plugin(*names, package.metadata["Name"], extra)
                found.setdefault((plugin.package, plugin.group, plugin.name), plugin)
    return tuple(found[key] for key in sorted(found))


def requirements_of(requires: Sequence[str] | None, extra: str) -> tuple[str, ...]:
    """Return the requirements in `requires` that belong to `extra`."""
    marker = rf"""extra *== *['"]{re.escape(extra.replace("_", "-"))}['"]"""
    return tuple(
        each.partition(";")[0].strip() for each in requires or () if re.search(marker, each)
    )


def simulator_for(env: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in for the name's scheme and the rest of the name, or `(None, "")`."""
    return _plugin_for(SIMULATORS, env) if isinstance(env, str) and ":" in env else (None, "")


def suites_for(env: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in that lists the name's tasks and the rest of the name, or `(None, "")`."""
    return _plugin_for(SUITES, env) if isinstance(env, str) and ":" in env else (None, "")


def loader_for(agent: Any) -> tuple[Plugin | None, str]:
    """Return the plug-in for the name and the name without its scheme, or `(None, "")`."""
    may_match = isinstance(agent, str) and (":" in agent or "." in agent)
    return _plugin_for(AGENTS, agent) if may_match else (None, "")


def _plugin_for(group: str, name: str) -> tuple[Plugin | None, str]:
    matches = _matching(_from_driver or (), group, name)
    matches = matches or _matching(installed() if _has_own else (), group, name)
    if not matches:
        return None, ""
    if rivals := [each for each in matches[1:] if each.name == matches[0].name]:
        raise InputError(conflict([matches[0], *rivals]))
    is_scheme = not matches[0].name.startswith(".")
    return matches[0], name.partition(":")[2].removeprefix("//") if is_scheme else name


def _matching(plugins: Sequence[Plugin], group: str, name: str) -> list[Plugin]:
    """Return the plug-ins that match the name: schemes if any, else suffixes, longest first."""
    own = [each for each in plugins if each.group == group]
    schemes = [each for each in own if name.startswith(f"{each.name}:")]
    suffixes = [e for e in own if e.name.startswith(".") and name.lower().endswith(e.name.lower())]
    return schemes or sorted(suffixes, key=lambda each: -len(each.name))


def conflict(plugins: Sequence[Plugin]) -> str:
    packages = [each.package for each in plugins]
    return (
        f"the packages {' and '.join(packages)} each have a plug-in for {plugins[0].spelling}; "
        f"remove all but one, as with: {removal(plugins)}"
    )


def removal(plugins: Sequence[Plugin]) -> str:
    """Return a command that removes one of these plug-ins, and never Lanewise itself."""
    return f"pip uninstall {max(each.package for each in plugins if each.package != 'lanewise')}"
