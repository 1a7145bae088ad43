"""Hash and copy what a task depends on as its run starts: the user's modules, and named files."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from lanewise.experiment.digests import Unreadable, digest_of, read_input
from lanewise.experiment.names import sha256_of
from lanewise.experiment.needs import Needs
from lanewise.experiment.objects import Fingerprint
from lanewise_lanes.errors import InputError
from lanewise_lanes.files import file_sha256
from lanewise_lanes.loading.inputs import Input, listing
from lanewise_lanes.loading.sources import follow_imports, imports_in, is_own
from lanewise_lanes.tree import leaves

_USED_THE_COPY = (
    "anything built after that used the run's copy of the original, but code that opened the "
    "path later saw the change"
)


@dataclass
class Contents:
    """The digests and copies of what a task depends on.

    A role is a part of the task, such as `env`, `wrapper 1` or `agent_arg weights`.
    """

    sha256: dict[str, str] = field(default_factory=dict)  # of each role's own file
    inputs: dict[str, str] = field(default_factory=dict)  # the digests of all else, by label
    registered: dict[str, str] = field(default_factory=dict)  # of Gymnasium's specs, by id
    packages: dict[str, str] = field(default_factory=dict)  # versions of what the modules import
    unidentified: list[str] = field(default_factory=list)
    sources: dict[str, bytes] = field(default_factory=dict)  # by path
    paths: dict[str, list[Input]] = field(default_factory=dict)  # by role

    def paths_of(self, *prefixes: str) -> tuple[Input, ...]:
        """Return the inputs of the roles that start with one of `prefixes`."""
        return tuple(
            each for role, own in self.paths.items() if role.startswith(prefixes) for each in own
        )


class Snapshot:
    """One run's view of the disk. Each file is read once, however many tasks name it."""

    def __init__(self, parent: str | None = None, outputs: Iterable[str | None] = ()) -> None:
        """Keep copies under `parent`. `outputs` are files that the run is going to write."""
        self._folder = tempfile.mkdtemp(prefix="lanewise-inputs-", dir=parent)
        streams = (os.path.realpath(f"/dev/fd/{number}") for number in (1, 2))
        self._outputs = [*streams, *map(os.path.abspath, filter(None, outputs))]
        self._inputs: dict[tuple[str, str], Input] = {}
        self._copied: dict[str, dict[str, Any]] = {}
        self.sources: dict[str, bytes] = {}

    def take(self, needs: Needs, copied: tuple[str, ...] = ("",)) -> Contents:
        """Hash all that `needs` names. Copy the data of roles with a prefix in `copied`."""
        contents = Contents()
        for role, (path, module) in needs.code.items():
            self._take_code(contents, role, path, module)
        for role, plugin in needs.plugins.items():
            self._take_modules(contents, role, [plugin.module])
        for role, name in needs.checkpoints.items():
            try:
                found = self._input(role, name, role.startswith(copied), may_be_log=False)
            except Unreadable as problem:
                raise InputError(f"{name} {problem}") from None
            contents.paths[role] = [found]
            contents.sha256[role] = digest_of(found) or ""
        for role, value in needs.arguments.items():
            self._take_paths(contents, role, _texts_in(value), role.startswith(copied))
            if role in needs.weights and role in contents.inputs:
                contents.sha256[role] = contents.inputs.pop(role)
        for role, found_in in needs.objects.items():
            self._take_object(contents, role, found_in)
        for name, spec in needs.registered.items():
            contents.registered[name] = spec.sha256
            self._take_modules(contents, "env", spec.modules)
        return contents

    def close(self) -> list[str]:
        """Remove the copies. Return a warning for each input that changed during the run."""
        warnings = []
        for found in list(self._inputs.values()):
            if found.changes():
                effect = _USED_THE_COPY if found.copy else "episodes may have used either version"
                warnings.append(f"{found.name} changed during the run; {effect}")
            if found.copy and _outline(found.copy) != self._copied.get(found.copy):
                kept = shutil.move(found.copy, tempfile.mkdtemp(prefix="lanewise-kept-"))
                warnings.append(f"what the run wrote to its copy of {found.name} is in {kept}")
        shutil.rmtree(self._folder, ignore_errors=True)
        return warnings

    def _take_code(self, contents: Contents, role: str, path: str, module: str | None) -> None:
        if not is_own(path) and module is not None:
            contents.sha256[role] = file_sha256(path)
            return self._take_modules(contents, role, [module])
        contents.sources[path] = source = self._source(path)
        contents.sha256[role] = hashlib.sha256(source).hexdigest()
        if module is None:
            self._take_modules(contents, role, imports_in(source), path)
        else:
            self._take_modules(contents, role, [module], None, path)

    def _take_modules(
        self,
        contents: Contents,
        role: str,
        names: Iterable[str],
        beside: str | None = None,
        known: str | None = None,
    ) -> None:
        imported = follow_imports(names, beside and os.path.dirname(beside), self._source)
        for module, path in sorted(imported.modules.items()):
            contents.sources[path] = source = self._source(path)
            if path not in (beside, known):
                contents.inputs[f"{role} module {module}"] = hashlib.sha256(source).hexdigest()
        for module in sorted(imported.installed - sys.stdlib_module_names):
            contents.packages.update(_versions_of(module))

    def _take_paths(self, contents: Contents, role: str, names: list[str], copies: bool) -> None:
        digests: list[str] = []
        for name in filter(_may_be_path, names):
            try:
                found = self._input(role, name, copies)
            except Unreadable as problem:
                contents.unidentified.append(f"{role} names {name}, which {problem}")
                continue
            contents.paths.setdefault(role, []).append(found)
            digests += filter(None, [digest_of(found)])
        if digests:
            contents.inputs[role] = digests[0] if len(digests) == 1 else sha256_of(digests)

    def _take_object(self, contents: Contents, role: str, found: Fingerprint) -> None:
        contents.inputs[f"{role} object"] = found.sha256
        if found.unknown:
            contents.unidentified.append(
                f"{role} holds a {found.unknown}, which cannot be looked into"
            )
        self._take_modules(contents, role, found.modules)
        # A word in the code is seldom meant as the folder that happens to have that name.
        constants = (each for each in found.constants if os.sep in each or os.path.isfile(each))
        self._take_paths(contents, f"{role} data", sorted({*found.texts, *constants}), copies=False)

    def _input(self, role: str, name: str, copies: bool, may_be_log: bool = True) -> Input:
        if (role, name) not in self._inputs:
            outputs = self._outputs if may_be_log else None
            found = self._inputs[role, name] = read_input(role, name, self._folder, copies, outputs)
            if found.copy:
                self._copied[found.copy] = _outline(found.copy)
        return self._inputs[role, name]

    def _source(self, path: str) -> bytes:
        if path not in self.sources:
            try:
                self.sources[path] = Path(path).read_bytes()
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
        return self.sources[path]


def _outline(path: str) -> dict[str, Any]:
    return {name: signature[:2] for name, signature in listing(path)}


def _texts_in(value: Any) -> list[str]:
    found = leaves(value, lambda each: isinstance(each, (dict, list, tuple)))
    return [os.fsdecode(each) for each in found if isinstance(each, (str, os.PathLike))]


def _may_be_path(text: str) -> bool:
    """Return whether the text could name an input. `/` and the system's folders cannot."""
    if not 0 < len(text) < 1024 or not text.isprintable():
        return False
    path = os.path.abspath(os.path.expanduser(text))
    is_system = (path + os.sep).startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith(
        "/dev/shm/"
    )
    return path not in ("/", "//", tempfile.gettempdir()) and not is_system


@cache
def _versions_of(module: str) -> dict[str, str]:
    """Return the versions of the installed packages that provide a top-level module."""
    with suppress(metadata.PackageNotFoundError):
        return {module.lower().replace("_", "-"): metadata.version(module)}
    return {
        name.lower().replace("_", "-"): metadata.version(name)
        for name in _providers().get(module, ())
    }


_providers = cache(metadata.packages_distributions)
