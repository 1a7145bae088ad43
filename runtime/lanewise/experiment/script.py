"""Find the values that a script has changed in its own modules, which a lane imports anew.

A module's source shows the value of a literal, so a change to one is certain. A computed value may
or may not have been changed: it is sent along, and a lane takes it only if its own differs.
"""

from __future__ import annotations

import ast
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field, is_dataclass
from enum import Enum
from functools import lru_cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from lanewise.experiment.objects import as_data, fingerprint
from lanewise.settings import Settings
from lanewise_lanes.loading.job import PICKLE_PROTOCOL
from lanewise_lanes.loading.modules import (
    changed_since_start,
    programs_among,
    refuse_value,
    source_of,
)
from lanewise_lanes.loading.sources import is_own
from lanewise_lanes.system.threads import thread_variables
from lanewise_lanes.value_classes import value_class

_MOST_BYTES = 64 << 20  # of a computed value
_OF_ONE_PROCESS = frozenset(
    {"getpid", "gethostname", "time", "monotonic", "perf_counter", "now", "strftime", "uuid4"}
    | {"mkdtemp", "mkstemp", "CUDA_VISIBLE_DEVICES", *thread_variables(1)}
)
_OF_THE_PLACE = frozenset({"environ", "getenv", "__file__", "getcwd", "cwd", "home"})
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

_imported_from: WeakKeyDictionary[ModuleType, tuple[Any, bytes | None]] = WeakKeyDictionary()


@value_class
class ScriptValues:
    """What lanes must set in the modules that they import. Only digests are ever stored."""

    pickles: dict[str, dict[str, bytes]] = field(default_factory=dict)  # by path, and by name
    changed: dict[str, str] = field(default_factory=dict)  # digests, by `ROLE value module.name`
    computed: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


@value_class
class _Source:
    """What a module's source says of its names. Those of a class are dotted."""

    literals: dict[str, Any] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)  # that no decorator replaces
    imported: dict[str, str] = field(default_factory=dict)  # each one's name where it is from
    made_from: dict[str, set[str]] = field(default_factory=dict)  # the words in its statements
    own_state: set[str] = field(default_factory=set)  # caches, and flags of a first use


def script_modules() -> dict[str, ModuleType]:
    """Return the user's modules that the embedding program has imported, by path."""
    return {str(module.__file__): module for module in programs_among(sys.modules).values()}


def script_values(roles: Mapping[ModuleType, str], settings: Settings) -> ScriptValues:
    """Return the values that a new import may not give, for modules that each have a role."""
    found, left_to_lanes = ScriptValues(), _OF_ONE_PROCESS | set(settings.env_var or ())
    if settings.ray:  # a node may keep the files elsewhere
        left_to_lanes |= {"__file__"}
    for module, role in roles.items():
        path = str(module.__file__)
        imported = _source_as_imported(module, path)
        source, stale = _read(imported or source_of(path)), []
        for name, value in _members(module, module.__name__):
            words, whole = source.made_from.get(name, set()), f"{module.__name__}.{name}"
            is_changed, label = _is_changed(name, value, source, path), f"{role} value {whole}"
            if is_changed is False or name.rpartition(".")[2] in source.own_state:
                continue
            if is_changed and imported is None:
                stale.append(name)
            elif is_changed:
                pickled = _pickled(value, settings) or pickle.dumps(_Refusal(whole))
                found.pickles.setdefault(path, {})[name] = pickled
                found.changed[label] = _digest(value)
                found.remarks.append(f"using {whole} as this program has set it")
            elif imported == source_of(path) and not words & left_to_lanes:
                with suppress(RecursionError):
                    if _size_as_data(value) <= _MOST_BYTES and (data := _pickled(value, settings)):
                        found.pickles.setdefault(path, {})[name] = data
                        if not words & _OF_THE_PLACE:
                            found.computed[label] = _digest(value)
        if stale:
            found.remarks.append(
                f"{path} was edited after this program imported it, so {', '.join(stale):.200} "
                "comes from the file; to set a value yourself, reload the module first"
            )
    return found


