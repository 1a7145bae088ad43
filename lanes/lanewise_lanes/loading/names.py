"""Find the object that `module:name` or `file.py:name` names."""

from __future__ import annotations

import ast
import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from types import ModuleType
from typing import Any

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.entry_points import first_answer
from lanewise_lanes.loading.sources import is_own, module_files
from lanewise_lanes.system.faults import as_input_error

MIRROR = "LANEWISE_MIRROR"  # names a folder that stands for the root of the driver's machine

_CALL = re.compile(r"(.*?\w)\((\s*\w+\s*=.*|[^/]*)\)", re.DOTALL)


def split(name: str) -> tuple[str, str]:
    """Return the module or file, and the name within it. The first is empty without a colon."""
    if name.endswith(".py"):
        raise InputError(f"say which object of {name} to use: {name}:NAME")
    module_name, _, attribute = name.rpartition(":")
    return module_name, attribute


def split_arguments(name: str) -> tuple[str, dict[str, Any]]:
    """Return the name and the arguments in `name(key=value, ...)`. The values are literals."""
    if not (match := _CALL.fullmatch(name)):
        return name, {}
    try:
        call = ast.parse(f"f({match[2]})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args and all(k.arg for k in call.keywords):
            return match[1], {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(f"write the arguments in {name:.200} as (key=value, ...), with plain values")


def with_arguments(name: str, arguments: dict[str, Any]) -> str:
    """Return the text that `split_arguments` takes apart."""
    listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    split_arguments(text := f"{name}({listed})" if arguments else name)
    return text


def find(name: str, what: str) -> Any:
    module_name, attribute = split(name)
    return find_in(load_module(module_name, what), attribute, f"{what} {name!r}")


def find_in(module: ModuleType, attribute: str, what: str) -> Any:
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [each for each in dir(module) if not each.startswith("_")]
        hint = suggest(attribute, public) or " Check the name after the colon."
        raise InputError(f"{what}: there is no {attribute!r} in that module.{hint}") from None


def load_module(module_name: str, what: str) -> ModuleType:
    if module_name.endswith(".py"):
        path = existing_file(module_name, what)
        with as_input_error(f"importing {os.path.basename(path)}"), no_arguments():
            return modules.run_file(path)
    with (
        as_input_error(f"importing {module_name}"),
        no_arguments(),
        modules.importing(None, [module_name]),
    ):
        try:
            return importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            missing = str(error.name)
    if package := first_answer("package_of", missing):
        raise InputError(f"{what}: {module_name} needs a package: pip install {package}")
    raise InputError(
        f"{what}: there is no module {module_name!r}. Install it, or name a file as file.py:NAME."
    )


@contextmanager
def no_arguments() -> Iterator[None]:
    """Hide the command line from code that parses it, as it is hidden in a lane."""
    given, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        if len(given) > 1:  # else another thread may be restoring the real one
            sys.argv = given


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
    """Return the file behind `module:name` or `file.py:name`, or None, without running it."""
    module_name, _ = split(name)
    if module_name.endswith(".py"):
        return existing_file(module_name, what)
    return dict(module_files(module_name, None)).get(module_name) if module_name else None


def may_be_in_own_module(module_name: str, name: str) -> bool:
    """Return whether the user has this module, and `name` is not itself a file or a module's."""
    is_bare = ":" not in name and not name.endswith(".py")
    return is_bare and is_own(dict(module_files(module_name, None)).get(module_name))
