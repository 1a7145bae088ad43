"""Find the object that `module:name` or `file.py:name` names."""

from __future__ import annotations

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from functools import reduce
from types import ModuleType
from typing import Any

from lanewise_lanes.causes import as_input_error
from lanewise_lanes.errors import InputError, suggest

MIRROR = "LANEWISE_MIRROR"  # names a folder that stands for the root of the driver's machine

_loaded_files: dict[str, tuple[str, ModuleType]] = {}


def split(name: str) -> tuple[str, str]:
    """The module or file, and the name within it. The first is empty if there is no colon."""
    if name.endswith(".py"):
        raise InputError(f"say which object of {name} to use: {name}:NAME")
    place, _, attribute = name.rpartition(":")
    return place, attribute


def find(name: str, what: str) -> Any:
    place, attribute = split(name)
    return find_in(load_module(place, what), attribute, f"{what} {name!r}")


def find_in(module: ModuleType, attribute: str, what: str) -> Any:
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [each for each in dir(module) if not each.startswith("_")]
        hint = suggest(attribute, public) or " Check the name after the colon."
        raise InputError(f"{what}: there is no {attribute!r} in that module.{hint}") from None


def load_module(place: str, what: str) -> ModuleType:
    if place.endswith(".py"):
        return _load_file(existing_file(place, what))
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with as_input_error(f"importing {place}"):
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise
    raise InputError(
        f"{what}: there is no module {place!r}. Install it, or name a file as file.py:NAME."
    )


def existing_file(path: str, what: str) -> str:
    whole = os.path.abspath(os.path.expanduser(path))
    if MIRROR in os.environ and os.path.isfile(copy := os.environ[MIRROR] + whole):
        return copy
    if not os.path.isfile(whole):
        folder, name = os.path.split(whole)
        hint = suggest(name, os.listdir(folder)) if os.path.isdir(folder) else ""
        raise InputError(f"{what}: there is no file {path}.{hint or ' Check the path.'}")
    return whole


def source_file(name: str, what: str) -> str | None:
    """The file behind `module:name` or `file.py:name`, found without running any of it."""
    place, _ = split(name)
    if place.endswith(".py"):
        return existing_file(place, what)
    spec, folders = None, [*sys.path, os.getcwd()]
    for part in place.split(".") if place else ():
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec and spec.origin and os.path.isfile(spec.origin) else None


def file_sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _load_file(path: str) -> ModuleType:
    """Runs the file once, and again if it was edited, as it may be under a warm lane."""
    version = file_sha256(path)
    if path in _loaded_files and _loaded_files[path][0] == version:
        return _loaded_files[path][1]
    folder, file_name = os.path.split(path)
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    name = file_name[: -len(".py")].replace(".", "_")
    known = sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    if known is None or known.origin != path:
        name = f"{name}_{version[:8]}"
    module = ModuleType(name)
    module.__file__ = path
    module.__spec__ = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module
    # Compiled here because cached bytecode misses an edit of the same size in the same second.
    with as_input_error(f"importing {file_name}"), open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), module.__dict__)
    _loaded_files[path] = version, module
    return module
