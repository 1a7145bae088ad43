"""Live Python objects: what each is made of, and how it reaches a lane.

A fingerprint covers a lambda's code, all that it closes over, and so on. A pickle would hold the
same, but its bytes differ between two identical runs.
"""

from __future__ import annotations

import dis
import hashlib
import os
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field
from functools import reduce
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from lanewise.settings import Settings
from lanewise.store.upgrade import module_in_digests
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import PICKLE_PROTOCOL, AgentRecipe, EnvRecipe, from_frames
from lanewise_lanes.loading.sources import entry_point_module, is_own
from lanewise_lanes.value_classes import state_class
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.tree import is_container, leaves
from lanewise_lanes.wire.values import NUMERIC_KINDS, plain, to_numpy

_MOST_PARTS, _MOST_DEPTH = 1_000_000, 100
_ATOMS = (type(None), bool, int, float, complex, range, slice, type(...))


@state_class
class Fingerprint:
    """The digest of a Python object, and the modules and texts that it refers to."""

    sha256: str = ""
    modules: set[str] = field(default_factory=set)  # that it imports, or is defined in
    texts: set[str] = field(default_factory=set)  # that it holds; each may be a path or an id
    constants: set[str] = field(default_factory=set)  # the texts in its code
    unknown: str | None = None  # a part that cannot be looked into


def fingerprint(value: Any) -> Fingerprint:
    walk = _Walk()
    walk.found.sha256 = walk.digest(value).hex()
    return walk.found


