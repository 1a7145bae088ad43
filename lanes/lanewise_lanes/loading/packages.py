"""Read what installed packages say of themselves, and find those that this process has imported.

`importlib.metadata` would take most of a second to tell which package provides a module, and a
tenth of a run's start to give the entry points and a few versions.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

# These carry Lanewise's own messages and output, and change no episode.
_PLUMBING = frozenset(
    {"anyio", "click", "cloudpickle", "jinja2", "lanewise", "lanewise_lanes", "markupsafe"}
    | {"msgpack", "msgspec", "psutil", "pygments", "rich", "threadpoolctl", "uvloop", "zmq"}
)


class LoadedPackages:
    def __init__(self) -> None:
        self._seen = set(_PLUMBING)
        self._modules_seen = 0

    def news(self) -> dict[str, str]:
        """Return the version of each package that has been imported since the last call."""
        if self._modules_seen == len(sys.modules):
            return {}
        names = list(sys.modules)
        self._modules_seen = len(names)
        new = {name for name in names if "." not in name and name[:1] != "_"} - self._seen
        if not new:
            return {}
        self._seen |= new
        versions: dict[str, str] = {}
        for folder in list(sys.path):
            providers = providers_in(folder)
            for module in new & providers.keys():
                versions.update(providers[module])
            new -= providers.keys()
        return dict(sorted(versions.items()))


def descriptions() -> Iterator[str]:
    """Yield the path of each installed package's metadata, in the order of `sys.path`."""
    for folder in list(sys.path):
        yield from (path for _, path in _packages_in(*_stamped(folder)))


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these that is installed. The first on the path counts."""
    paths: dict[str, str] = {}
    for folder in reversed(sys.path):
        paths.update(_packages_in(*_stamped(folder)))
    return {
        package: version
        for package in packages
        if (path := paths.get(_normal(package)))
        for version in declared(path, "Version")[:1]
    }


def declared(description: str, field: str) -> list[str]:
    """Return each value that a package's metadata gives to a field, such as `Name`."""
    text = read(description, "METADATA") or read(description, "PKG-INFO") or read(description)
    return re.findall(rf"^{field}: *(.*\S)", text.partition("\n\n")[0], re.MULTILINE)


def read(*path: str) -> str:
    """Return a file of a package's metadata, or "" if it has no such file."""
    try:
        with open(os.sep.join(path), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def providers_in(folder: str) -> dict[str, dict[str, str]]:
    """Return the names and versions of the folder's packages, by the modules that they provide."""
    return _providers_in(*_stamped(folder)) if folder else {}


def _stamped(folder: str) -> tuple[str, int]:
    """Return a key under which to remember a folder, until a package comes or goes."""
    with suppress(OSError, TypeError):
        return os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns
    return "", 0


@lru_cache(maxsize=64)
def _entries(folder: str, changed: int) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(os.listdir(folder))
    return frozenset()


@lru_cache(maxsize=64)
def _packages_in(folder: str, changed: int) -> list[tuple[str, str]]:
    """Return the name of each of the folder's packages, and the path of its metadata."""
    found = []
    for entry in _entries(folder, changed):
        if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
            stem = os.path.basename(folder) if entry == "EGG-INFO" else entry.rpartition(".")[0]
            found.append((_normal(stem.partition("-")[0]), folder + os.sep + entry))
    return sorted(found)


def _normal(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


@lru_cache(maxsize=64)
def _providers_in(folder: str, changed: int) -> dict[str, dict[str, str]]:
    entries = _entries(folder, changed)
    providers: dict[str, dict[str, str]] = {}
    for package, path in _packages_in(folder, changed):
        stem, suffix = os.path.splitext(os.path.basename(path))
        name, _, version = stem.lower().partition("-")
        if suffix != ".dist-info":
            version = "".join(declared(path, "Version")[:1])
        if not version:
            continue
        modules = {name}  # which is all that some editable installs tell
        if name not in entries and f"{name}.py" not in entries:
            modules.update(
                _found_in(path, "top_level.txt", r"^\w+$")
                or _found_in(path, "RECORD", r"^(\w+)(?:/__init__\.py,|\.py,|\.\S*so,)")
            )
        for module in modules:
            providers.setdefault(module, {})[package] = version
    return providers


def _found_in(description: str, name: str, pattern: str) -> list[str]:
    return re.findall(pattern, read(description, name), re.MULTILINE)