def _digest(value: Any) -> str:
    """Return the value's digest, unless it may be a password, which that would help to guess."""
    is_variable = isinstance(value, str) and len(value) >= 8 and value in os.environ.values()
    return "from os.environ" if is_variable else fingerprint(value).sha256


def _source_as_imported(module: ModuleType, path: str) -> bytes | None:
    """Return the source that the program ran, or None if it was edited before we first looked."""
    if module not in _imported_from or _imported_from[module][0] is not module.__spec__:
        is_edited = False
        with suppress(OSError, TypeError):  # an import after the edit would have renewed this
            compiled = os.path.getmtime(vars(module).get("__cached__", ""))
            is_edited = compiled < os.path.getmtime(path) and changed_since_start(path)
        _imported_from[module] = module.__spec__, None if is_edited else source_of(path)
    return _imported_from[module][1]


def _members(owner: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a module's values, those of its classes, and its functions' default arguments."""
    for name, value in list(vars(owner).items()):
        is_function = type(value) is FunctionType
        if name.startswith("__") and name.endswith("__") and not is_function:
            continue
        yield prefix + name, value
        if is_function and any(_may_be_shared(each) for each in value.__defaults__ or ()):
            yield f"{prefix}{name}.__defaults__", value.__defaults__
        elif _is_class_at(value, module, prefix + name):
            yield from _members(value, module, f"{prefix}{name}.")


def _is_class_at(value: Any, module: str, name: str) -> bool:
    is_class = issubclass(type(value), type) and not issubclass(value, (Enum, tuple))
    return is_class and (value.__module__, value.__qualname__) == (module, name)


def _may_be_shared(value: Any) -> bool:
    return isinstance(value, (dict, list, SimpleNamespace)) or is_dataclass(value)


def _is_changed(name: str, value: Any, source: _Source, path: str) -> bool | None:
    """Return whether the value differs from what the source gives, or None if it does not show."""
    if name in source.literals:
        literal = source.literals[name]
        if isinstance(literal, (dict, list, set)) and _holds_code(value):
            return False  # a registry, which imports fill
        with suppress(ValueError):  # it holds an array
            return type(value) is not type(literal) or value != literal
        return True
    if name in source.functions:
        code = getattr(value, "__code__", None)
        where = code and (code.co_filename, code.co_name)
        return where != (path, name.rpartition(".")[2]) and type(value) is not staticmethod
    if isinstance(value, (type, FunctionType)):
        return value.__module__ == "__main__"
    if name in source.imported and not isinstance(value, ModuleType):
        modules = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
        others = (each for each in modules if each.get("__file__") != path)
        if any(each.get(source.imported[name], each) is value for each in others):
            return False
    return None


def _holds_code(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, (dict, list, set)) and any(
        callable(each) and getattr(each, "__module__", "") != "__main__" for each in items
    )


def _size_as_data(value: Any) -> float:
    """Return about how many bytes the value holds, or infinity if it is more than data."""
    kind = type(value)
    if value is None or isinstance(value, (int, float, complex, Enum, os.PathLike, np.generic)):
        return 64
    if isinstance(value, (str, bytes, np.ndarray)) or kind.__name__ in ("Tensor", "Parameter"):
        return 64 + (value.nbytes if hasattr(value, "nbytes") else len(value))
    if isinstance(value, (dict, list, tuple, set, frozenset)):
        total = 0.0
        for each in value.items() if isinstance(value, dict) else value:
            if (total := total + _size_as_data(each)) > _MOST_BYTES:
                break
        return total
    from argparse import Namespace  # only a script's own values come here

    is_users = is_own(getattr(sys.modules.get(kind.__module__), "__file__", None))
    has_fields = is_users or is_dataclass(kind) or isinstance(value, (SimpleNamespace, Namespace))
    is_known = kind.__module__.startswith(("torch.nn.", "gymnasium.spaces."))
    if (has_fields or is_known) and hasattr(value, "__dict__") and not isinstance(value, type):
        return _size_as_data(vars(value))
    return 64 if isinstance(value, np.dtype) else np.inf


def _pickled(value: Any, settings: Settings) -> bytes | None:
    with suppress(Exception):  # whatever the user's __reduce__ raises
        if settings.lane_python:
            as_data(value, "lanes in another Python")
            return pickle.dumps(value, PICKLE_PROTOCOL)
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    return None


@value_class
class _Refusal:
    """Stands for a value that cannot be copied. Only a lane that imports its module is stopped."""

    name: str

    def __reduce__(self) -> Any:
        return refuse_value, (self.name,)


@lru_cache(1024)
def _read(text: bytes) -> _Source:
    source = _Source()
    with suppress(SyntaxError, ValueError, RecursionError):  # importing it will say what is wrong
        _read_body((tree := ast.parse(text)).body, "", source)
        literals = {name.rpartition(".")[2]: each for name, each in source.literals.items()}
        for function in (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)):
            source.own_state.update(_state_of(function, literals))
    return source


def _read_body(body: list[ast.stmt], prefix: str, source: _Source) -> None:
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            _read_body(statement.body, f"{prefix}{statement.name}.", source)
            continue
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            continue
        nodes = list(_run_on_import(statement))
        words = {word for node in nodes if (word := _word(node))}
        words = words.union(*(source.made_from.get(word, ()) for word in words))
        for node in nodes:
            name = prefix + _word(node)
            is_first = name not in source.made_from
            is_set = isinstance(node, (*_FUNCTIONS, ast.alias)) or _is_stored(node)
            if is_set:
                source.made_from.setdefault(name, set()).update(words)
            # A statement that only mentions a container may still fill it.
            if is_set or isinstance(source.literals.get(name), (dict, list, set)):
                source.literals.pop(name, None)
                source.functions.discard(name)
            if isinstance(node, ast.Attribute) and _is_stored(node):
                source.literals.pop(ast.unparse(node), None)
                source.functions.discard(ast.unparse(node))
            elif isinstance(node, ast.alias):
                source.imported[name] = node.name
            elif is_first and node is statement and isinstance(node, ast.FunctionDef):
                source.functions.update([] if node.decorator_list else [name])
            elif is_first and is_set and node in _targets(statement):
                with suppress(ValueError, TypeError):
                    source.literals[name] = ast.literal_eval(getattr(statement, "value", ""))


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.AnnAssign):
        return [statement.target]
    return statement.targets if isinstance(statement, ast.Assign) else []


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _FUNCTIONS):
        for child in ast.iter_child_nodes(node):
            yield from _run_on_import(child)


def _state_of(function: ast.AST, literals: Mapping[str, Any]) -> Iterator[str]:
    """Yield the names that start empty, and that the function fills, or both tests and sets."""
    nodes = list(ast.walk(function))
    tests = [node.test for node in nodes if isinstance(node, (ast.If, ast.IfExp))]
    tested = {_word(each) for test in tests for each in ast.walk(test)}
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    for node in nodes:
        name = _word(node)
        is_shared = name in shared or (
            isinstance(node, ast.Attribute) and _word(node.value) != "self"
        )
        is_filled = name in ("append", "add", "setdefault") or (
            isinstance(node, ast.Subscript) and _is_stored(node)
        )
        if is_filled and isinstance(node, (ast.Attribute, ast.Subscript)):
            if literals.get(_word(node.value)) in ({}, [], set()):
                yield _word(node.value)
        elif is_shared and _is_stored(node) and name in tested and not literals.get(name, True):
            yield name


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _word(node: ast.AST) -> str:
    """Return the name or the text that the node is, or "" if it is neither."""
    for attribute in ("id", "attr", "asname", "name", "value"):
        if isinstance(word := getattr(node, attribute, None), str):
            return word
    return ""
