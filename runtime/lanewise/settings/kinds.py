"""The kinds of value that a setting can have, and how each is checked.

A setting is defined once, as a dataclass field made by `option`. Its flag and its keyword argument
both come from that.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from lanewise_lanes.errors import InputError, suggest

T = TypeVar("T")
Part = Literal["task", "agent", "opponent", "plan", "record"]


@dataclasses.dataclass(frozen=True)
class Kind:
    """`check` returns the value in its usual form, or raises ValueError with what it must be."""

    check: Callable[[Any], Any]
    # As a flag: int, float, str, bool, list (repeats), dict (K=V), object (JSON), tuple (both).
    typed_as: type
    metavar: str = ""


def option(default: Any, kind: Kind, help: str, identifies: Part | None = None) -> Any:
    """A setting that can change an episode's result says which part of the experiment it is."""
    metadata = {"kind": kind, "help": help, "identifies": identifies}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def options_of(cls: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(cls) if field.metadata]


def checked(cls: type[T], given: Mapping[str, Any]) -> T:
    """An instance of the dataclass `cls`. `None` stands for a setting's default."""
    return cls(**checked_values(cls, given))


def checked_values(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each by itself, whether or not they go together."""
    fields = {field.name: field for field in options_of(cls)}
    values = {}
    for name, value in given.items():
        if name not in fields:
            raise InputError(f"there is no setting {name!r}.{suggest(name, fields)}")
        if value is not None:
            try:
                values[name] = fields[name].metadata["kind"].check(value)
            except InputError:
                raise
            except ValueError as wanted:
                raise InputError(f"{flag(name)} is {value!r:.80}; it must be {wanted}") from None
    return values


def whole(least: int, most: int) -> Kind:
    def check(value: Any) -> int:
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            if least <= int(value) <= most:
                return int(value)
            raise ValueError(f"from {least} to {most:,}")
        raise ValueError("a whole number")

    return Kind(check, int, "N")


def one_of(*choices: str) -> Kind:
    return _that(lambda value: value in choices, " or ".join(choices), str, "|".join(choices))


def several(metavar: str, accepts: Callable[[Any], bool], wanted: str) -> Kind:
    def check(value: Any) -> tuple[Any, ...]:
        items = tuple(value) if isinstance(value, (list, tuple)) else (value,)
        if not all(map(accepts, items)):
            raise ValueError(f"a list of {wanted}")
        return items

    return Kind(check, list, metavar)


def _that(
    accepts: Callable[[Any], Any],
    wanted: str,
    typed_as: type,
    metavar: str = "",
    convert: Callable[[Any], Any] = lambda value: value,
) -> Kind:
    def check(value: Any) -> Any:
        if not accepts(value):
            raise ValueError(wanted)
        return convert(value)

    return Kind(check, typed_as, metavar)


def is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and bool(os.fspath(value))


def path(metavar: str) -> Kind:
    return _that(is_path, "a path", str, metavar, lambda p: os.path.expanduser(os.fspath(p)))


def number(least: float = -math.inf, most: float = math.inf) -> Kind:
    def accepts(value: Any) -> bool:
        return is_number(value) and least <= value <= most

    wanted = f"from {least:g} to {most:g}" if math.isfinite(least) else "a finite number"
    return _that(accepts, wanted, float, "X", float)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _listed(value: Any) -> tuple[str, ...]:
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    return tuple(each.strip() for each in text.split(","))


SWITCH = _that(lambda value: isinstance(value, bool), "True or False", bool)
TEXT = _that(lambda value: isinstance(value, str) and value, "some text", str, "TEXT")
ADDRESS = dataclasses.replace(TEXT, metavar="ADDRESS")
SECONDS = _that(
    lambda value: isinstance(value, numbers.Real) and float(value) > 0,
    "a number of seconds above 0",
    float,
    "SECONDS",
    float,
)
PAIRS = _that(
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
    "a dict with names as keys",
    dict,
    "K=V",
    dict,
)
VARIABLES = _that(
    lambda value: (
        isinstance(value, Mapping)
        and all(isinstance(each, (str, int, float, os.PathLike)) for each in value.values())
        and all(re.fullmatch(r"[^=\0]+\0[^\0]*", f"{key}\0{value[key]}") for key in value)
    ),
    "a dict of variables' names and their text",
    dict,
    "NAME=TEXT",
    lambda value: {
        str(key): str(each).lower() if isinstance(each, bool) else str(each)
        for key, each in value.items()
    },
)
DEVICES = _that(
    lambda value: all(re.fullmatch(r"[\w/-]+", each) for each in _listed(value)),
    "devices with commas between, as in 0,1",
    str,
    "0,1",
    _listed,
)
SCORES = _that(
    lambda value: (
        isinstance(value, (list, tuple))
        and len(value) == 2
        and all(map(is_number, value))
        and value[0] != value[1]
    ),
    "two different scores, those that count as 0 and as 1",
    object,
    "LOW,HIGH",
    lambda value: list(map(float, value)),
)
VIDEO = _that(
    lambda value: value in ("all", "failures") or (type(value) is int and value >= 0),
    "a number of episodes, failures or all",
    object,
    "N|failures|all",
)
ANYTHING = Kind(lambda value: value, str, "NAME")
KEYS = several("KEY", lambda value: isinstance(value, str), "info keys")
