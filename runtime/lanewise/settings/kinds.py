"""The kinds of value that a setting can have, and how a setting is defined and checked."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, TypeVar

import numpy as np

from lanewise.settings.gates import NO_BOUNDS, is_measure
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.value_classes import value_class

T = TypeVar("T")
Part = Literal["task", "agent", "opponent", "plan", "record"]

MOST_CONDITIONS = 50_000


class Use(enum.Flag):
    """Where a setting applies, beyond one task of an evaluation."""

    WHOLE_RUN = enum.auto()
    """It holds for all of a suite's tasks."""
    RUNTIME = enum.auto()
    """`Runtime` takes it."""
    SENT = enum.auto()
    """It is plain data that every lane gets, in `Job.settings`."""
    LANES_OWN = enum.auto()
    """It names code, or is handed to code, so a remote lane takes it from its own flags alone."""
    POOL = enum.auto()
    """A pool takes it too."""
    REPLAY = enum.auto()
    """`replay` and `verify` take it, in place of the run's."""
    NOTED = enum.auto()
    """`run.json` stores it, though it changes no episode."""


_NOWHERE_ELSE = Use(0)

_GRID_EXAMPLE = '{"env_arg.g": [2, 10]}'
# What a check asks for is worded for Python.
_IN_TOML = {
    "True or False": "true or false",
    "dict": "table",
    _GRID_EXAMPLE: "{ env_arg.g = [2, 10] }",
}


@value_class
class Kind:
    """A type of value.

    `check` returns a value in its usual form, or raises ValueError with what it must be.
    """

    check: Callable[[Any], Any]
    annotation: str  # of its keyword argument
    # As a flag: int, float, str, bool, list (repeats), dict (K=V), object (JSON), tuple (both).
    typed_as: type
    metavar: str = ""
    names: Literal["code", "path", None] = None  # in a suite, these are relative to its file


@value_class
class Option:
    """All that is known of one setting. Its flag, suite key, keyword and docs come from this."""

    name: str
    default: Any
    kind: Kind
    help: str
    use: Use
    identifies: Part | None  # the part of the experiment, if it can change an episode's result
    otherwise: str | None  # what holds when it is not given, in words

    @property
    def shown_default(self) -> str | None:
        is_plain = type(self.default) in (int, float, str)
        return self.otherwise or (str(self.default).removesuffix(".0") if is_plain else None)


def option(
    default: Any,
    kind: Kind,
    help: str,
    use: Use = _NOWHERE_ELSE,
    identifies: Part | None = None,
    otherwise: str | None = None,
) -> Any:
    """Define a setting, as a field of a dataclass. `Option` explains the arguments."""
    definition = Option("", default, kind, help, use, identifies, otherwise)
    return dataclasses.field(default=default, metadata={"option": definition})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@functools.cache
def options_of(cls: type, use: Use = _NOWHERE_ELSE) -> dict[str, Option]:
    """Return the settings of a dataclass by name, or only those that have all of `use`."""
    return {
        field.name: dataclasses.replace(field.metadata["option"], name=field.name)
        for field in dataclasses.fields(cls)
        if field.metadata and use in field.metadata["option"].use
    }


def checked(cls: type[T], given: Mapping[str, Any]) -> T:
    """Check the values, and build the dataclass `cls`. `None` stands for a setting's default."""
    return cls(**checked_values(cls, given))


def checked_values(cls: type, given: Mapping[str, Any], in_toml: bool = False) -> dict[str, Any]:
    """Check each value by itself, whether or not they go together.

    With `in_toml`, an error spells names and values as a suite file does.
    """
    fields = options_of(cls)
    values = {}
    for name, value in given.items():
        if name not in fields:
            raise InputError(f"there is no setting {name!r}.{suggest(name, fields)}")
        if value is not None:
            try:
                values[name] = fields[name].kind.check(value)
            except InputError:
                raise
            except ValueError as wanted:
                if in_toml:
                    raise InputError(_toml_fault(fields[name], value, str(wanted))) from None
                raise InputError(f"{flag(name)} is {value!r:.80}; it must be {wanted}") from None
    return values


def _toml_fault(option: Option, value: Any, wanted: str) -> str:
    for python, toml in _IN_TOML.items():
        wanted = wanted.replace(python, toml)
    if isinstance(value, str):
        with suppress(ValueError, InputError, RecursionError):
            meant = option.kind.check(json.loads(value.lower()))
            wanted += f", with no quotes, as in {_as_toml(meant):.80}"
    return f"{option.name} is {_as_toml(value):.80}; it must be {wanted}"


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_as_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (str, bool)) else str(value)


