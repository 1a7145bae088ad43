"""Find the versions of the installed packages that this process has imported.

`importlib.metadata` would take most of a second to tell which package provides a module.
"""

from __future__ import annotations

import os
import re
import sys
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


def providers_in(folder: str) -> dict[str, dict[str, str]]:
    """Return the names and versions of the folder's packages, by the modules that they provide."""
    with suppress(OSError, TypeError):
        return _providers_in(os.path.abspath(folder), os.stat(folder).st_mtime_ns)
    return {}


@lru_cache(maxsize=64)
def _providers_in(folder: str, changed: int) -> dict[str, dict[str, str]]:
    entries = set(os.listdir(folder))
    providers: dict[str, dict[str, str]] = {}
    for entry in entries:
        stem, suffix = os.path.splitext(entry)
        if suffix not in (".dist-info", ".egg-info"):
            continue
        name, _, version = stem.lower().partition("-")
        path = os.path.join(folder, entry)
        if suffix == ".egg-info":
            version = "".join(_found_in(path, "PKG-INFO", r"^Version: (\S+)")[:1])
        if not version:
            continue
        modules = {name}  # which is all that some editable installs tell
        if name not in entries and f"{name}.py" not in entries:
            modules.update(
                _found_in(path, "top_level.txt", r"^\w+$")
                or _found_in(path, "RECORD", r"^(\w+)(?:/__init__\.py,|\.py,|\.\S*so,)")
            )
        for module in modules:
            providers.setdefault(module, {})[re.sub(r"[_.]", "-", name)] = version
    return providers


def _found_in(folder: str, name: str, pattern: str) -> list[str]:
    with suppress(OSError), open(os.path.join(folder, name), errors="replace") as file:
        return re.findall(pattern, file.read(), re.MULTILINE)
    return []
