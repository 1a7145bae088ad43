"""Hash and copy what tasks depend on as a command starts: the user's modules, and named files."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any

from lanewise.experiment.digests import Unreadable, digest_of, read_input, trim_cache
from lanewise.experiment.names import sha256_of
from lanewise.experiment.needs import Code, Data, Needs
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.inputs import Input, listing
from lanewise_lanes.loading.packages import installed_versions
from lanewise_lanes.loading.sources import follow_imports, imports_in, is_own
from lanewise_lanes.system.files import file_sha256
from lanewise_lanes.value_classes import state_class

log = logging.getLogger("lanewise")

_MOST_BYTES_COPIED, _MOST_BYTES_IN_ALL = 2 << 30, 8 << 30
_USED_THE_COPY = (
    "anything built after that used the run's copy of the original, but code that opened the "
    "path later saw the change"
)


@state_class
class Contents:
    """The digests and copies of what a task depends on."""

    sha256: dict[str, str] = field(default_factory=dict)  # of each role's own file
    inputs: dict[str, str] = field(default_factory=dict)  # the digests of all else, by label
    registered: dict[str, str] = field(default_factory=dict)  # of Gymnasium's specs, by id
    packages: dict[str, str] = field(default_factory=dict)  # versions of what the modules import
    values: dict[str, str] = field(default_factory=dict)  # digests of modules' computed values
    unidentified: list[str] = field(default_factory=list)
    sources: dict[str, bytes] = field(default_factory=dict)  # by path
    paths: dict[str, list[Input]] = field(default_factory=dict)  # by role
    made_weights: list[str] = field(default_factory=list)  # named, but an earlier run wrote them
    journal: str | None = None  # where the run's processes note the other files that they open

    def paths_of(self, *prefixes: str) -> tuple[Input, ...]:
        """Return the inputs of the roles that start with one of `prefixes`."""
        return tuple(
            each for role, own in self.paths.items() if role.startswith(prefixes) for each in own
        )


class Snapshot:
    """One command's view of the disk. Each file is read once, however many runs name it."""

    def __init__(self, parent: str | None = None, outputs: Iterable[str | None] = ()) -> None:
        """Keep copies under `parent`. `outputs` are files that the command is going to write."""
        self.folder = tempfile.mkdtemp(prefix="lanewise-inputs-", dir=parent)
        self.first_seen: dict[str, str] = {}  # the digests of files that were opened later, by path
        self.written: set[str] = set()  # by the user's code
        streams = (os.path.realpath(f"/dev/fd/{number}") for number in (1, 2))
        self._outputs = [*streams, *map(os.path.abspath, filter(None, outputs))]
        self._room = min(_MOST_BYTES_IN_ALL, shutil.disk_usage(self.folder).free // 4)
        self._inputs: dict[tuple[str, str], Input] = {}
        self._copied: dict[str, dict[str, Any]] = {}
        self._sources: dict[str, bytes] = {}

    def take(self, needs: Needs, copied: tuple[str, ...] = ("",)) -> Contents:
        """Hash all that `needs` names. Copy the data of roles with a prefix in `copied`."""
        contents = Contents(registered=dict(needs.registered), values=dict(needs.values.computed))
        for code in needs.code:
            self._take_code(contents, code)
        for data in needs.data:
            self._take_data(contents, data, data.can_be_copied and data.role.startswith(copied))
        for role, found in needs.objects.items():
            contents.inputs[f"{role} object"] = found.sha256
            if found.unknown:
                contents.unidentified.append(
                    f"{role} holds a {found.unknown}, which cannot be looked into"
                )
        contents.inputs.update(needs.values.changed)
        return contents

    def changes(self, inputs: Iterable[Input]) -> Iterator[str]:
        """Yield a warning for each of the inputs that has changed, or whose copy was written to."""
        for found in dict.fromkeys(inputs):
            if found.changes():
                effect = _USED_THE_COPY if found.copy else "episodes may have used either version"
                yield f"{found.name} changed during the run; {effect}"
            if found.copy and (outline := _outline(found.copy)) != self._copied[found.copy]:
                self._copied[found.copy] = outline
                keep = shutil.copytree if os.path.isdir(found.copy) else shutil.copy2
                kept = os.path.join(
                    tempfile.mkdtemp(prefix="lanewise-kept-"), os.path.basename(found.copy)
                )
                with suppress(FileNotFoundError):
                    keep(found.copy, kept)
                    yield f"what the run wrote to its copy of {found.name} is in {kept}"

    def close(self) -> None:
        """Remove the copies, but for what the user's code has written to them."""
        for warning in self.changes(e for e in self._inputs.values() if self._is_written(e)):
            log.warning("%s", warning)
        if self._inputs or self.first_seen:
            trim_cache(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_written(self, found: Input) -> bool:
        return found.copy is not None and _outline(found.copy) != self._copied[found.copy]

    def _take_code(self, contents: Contents, code: Code) -> None:
        role, modules = code.role, code.modules
        if code.file and modules and not is_own(code.file):
            contents.sha256[role] = file_sha256(code.file)
        elif code.file:
            contents.sources[code.file] = source = self._source(code.file)
            contents.sha256[role] = hashlib.sha256(source).hexdigest()
            modules = modules or imports_in(source)
        imported = follow_imports(modules, code.folder, self._source)
        for module, path in sorted(imported.modules.items()):
            contents.sources[path] = source = self._source(path)
            if path != code.file:
                contents.inputs[f"{role} module {module}"] = hashlib.sha256(source).hexdigest()
        for module in sorted(imported.installed - sys.stdlib_module_names):
            contents.packages.update(_versions_of(module))

    def _take_data(self, contents: Contents, data: Data, copies: bool) -> None:
        digests: list[str] = []
        for name in data.names if data.is_checkpoint else filter(_may_be_path, data.names):
            try:
                found = self._input(data, name, copies)
            except Unreadable as problem:
                if data.is_checkpoint:
                    raise InputError(f"{name} {problem}") from None
                contents.unidentified.append(f"{data.role} names {name}, which {problem}")
                continue
            contents.paths.setdefault(data.role, []).append(found)
            if data.is_weights and found.logs:
                contents.made_weights.append(found.path)
            digests += filter(None, [digest_of(found)])
        if digests:
            own = contents.sha256 if data.is_checkpoint or data.is_weights else contents.inputs
            own[data.role] = digests[0] if len(digests) == 1 else sha256_of(digests)

    def _input(self, data: Data, name: str, copies: bool) -> Input:
        if (key := (data.role, name)) not in self._inputs:
            room = min(self._room, _MOST_BYTES_COPIED) if copies else -1
            outputs = None if data.is_checkpoint else self._outputs
            found = read_input(data.role, name, self.folder, room, outputs)
            if found.copy:
                self._copied[found.copy] = outline = _outline(found.copy)
                self._room -= sum(size for size, _ in outline.values())
            self._inputs[key] = found
        return self._inputs[key]

    def _source(self, path: str) -> bytes:
        if path not in self._sources:
            try:
                self._sources[path] = Path(path).read_bytes()
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
        return self._sources[path]


def _outline(path: str) -> dict[str, Any]:
    return {name: signature[:2] for name, signature in listing(path)}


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
    versions = installed_versions([module]) or installed_versions(_providers().get(module, ()))
    return {name.lower().replace("_", "-"): version for name, version in versions.items()}


@cache
def _providers() -> Mapping[str, list[str]]:
    from importlib import metadata  # most modules have the name of their package

    return metadata.packages_distributions()