def is_whole(value: Any) -> bool:
    """Return whether this is a whole number, however it was written: 1000, 1000.0 or 1e3."""
    if isinstance(value, numbers.Integral):
        return not isinstance(value, bool)
    return is_number(value) and value == int(value)


def _is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def whole(least: int, most: int) -> Kind:
    def check(value: Any) -> int:
        if is_whole(value):
            if least <= int(value) <= most:
                return int(value)
            raise ValueError(f"from {least} to {most:,}")
        raise ValueError("a whole number")

    return Kind(check, "int", int, "N")


def one_of(*choices: str) -> Kind:
    check = _check(lambda value: value in choices, " or ".join(choices))
    return Kind(check, f"Literal{json.dumps(choices)}", str, "|".join(choices))


def several(item: str, metavar: str, accepts: Callable[[Any], bool], wanted: str) -> Kind:
    """Return a kind that takes one value or a list. `item` is the annotation of one value."""

    def check(value: Any) -> tuple[Any, ...]:
        items = tuple(map(_as_python, value)) if _is_list(value) else (value,)
        if not all(map(accepts, items)):
            raise ValueError(f"a list of {wanted}")
        return items

    return Kind(check, f"{item} | Sequence[{item}]", list, metavar)


def _check(
    accepts: Callable[[Any], Any], wanted: str, convert: Callable[[Any], Any] = lambda value: value
) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not accepts(value):
            raise ValueError(wanted)
        return convert(value)

    return check


def is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and bool(os.fspath(value))


def path(metavar: str) -> Kind:
    check = _check(is_path, "a path", lambda value: os.path.expanduser(os.fspath(value)))
    return Kind(check, "Path", str, metavar, "path")


def number(least: float = -math.inf, most: float = math.inf) -> Kind:
    def accepts(value: Any) -> bool:
        return is_number(value) and least <= value <= most

    wanted = f"from {least:g} to {most:g}" if math.isfinite(least) else "a finite number"
    return Kind(_check(accepts, wanted, float), "float", float, "X")


def amount(metavar: str, most: float = 1e12) -> Kind:
    return dataclasses.replace(number(0, most), metavar=metavar)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _listed(value: Any) -> tuple[str, ...]:
    text = ",".join(map(str, value)) if _is_list(value) else str(value)
    return tuple(each.strip() for each in text.split(","))


def _are_pairs(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


def _as_attributes(given: Any) -> dict[str, Any]:
    """Return plain values, which lanes are sent and `run.json` holds. None leaves one as usual."""
    if _are_pairs(given) and all(key.isidentifier() for key in given):
        with suppress(TypeError, ValueError, AttributeError, RecursionError):
            values = {key: each for key, each in given.items() if each is not None}
            text = json.dumps(values, allow_nan=False, default=lambda each: each.tolist())
            return dict(json.loads(text))
    raise ValueError("a dict of attributes' names, each with a finite number, text or a list")


def _are_variables(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, (str, int, float, os.PathLike))
        and re.fullmatch(r"[^=\0]+\0[^\0]*", f"{name}\0{text}")
        for name, text in value.items()
    )


def _as_variables(value: Mapping[Any, Any]) -> dict[str, str]:
    return {
        str(name): str(text).lower() if isinstance(text, bool) else str(text)
        for name, text in value.items()
    }


def _is_device(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"cpu|(?!cpu)[a-z]+(:\d+)?", value))


def _are_devices(value: Any) -> bool:
    return all(re.fullmatch(r"[\w/-]+", each) for each in _listed(value))


def _are_scores(value: Any) -> bool:
    is_pair = _is_list(value) and len(value) == 2
    return is_pair and all(map(is_number, value)) and value[0] != value[1]


def _are_bounds(value: Any) -> bool:
    if isinstance(value, str):
        return value == NO_BOUNDS
    return _are_scores(value) and 0 < float(value[1]) - float(value[0]) < math.inf


def _is_time(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) > 0


def _picks_videos(value: Any) -> bool:
    return value in ("all", "failures") or (is_whole(value) and value >= 0)


