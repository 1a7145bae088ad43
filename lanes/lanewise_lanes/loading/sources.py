"""Find the user's own modules that some code imports, without running any of it."""

from __future__ import annotations

import ast
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from lanewise_lanes.value_classes import value_class

OURS = ("lanewise", "lanewise_lanes")
INSTALLED = tuple(
    resolve(folder) + os.sep
    for folder in (
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
    for resolve in (os.path.abspath, os.path.realpath)
)
_SITE_FOLDERS = (f"{os.sep}site-packages", f"{os.sep}dist-packages")
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w./-]*")

added_paths: list[str] = []  # the entries of `sys.path` that are there for a named file's sake


@value_class
class Imported:
    """What some code imports, directly or through the user's other modules."""

    modules: dict[str, str] = field(default_factory=dict)  # the user's own files, by module name
    installed: set[str] = field(default_factory=set)  # the top-level names of the others


def is_own(path: str | None, name: str = "") -> bool:
    """Return whether the file is the user's: not Python's, an installed package's or ours."""
    return bool(path and os.path.isabs(path) and not is_installed(path)) and (
        top_of(name) not in OURS
    )


def is_installed(path: str) -> bool:
    """Return whether the path lies where this Python, or one that it borrows from, installs."""
    path += os.sep
    return path.startswith(INSTALLED) or (
        f"-packages{os.sep}" in path
        and any(
            path.startswith(folder + os.sep) and folder.endswith(_SITE_FOLDERS)
            for folder in map(os.path.normpath, sys.path)
        )
    )


def environ() -> dict[str, str]:
    """Return `os.environ`, less the name of the current test, which no user's code has set."""
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def top_of(name: str) -> str:
    return name.partition(".")[0]


def location(spec: ModuleSpec | None) -> str | None:
    """Return a module's file, or the first folder of a package that has no `__init__.py`."""
    if spec is None:
        return None
    return (
        spec.origin
        if spec.has_location
        else next(iter(spec.submodule_search_locations or ()), None)
    )


def base_path() -> list[str]:
    """Return `sys.path` without the entries that were added for named files."""
    return [entry for entry in sys.path if entry not in added_paths]


def find_spec(name: str, path: Iterable[str], folder: str | None = None) -> ModuleSpec | None:
    """Ask Python's finders. A module in `folder` wins over the user's others of that name."""
    spec, entries = None, list(path)
    for finder in sys.meta_path:
        if finder is PathFinder:
            spec = PathFinder.find_spec(name, entries)
        elif hasattr(finder, "find_spec") and top_of(type(finder).__module__) not in OURS:
            spec = finder.find_spec(name, entries if "." in name else None)
        if spec is not None:
            break
    if folder and (spec is None or is_own(location(spec), name)):
        sibling = PathFinder.find_spec(name, [folder])
        if sibling and (sibling.has_location or not (spec and spec.has_location)):
            return sibling
    return spec


def module_files(
    name: str, folder: str | None, specs: dict[str, ModuleSpec | None] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the name and file of each module that importing `name` runs, packages first.

    Calls that share `specs` look for each package once.
    """
    specs, module = {} if specs is None else specs, ""
    inside: list[str] | None = None
    for part in name.split("."):
        module = part if inside is None else f"{module}.{part}"
        if module not in specs and inside is None:
            specs[module] = find_spec(part, [*base_path(), os.getcwd()], folder)
        elif module not in specs:
            specs[module] = PathFinder.find_spec(part, inside)
        if (spec := specs[module]) is None:
            return
        if spec.has_location and spec.origin and os.path.isfile(spec.origin):
            yield module, os.path.abspath(spec.origin)
        inside = list(spec.submodule_search_locations or ())


def follow_imports(
    names: Iterable[str], folder: str | None, read: Callable[[str], bytes]
) -> Imported:
    """Return all that importing `names` would import. Modules in `folder` come first."""
    found, waiting, seen = Imported(), list(names), set()
    specs: dict[str, ModuleSpec | None] = {}
    while waiting:
        if (name := waiting.pop()) in seen or top_of(name) in (
            *OURS,
            *found.installed,
            "__main__",
        ):
            continue
        seen.add(name)
        for module, path in module_files(name, folder, specs):
            if not is_own(path):
                found.installed.add(top_of(module))
                break
            if module not in found.modules:
                found.modules[module] = path
                waiting += imports_in(read(path), package_of(module, path))
    return found


def package_of(module: str, path: str) -> str:
    return module if Path(path).stem == "__init__" else module.rpartition(".")[0]


def imports_in(source: bytes, package: str = "", only_late: bool = False) -> tuple[str, ...]:
    """Return every name that the source may import; with `only_late`, only within functions."""
    found = _imports_in(source, package)
    return tuple(name for name, is_late in found.items() if is_late or not only_late)


@lru_cache(4096)
def _imports_in(source: bytes, package: str) -> dict[str, bool]:
    """Return each name, and whether some function imports it."""
    try:
        nodes: list[tuple[ast.AST, bool]] = [(ast.parse(source), False)]
    except (SyntaxError, ValueError, RecursionError):
        return {}  # importing it will say what is wrong, unless it is a compiled module
    found: dict[str, bool] = {}
    for node, is_late in nodes:  # which grows
        for name in _names_in(node, package):
            found[name] = is_late or found.get(name, False)
        is_inside = is_late or isinstance(node, _FUNCTIONS)
        nodes += [(child, is_inside) for child in ast.iter_child_nodes(node)]
    return found


def entry_point_module(text: object) -> str | None:
    """Return the module of a `module:name` string, or None if `text` is not one."""
    found = _ENTRY_POINT.fullmatch(text) if isinstance(text, str) else None
    return found[1] if found else None


def _names_in(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        above = package.rsplit(".", node.level - 1)[0] if node.level else ""
        module = ".".join(filter(None, [above, node.module]))
        return [module, *(f"{module}.{alias.name}" for alias in node.names)] if module else []
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if called in ("import_module", "__import__") and str(node.args[0].value)[:1].isalpha():
            return [str(node.args[0].value)]
    named = entry_point_module(node.value) if isinstance(node, ast.Constant) else None
    return [named] if named else []
