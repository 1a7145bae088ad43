"""The ranges and lists of `--sample`, and how an episode's seed draws from them.

A point has a number from 0 to 1 for each setting, and its condition has the values there.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from lanewise_lanes.batch.seeds import uniforms
from lanewise_lanes.errors import InputError

Condition = dict[str, Any]

MOST_SETTINGS, MOST_VALUES = 64, 200

_DIGITS = 6  # so that a value can be typed, and is the same with any machine's `exp`
_LARGEST = 1e15
_WORDS = {"log", "int"}
_FORMS = "LOW:HIGH, LOW:HIGH:log, LOW:HIGH:int or a list"


@dataclass(frozen=True)
class Band:
    """A stretch of a setting's values, from the point `start` to where the next one starts."""

    start: float
    low: Any
    high: Any


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False
    mildest: float | None = None  # for `--search`

    @classmethod
    def of(cls, text: str) -> Range:
        """Parse a range. Raise ValueError with what is wrong with it."""
        ends, at, usual = text.partition("@")
        parts = [part.strip().lower() for part in ends.split(":")]
        try:
            low, high = (float(part) for part in parts if part not in _WORDS)
            own = cls(low, high, "log" in parts, "int" in parts, float(usual) if at else None)
        except ValueError:
            raise ValueError(f"is no range; write {_FORMS}") from None
        if not (abs(low) <= _LARGEST and abs(high) <= _LARGEST):
            raise ValueError(f"must lie between {-_LARGEST:g} and {_LARGEST:g}")
        if low == high:
            raise ValueError("is empty; give a HIGH above LOW, or set the value with its own flag")
        if low > high:
            raise ValueError(f"is reversed; write {_text(high)}:{_text(low)}")
        if own.is_log and low <= 0:
            raise ValueError("has a log scale, so it must start above 0")
        if own.is_whole and (low % 1 or high % 1):
            raise ValueError("must have whole numbers as its ends")
        if own.mildest is not None and not low <= own.mildest <= high:
            raise ValueError("must hold the mildest value, which follows the @")
        return own

    def __str__(self) -> str:
        parts = [_text(self.low), _text(self.high)]
        parts += [word for word, is_so in (("log", self.is_log), ("int", self.is_whole)) if is_so]
        return ":".join(parts) + ("" if self.mildest is None else f"@{_text(self.mildest)}")

    def __contains__(self, value: Any) -> bool:
        return type(value) in (int, float) and self.low <= value <= self.high

    @property
    def values(self) -> list[Any]:
        """The two ends, which stand for all values in a check."""
        return [int(self.low), int(self.high)] if self.is_whole else [self.low, self.high]

    def value(self, point: float) -> Any:
        value = float(self._unrounded(point))
        if self.is_whole:
            return int(min(max(math.floor(value), self.low), self.high))
        size = min(self.high - self.low, value if self.is_log else math.inf)
        value = round(value, _DIGITS - 1 - math.floor(math.log10(size)))
        return min(max(value, self.low), self.high)

    def point(self, value: float) -> float:
        return self._point(value + 0.5 if self.is_whole else value)

    def shares(self, points: Any) -> Any:
        """Return how far along its scale each point's value lies, with 0 for LOW and 1 for HIGH."""
        if not self.is_whole:
            return points
        low, high = self._scaled(self.low), self._scaled(self.high)
        values = np.clip(np.floor(self._unrounded(points)), self.low, self.high)
        return (self._scaled(values) - low) / (high - low)

    def bands(self, most: int) -> list[Band]:
        lows = sorted({self.value(number / most) for number in range(most)})
        highs = [*(low - self.is_whole for low in lows[1:]), self.value(1)]
        return [Band(self._point(low), low, high) for low, high in zip(lows, highs, strict=True)]

    def _scaled(self, value: Any) -> Any:
        return np.log(value) if self.is_log else value

    def _ends(self) -> tuple[float, float]:
        return self._scaled(self.low), self._scaled(self.high + self.is_whole)

    def _point(self, value: float) -> float:
        start, end = self._ends()
        return float((self._scaled(value) - start) / (end - start))

    def _unrounded(self, point: Any) -> Any:
        start, end = self._ends()
        scaled = start + point * (end - start)
        return np.exp(scaled) if self.is_log else scaled