def _as_grid(given: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Return the values of each name. TOML nests a dotted name, so nested tables are flattened."""
    wanted = f"a table of names, each with a list of values, as in {_GRID_EXAMPLE}"
    if not _are_pairs(given):
        raise ValueError(wanted)
    grid: dict[str, list[Any]] = {}
    for key, values in given.items():
        name = prefix + key
        if isinstance(values, Mapping):
            found = _as_grid(values, f"{name}.")
        elif isinstance(values, (str, bytes, set, frozenset)):  # a set has no first value
            raise ValueError(wanted)
        else:
            values = values.tolist() if hasattr(values, "tolist") else values
            if not isinstance(values, Iterable):
                raise ValueError(wanted)
            found = {name: [_as_python(each) for each in islice(values, MOST_CONDITIONS + 1)]}
            if not 0 < len(found[name]) <= MOST_CONDITIONS:
                raise InputError(f"--vary: give {name} from 1 to {MOST_CONDITIONS:,} values")
        for twice in found.keys() & grid.keys():
            raise InputError(f"--vary: {twice} is given twice")
        grid.update(found)
    return grid


def _as_sample(given: Any) -> dict[str, Any]:
    if type(given) is dict and not given:  # as most runs have it
        return {}
    from lanewise.settings.ranges import checked_sample

    return checked_sample(given)


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


SWITCH = Kind(
    _check(lambda value: isinstance(value, (bool, np.bool_)), "True or False", bool), "bool", bool
)
TEXT = Kind(_check(lambda value: isinstance(value, str) and value, "some text"), "str", str, "TEXT")
ADDRESS = dataclasses.replace(TEXT, metavar="ADDRESS")
SECONDS = Kind(_check(_is_time, "a number of seconds above 0", float), "float", float, "SECONDS")
PAIRS = Kind(
    _check(_are_pairs, "a dict with names as keys", dict), "Mapping[str, Any]", dict, "K=V"
)
VARIABLES = Kind(
    _check(_are_variables, "a dict of variables' names and their text", _as_variables),
    "Mapping[str, Path | float]",
    dict,
    "NAME=TEXT",
)
ATTRIBUTES = Kind(_as_attributes, "Mapping[str, Any]", dict, "NAME=V")
GRID = Kind(_as_grid, "Mapping[str, Iterable[Any]]", dict, "NAME=V1,V2")
SAMPLE = Kind(_as_sample, "Mapping[str, str | Iterable[Any]]", dict, "NAME=LOW:HIGH")
DEVICE = Kind(_check(_is_device, "cpu, or a device such as cuda or cuda:1"), "str", str, "cpu|cuda")
DEVICES = Kind(
    _check(_are_devices, "devices with commas between, as in 0,1", _listed),
    "int | str | Sequence[int | str]",
    str,
    "0,1",
)
SCORES = Kind(
    _check(
        _are_scores,
        "two different scores, those that count as 0 and as 1",
        lambda value: list(map(float, value)),
    ),
    "Sequence[float]",
    object,
    "LOW,HIGH",
)
BOUNDS = Kind(
    _check(
        _are_bounds,
        f"the lowest and the highest value, as in 0,500, or {NO_BOUNDS}",
        lambda value: value if isinstance(value, str) else list(map(float, value)),
    ),
    f'Sequence[float] | Literal["{NO_BOUNDS}"]',
    object,
    f"LOW,HIGH|{NO_BOUNDS}",
)
MEASURE = Kind(_check(is_measure, "success, total_reward or metrics.KEY"), "str", str, "METRIC")
ABOVE_ZERO = Kind(
    _check(lambda value: is_number(value) and value > 0, "a number above 0", float),
    "float",
    float,
    "X",
)
VIDEO = Kind(
    _check(
        _picks_videos,
        "a number of episodes, failures or all",
        lambda value: value if isinstance(value, str) else int(value),
    ),
    'int | Literal["failures", "all"]',
    object,
    "N|failures|all",
)
CODE = Kind(lambda value: value, "Any", str, "NAME", "code")
KEYS = several("str", "KEY", lambda value: isinstance(value, str), "info keys")
WORDINGS = several("str", "TEXT", lambda value: isinstance(value, str), "texts")
PATHS = dataclasses.replace(several("Path", "PATH", is_path, "paths"), names="path")
WRAPPERS = dataclasses.replace(
    several("Wrapper", "NAME", lambda each: isinstance(each, str) or callable(each), "wrappers"),
    names="code",
)
TABLES = dataclasses.replace(
    several("Mapping[str, Any]", "JSON", lambda each: isinstance(each, Mapping), "tables"),
    typed_as=tuple,
)
