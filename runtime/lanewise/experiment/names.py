"""Say what an environment, wrapper, adapter or agent is, in a form that can be stored."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import math
import os
import re
from typing import Any

from lanewise_lanes.loading import names
from lanewise_lanes.loading.entry_points import Plugin, loader_for, simulator_for, source_for
from lanewise_lanes.system.faults import without_addresses
from lanewise_lanes.wire.values import plain

OBJECT_KEY = "python_object"


def is_address(agent: Any) -> bool:
    is_url = isinstance(agent, str) and "://" in agent
    return is_url and not source_for(agent) and not _scheme_of(agent)


def short_name(thing: Any) -> str:
    """Return a name for an environment or agent that does not depend on its file's folder."""
    plugin, name = simulator_for(thing)
    if plugin and (os.path.isabs(name) or ":" in name or "." in name):  # a file, or code in one
        return f"{plugin.name}:{os.path.basename(name)}"
    if plugin or _scheme_of(thing):
        return str(thing)
    if isinstance(thing, str):
        source, name = names.split(thing)
        return f"{os.path.basename(source)}:{name}" if source else thing
    if isinstance(thing, functools.partial):
        return short_name(thing.func)
    own = getattr(getattr(thing, "spec", thing), "id", None) or getattr(thing, "__name__", None)
    return own.strip("<>") if isinstance(own, str) else type(thing).__name__


def file_name(text: str) -> str:
    """Return the text as a safe file name of at most 80 characters."""
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]+", "_", text)[:80]


def task_subfolder(name: str, place: Any) -> str:
    """Return the subfolder for a task's trajectories and videos. It is empty outside a suite."""
    return "" if place is None else f"{place[0]}-{file_name(name)}"


def stored(value: Any) -> Any:
    """Return `value` as strict JSON. What JSON cannot hold is described under `OBJECT_KEY`."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, (list, tuple)):
        return list(map(stored, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: stored(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return {OBJECT_KEY: _description(value)}


def holds_object(stored_value: Any) -> bool:
    return f'"{OBJECT_KEY}":' in json.dumps(stored_value)


def sha256_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _scheme_of(agent: Any) -> Plugin | None:
    plugin = loader_for(agent)[0]
    return plugin if plugin and agent.startswith(plugin.spelling) else None


def _description(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return stored([value.func, value.args, value.keywords])
    if hasattr(value, "__array__"):
        return sha256_of(repr(plain(value, repr).tolist())) if value.shape else repr(value.item())
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        own_repr = repr(value) != object.__repr__(value)
        return without_addresses(repr(value))[:200] if own_repr else short_name(value)
    # Two lambdas have one name, so the constants in a function and around it count too.
    constants: list[Any] = []
    if inspect.isfunction(value):
        around = inspect.getclosurevars(value)
        constants = [*value.__code__.co_consts, *(value.__defaults__ or ())]
        constants += [*around.nonlocals.values()]
        constants += [around.globals[name] for name in sorted(around.globals)]
    simple = [repr(each) for each in constants if isinstance(each, (str, int, float))]
    return f"{value.__qualname__} {sha256_of(simple)[:12]}" if simple else value.__qualname__


def numbers_in_order(path: str | os.PathLike[str]) -> str:
    """Return a key that sorts paths as people do, with step 2000 before step 10000."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), os.fspath(path))
