"""Refuse an observation that lacks what a server declared, and write out the adapter it needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lanewise_lanes.errors import InputError

Path = tuple[Any, ...]
Kind = Literal["image", "numbers", "text"]

_MOST_LISTED = 24


@dataclass(frozen=True)
class Wanted:
    """One input of a server's model, and where the server looks for it."""

    path: Path
    kind: Kind
    problem: str | None = None  # None if the observation has it as the server wants it


def at(observation: Any, path: Path) -> Any:
    """Return the part at `path`, or None if there is none."""
    for key in path:
        observation = observation.get(key) if isinstance(observation, Mapping) else None
    return observation


def as_numbers(value: Any) -> Any:
    """Return the value as a numeric array, or None if it is not one."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def described(value: Any) -> str:
    if isinstance(value, str):
        return "text" if value.strip() else "empty text"
    array = as_numbers(value)
    return f"a {type(value).__name__}" if array is None else f"{array.dtype} {list(array.shape)}"


def require(server: str, wanted: list[Wanted], observation: Any) -> None:
    """Raise `InputError` if any input has a problem. `observation` is one row's."""
    problems = [f"  {_index(each.path)} {each.problem}" for each in wanted if each.problem]
    if not problems:
        return
    parts = dict(_parts(observation, ()))
    found = [f"  observation{_index(path)}: {described(part)}" for path, part in parts.items()]
    adapter: dict[Any, Any] = {}
    for each in wanted:
        parent = adapter
        for key in each.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[each.path[-1]] = _source(each, wanted, parts)
    lines = [
        f"the observation is not what the model of {server} takes:",
        *problems[:_MOST_LISTED],
        "It has:",
        *found[:_MOST_LISTED],
        "Save this as adapter.py, check it, fill in any `...`, and give --adapter "
        "adapter.py:to_server. If you have an adapter, make this its last step.",
        "def to_server(observation):",
        "    return {",
        *(f"        {key!r}: {_code(value)}," for key, value in adapter.items()),
        "    }",
    ]
    raise InputError("\n".join(lines))


def _source(one: Wanted, wanted: list[Wanted], parts: dict[Path, Any]) -> str:
    """Return the code for an input's value. Where there is a choice, the user makes it."""
    if not one.problem:
        # An observation that is not a dict reaches the server whole, under "state".
        return f"observation{_index(() if () in parts else one.path)}"
    if one.path in parts:
        return "..."
    taken = [each.path for each in wanted]
    free = [path for path, part in parts.items() if path not in taken and _kind(part) == one.kind]
    named = [path for path in free if _name(path) == _name(one.path)]
    is_alone = sum(each.kind == one.kind for each in wanted if each.problem) == 1
    choices = named or (free if is_alone else [])
    return f"observation{_index(choices[0])}" if len(choices) == 1 else "..."


def _parts(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, Mapping):
        yield path, value
        return
    for key, part in value.items():
        yield from _parts(part, (*path, key))


def _kind(value: Any) -> Kind | None:
    if isinstance(value, str):
        return "text"
    array = as_numbers(value)
    return None if array is None else "image" if array.ndim > 2 else "numbers"


def _name(path: Path) -> str:
    return str(path[-1]).rpartition(".")[2] if path else ""


def _index(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _code(value: dict[Any, Any] | str) -> str:
    if isinstance(value, str):
        return value
    return "{" + ", ".join(f"{key!r}: {_code(part)}" for key, part in value.items()) + "}"