@dataclass(frozen=True)
class Choices:
    """Listed values, each as likely as any other."""

    values: list[Any]

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def value(self, point: float) -> Any:
        return self.values[min(int(point * len(self.values)), len(self.values) - 1)]

    def point(self, value: Any) -> float:
        return (self.values.index(value) + 0.5) / len(self.values)

    def bands(self, most: int) -> list[Band]:
        """Return a band for each value, however many there are."""
        return [Band(n / len(self.values), each, each) for n, each in enumerate(self.values)]


class Ranges:
    """The range or the choices of each sampled setting."""

    def __init__(self, sample: Mapping[str, Any]) -> None:
        """`sample` is as `checked_sample` returns it. The order of its names changes nothing."""
        self.axes: dict[str, Range | Choices] = {
            name: Range.of(own) if isinstance(own, str) else Choices(own)
            for name, own in sample.items()
        }
        self._keys = np.array([zlib.crc32(name.encode(errors="replace")) for name in sample])

    def points(self, seeds: Any) -> Any:
        """Return a row for each seed. Each of its numbers follows from that seed and one name."""
        keys, count = self._keys, len(seeds)
        return uniforms(np.tile(keys, count), np.repeat(seeds, len(keys))).reshape(count, len(keys))

    def at(self, point: Iterable[float]) -> Condition:
        pairs = zip(self.axes.items(), point, strict=True)
        return {name: axis.value(own) for (name, axis), own in pairs}

    def drawn(self, seed: int) -> Condition:
        return self.at(self.points([seed])[0].tolist())

    def holds(self, condition: Mapping[str, Any]) -> bool:
        return all(name in self.axes and own in self.axes[name] for name, own in condition.items())


def checked_sample(given: Any, prefix: str = "") -> dict[str, str | list[Any]]:
    """Return each name's range as text, or its list. A dotted name may be nested, as in TOML."""
    if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise ValueError(f'a table of names, each with {_FORMS}, as in {{"env_arg.g": "2:20"}}')
    sample: dict[str, str | list[Any]] = {}
    for key, values in given.items():
        name = prefix + key
        if isinstance(values, Mapping):
            found = checked_sample(values, f"{name}.")
        else:
            try:
                found = {name: _range_or_list(values)}
            except ValueError as error:
                raise InputError(f"--sample: {name}={values!s:.80} {error}") from None
        for twice in found.keys() & sample.keys():
            raise InputError(f"--sample: {twice} is given twice")
        sample.update(found)
    if len(sample) > MOST_SETTINGS:
        raise InputError(f"--sample takes {MOST_SETTINGS} settings at most; give fewer")
    return sample


def _range_or_list(values: Any) -> str | list[Any]:
    if isinstance(values, tuple) and _is_range(values):
        values = ":".join(map(str, values))
    if isinstance(values, str):
        return str(Range.of(values))
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Iterable) or isinstance(values, (bytes, set, frozenset)):
        raise ValueError(f"is no range; write {_FORMS}")
    listed = [e.item() if isinstance(e, np.generic) else e for e in islice(values, MOST_VALUES + 1)]
    if not 2 <= len(listed) <= MOST_VALUES:
        raise ValueError(f"must list from 2 to {MOST_VALUES} values")
    return listed


def _is_range(values: Sequence[Any]) -> bool:
    """Return whether a tuple has two numbers, and then at most the words of a range."""
    are_numbers = [isinstance(e, (int, float, np.number)) and type(e) is not bool for e in values]
    are_words = all(isinstance(each, str) and each in _WORDS for each in values[2:])
    return are_numbers[:2] == [True, True] and are_words


def _text(number: float) -> str:
    return repr(number).removesuffix(".0")