class _Walk:
    """Hashes an object and all that it refers to, each part once."""

    def __init__(self) -> None:
        self.found = Fingerprint()
        self._open: list[int] = []
        self._known: dict[int, tuple[Any, bytes]] = {}  # holding a value stops reuse of its id

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return repr(value).encode()
        if id(value) in self._open:
            return b"cycle"
        if id(value) not in self._known:
            whole = hashlib.sha256()
            self._open.append(id(value))
            try:
                if len(self._known) > _MOST_PARTS or len(self._open) > _MOST_DEPTH:
                    raise RecursionError
                for part in self._parts(value):
                    whole.update(len(part).to_bytes(8, "little"))
                    whole.update(part)
            except Exception:  # whatever the user's __reduce__ raises
                self.found.unknown = self.found.unknown or type(value).__name__
            self._open.pop()
            self._known[id(value)] = value, whole.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[bytes]:
        kind = type(value)
        yield kind.__name__.encode()
        if kind is str or isinstance(value, os.PathLike):
            self.found.texts.add(text := os.fsdecode(value))
            yield text.encode("utf-8", "surrogatepass")
        elif kind in (bytes, bytearray):
            yield bytes(value)
        elif kind in (list, tuple):
            yield from map(self.digest, value)
        elif kind in (set, frozenset):
            yield from sorted(map(self.digest, value))
        elif kind is dict or kind.__name__ == "mappingproxy":
            yield from map(self.digest, list(value.items()))
        elif isinstance(value, ModuleType):
            self.found.modules.add(value.__name__)
            yield value.__name__.encode()
        elif isinstance(value, (type, FunctionType, BuiltinFunctionType)) and _is_named(value):
            self.found.modules.add(value.__module__)
            yield f"{module_in_digests(value)}.{value.__qualname__}".encode()
        elif isinstance(value, type):
            yield from map(self.digest, [value.__name__, value.__bases__, _members(value)])
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, CodeType):
            yield from self._code(value)
        else:
            yield from self._instance(value)

    def _function(self, function: FunctionType) -> Iterator[bytes]:
        scope, cells = function.__globals__, function.__closure__ or ()
        used = {name: scope[name] for name in _global_names(function.__code__) if name in scope}
        around = [cell.cell_contents for cell in cells]
        defaults = function.__defaults__, function.__kwdefaults__
        yield from map(self.digest, [function.__code__, defaults, around, used, vars(function)])

    def _code(self, code: CodeType) -> Iterator[bytes]:
        yield code.co_code
        yield repr((code.co_names, code.co_varnames)).encode()
        for constant in code.co_consts:
            if isinstance(constant, str):
                self.found.constants.add(constant)
                self.found.modules.update(filter(None, [entry_point_module(constant)]))
            yield ascii(constant).encode() if isinstance(constant, str) else self.digest(constant)
        imports = (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
        for module in filter(None, imports):
            self.found.modules.update([module, *(f"{module}.{name}" for name in code.co_names)])

    def _instance(self, value: Any) -> Iterator[bytes]:
        package = type(value).__module__.partition(".")[0]
        if isinstance(value, (np.ndarray, np.generic)) or (
            package in ("torch", "jax", "jaxlib") and hasattr(value, "__array__")
        ):
            array = to_numpy(value)
            yield repr((array.dtype, array.shape)).encode()
            is_numeric = array.dtype.kind in NUMERIC_KINDS
            yield array.tobytes() if is_numeric else self.digest(array.tolist())
        elif package == "gymnasium" and hasattr(value, "sample"):
            yield self.digest(describe(value))  # without its generator, which sampling changes
        elif isinstance(value, (staticmethod, classmethod)):
            yield self.digest(value.__func__)
        elif isinstance(value, property):
            yield self.digest((value.fget, value.fset))
        elif type(value).__name__ == "cached_property":
            yield self.digest(value.func)
        else:
            parts = value.__reduce_ex__(4)
            items = [] if isinstance(parts, str) else [list(each or ()) for each in parts[3:5]]
            yield self.digest([parts[:3] if items else parts, items])


def _is_named(code: Any) -> bool:
    """Return whether a lane would import this class or function by name, from a file."""
    module = sys.modules.get(code.__module__)
    if isinstance(code, type) and code.__module__ == "builtins":
        return True
    if module is None or code.__module__ == "__main__":
        return False
    try:
        return reduce(getattr, code.__qualname__.split("."), module) is code
    except AttributeError:
        return isinstance(code, type) and not is_own(getattr(module, "__file__", None))


def _members(cls: type) -> Mapping[str, Any]:
    """Return a class's methods and values, without those that Python keeps there for itself."""
    return {
        name: member
        for name, member in vars(cls).items()
        if isinstance(member, (FunctionType, staticmethod))
        or not (
            (name.startswith("_") and name.endswith("_"))
            or name == "_abc_impl"
            or type(member).__name__ in ("member_descriptor", "_tuplegetter")
        )
    }


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (
        op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def copy_for_lanes(recipe: AgentRecipe | EnvRecipe, settings: Settings) -> bytes:
    """Pickle the recipe for the lanes. Raise `InputError` if it cannot be copied."""
    is_agent = isinstance(recipe, AgentRecipe)
    if settings.lane_python:
        return pickle.dumps(_AsData(recipe), PICKLE_PROTOCOL)
    try:
        return cloudpickle.dumps(recipe)  # type: ignore[no-any-return]
    except Exception as error:  # whatever the user's __reduce__ raises
        raise InputError(
            f"the {'agent' if is_agent else 'environment'} cannot be copied into a lane ({error}); "
            "pass a class or function that builds it there, or use "
            + ('placement="driver"' if is_agent else "in_process=True")
        ) from None


def as_data(value: Any, lanes: str) -> Any:
    """Return a copy as plain data, or raise `InputError`, whose message names the `lanes`."""

    def refuse(part: Any) -> str:
        if isinstance(part, os.PathLike):
            return os.fsdecode(part)
        raise InputError(
            f"{part!r:.80} cannot reach {lanes}; name code as file.py:name or module:name, and "
            "give arguments as plain data"
        )

    return plain(value, refuse)


class _AsData:
    """Unpickles as the recipe. A pickle of code, or even of an array, does not cross versions."""

    def __init__(self, recipe: AgentRecipe | EnvRecipe) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Any:
        fields = dict(vars(self._recipe))
        ours = {"plugin": fields.pop("plugin")} if "plugin" in fields else {}
        frames = encode(as_data(fields, "lanes in another Python"))
        return from_frames, (type(self._recipe), list(map(bytes, frames)), ours)


def registered() -> dict[str, Any]:
    """Return the `EnvSpec` of each id, or nothing if this program has not imported Gymnasium."""
    return dict(getattr(sys.modules.get("gymnasium"), "registry", {}))


def specs_for_lanes(mentioned: Collection[str]) -> tuple[Any, ...]:
    """Return the specs that are mentioned, and all that a lane can load with no heavy import."""
    return tuple(
        spec for name, spec in registered().items() if name in mentioned or _is_light(spec)
    )


def _is_light(spec: Any) -> bool:
    if isinstance(spec.entry_point, str):
        return _is_plain(spec.kwargs) and isinstance(spec.vector_entry_point, (str, type(None)))
    module = getattr(spec.entry_point, "__module__", "")
    return module == "__main__" or is_own(
        getattr(sys.modules.get(module), "__file__", None), module
    )


def _is_plain(value: Any) -> bool:
    return all(
        type(each) in (type(None), str, int, float, bool) for each in leaves(value, is_container)
    )
