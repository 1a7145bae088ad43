"""Learn from an agent's code and attributes what it has not said."""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lanewise_lanes.agents.loading import claims

_MOST_OBJECTS, _MOST_ITEMS = 2000, 64
_OURS = "lanewise", "lanewise_lanes"
_GENERATORS = {"Generator", "Random", "RandomState", "SystemRandom"}
_STATEFUL_NAMES = _GENERATORS | {"default_rng", "urandom", "sample", "randn", "randn_like"}
_STATEFUL_NAMES |= {"multinomial", "next", "pop", "popleft"}
_PLAIN = int, float, str, bytes, bool, type(None)


def is_ours(agent: Any) -> bool:
    """Return whether this is one of Lanewise's own agents, which say all that they are."""
    return _package_of(type(agent)) in _OURS


def has_row_state(agent: Any) -> bool:
    """Return whether the agent says so, or reads `batch.first` and not `batch.memory`."""
    if claims(agent, "row_state"):
        return True
    if getattr(agent, "row_state", None) is False:
        return False
    if is_ours(agent) or claims(agent, "any_row") or not callable(getattr(agent, "act", None)):
        return False
    own = {_package_of(base) for base in type(agent).__mro__}
    functions = [each for each in _reachable(agent) if type(each) is FunctionType]
    read = {name for each in functions if _package_of(each) in own for name in _read_by(each)}
    return "first" in read and "memory" not in read


def may_hide_state(function: Any) -> bool:
    """Return whether a function agent holds or makes a generator, or changes what it holds."""
    own = {_package_of(function), _package_of(getattr(function, "func", function))}
    for each in _reachable(function):
        if type(each).__name__ in _GENERATORS:
            return True
        for code in _codes(each.__code__) if type(each) is FunctionType else ():
            is_own = _package_of(each) in own and code.co_name != "__init__"
            if is_own and (
                _STATEFUL_NAMES & {*code.co_names} or any(map(_stores, dis.get_instructions(code)))
            ):
                return True
    return False


def _stores(step: dis.Instruction) -> bool:
    return step.opname in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR")


def in_training_mode(agent: Any) -> list[Any]:
    """Return the torch modules in training mode that the agent holds or refers to."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    if module is None or is_ours(agent):
        return []
    networks = [each for each in _reachable(agent) if issubclass(type(each), module)]
    layers = {id(layer): layer for network in networks for layer in network.modules()}
    return [layer for layer in layers.values() if getattr(layer, "training", False)]


def _package_of(named: Any) -> str:
    return str(getattr(named, "__module__", "")).partition(".")[0]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _read_by(function: FunctionType) -> Iterator[str]:
    """Yield `first` and `memory` if the function reads them of anything but `self`."""
    for code in _codes(function.__code__):
        if not {"first", "memory"}.isdisjoint(code.co_names):
            steps = list(dis.get_instructions(code))
            for before, step in zip(steps, steps[1:]):
                if step.opname == "LOAD_ATTR" and before.argval != "self":
                    yield step.argval


def _reachable(agent: Any) -> Iterator[Any]:
    """Yield what the agent holds or its code names, nearest first. None of its code is run."""
    waiting, seen = deque([agent]), {id(agent)}
    own = {_package_of(agent), *map(_package_of, type(agent).__mro__)} - {"builtins", *_OURS}
    while waiting and len(seen) < _MOST_OBJECTS:
        yield (value := waiting.popleft())
        for part in _parts_of(value, own):
            if type(part) not in _PLAIN and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
    yield from waiting


def _parts_of(value: Any, own: set[str]) -> list[Any]:
    """Return what a value refers to. Only the classes of the `own` packages are looked into."""
    kind = type(value)
    if issubclass(kind, dict):
        return list(islice(dict.values(value), _MOST_ITEMS))
    if kind in (list, tuple):
        return list(value[:_MOST_ITEMS])
    if kind is MethodType:
        return [value.__self__, value.__func__]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is FunctionType:
        return _named_by(value, own)
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _package_of(value) in own else []
    if issubclass(kind, ModuleType) or _package_of(kind) in _OURS:
        return []
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        attributes = {}
    return [kind, *([] if _package_of(kind) == "torch" else list(attributes.values()))]


def _named_by(function: FunctionType, own: set[str]) -> list[Any]:
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            parts.append(cell.cell_contents)
        except ValueError:  # it has no value yet
            continue
    if _package_of(function) not in _OURS and (_package_of(function) in own or not parts[2:]):
        names = [name for code in _codes(function.__code__) for name in code.co_names]
        for value in [function.__globals__[name] for name in names if name in function.__globals__]:
            is_module = type(value) is ModuleType
            parts += [vars(value).get(name) for name in names] if is_module else [value]
    return parts
