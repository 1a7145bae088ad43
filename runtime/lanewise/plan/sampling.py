"""Make a task whose settings are drawn for each episode. See docs/suites.md.

A lane takes some settings from each episode's grant. The others are fixed when it loads a task, so
the episodes that share their values are played together, as a part of the task.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lanewise.experiment.names import stored
from lanewise.experiment.needs import Needs
from lanewise.settings import Settings
from lanewise.settings.kinds import checked_values, options_of
from lanewise.settings.merging import ADDED_TO, TABLE_SETTINGS, merged
from lanewise.settings.ranges import MOST_VALUES, Choices, Condition, Range, Ranges
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.wire.conditions import is_per_episode

Values = dict[str, Any]

_SETTINGS = options_of(Settings)


@dataclass(frozen=True)
class Sampling:
    """What a task draws. Its own settings hold a stand-in for each, so that it can be loaded."""

    ranges: Ranges
    in_grants: frozenset[str]  # the names that a lane can take for each episode
    unsampled: Values  # the sampled settings as they are without the stand-ins
    needs: Mapping[str, Needs]  # of each listed value that may name code or a file

    @classmethod
    def of(
        cls, options: Mapping[str, Any], needs_of: Callable[[Values], Needs]
    ) -> tuple[Sampling, Values]:
        """Return it, and the options with the stand-ins. `needs_of` checks some other options."""
        given = checked_values(Settings, options)
        sample = {name: _in_its_kind(name, own) for name, own in given.pop("sample").items()}
        ranges, needs = Ranges(sample), {}
        stand_ins = {name: _stand_in(axis) for name, axis in ranges.axes.items()}
        in_grants = frozenset(n for n, axis in ranges.axes.items() if _goes_in_grants(n, axis))
        for name, axis in ranges.axes.items():
            for number, value in enumerate(axis.values):
                if name not in in_grants and not isinstance(value, (int, float)):
                    own = with_condition({**given, "search": None}, {**stand_ins, name: value})
                    needs[f"sample {name} {number}"] = needs_of(own)
        settings = {name.partition(".")[0] for name in sample}
        unsampled = {name: given.get(name, _SETTINGS[name].default) for name in settings}
        sampling = cls(ranges, in_grants, copy_containers(unsampled), needs)
        if given.get("listen"):
            sampling.refuse_parts(in_grants)
        return sampling, {**with_condition(given, stand_ins), "sample": sample}

    def refuse_parts(self, in_grants: frozenset[str]) -> None:
        """Raise `InputError` unless lanes that join, and load only their own task, can play it."""
        for name in self.ranges.axes.keys() - in_grants:
            raise InputError(
                f"lanes that join by --listen cannot change {name} between episodes; give "
                f"--vary {name}=V1,V2, or use --ray"
            )


def with_condition(options: Mapping[str, Any], condition: Condition) -> Values:
    """Return the options with these values, which are then no longer sampled.

    A wrapper is added to those of a recipe, as one that the user gives would be.
    """
    values: Values = {}
    for name, value in condition.items():
        setting, dot, key = name.partition(".")
        values[setting] = {**values.get(setting, {}), key: value} if dot else value
    sample = {k: v for k, v in (options.get("sample") or {}).items() if k not in condition}
    unset = {name for name, value in values.items() if value is None}
    kept = {name: value for name, value in options.items() if name not in unset - ADDED_TO}
    return {**copy_containers(merged(recipe=kept, given=values)), "sample": sample or None}


def _in_its_kind(name: str, values: str | list[Any]) -> str | list[Any]:
    """Mark the range of a setting that takes only whole numbers."""
    if isinstance(values, str) and name in _SETTINGS and _SETTINGS[name].kind.typed_as is int:
        return str(replace(Range.of(values), is_whole=True))
    return values


def _stand_in(axis: Range | Choices) -> Any:
    """Return a value that turns the setting on, so that a lane refuses it now if it has to."""
    values = axis.values[::-1] if isinstance(axis, Range) else axis.values
    is_off = (each is None or (isinstance(each, (int, float)) and not each) for each in values)
    return next((each for each, off in zip(values, is_off, strict=True) if not off), values[0])


def _goes_in_grants(name: str, axis: Range | Choices) -> bool:
    if name.startswith("env_arg."):
        # A few values are quicker as parts, which build once, and they may change the spaces.
        return isinstance(axis, Range) and not (
            axis.is_whole and axis.high - axis.low < MOST_VALUES
        )
    is_plain = repr(stored(axis.values)) == repr(axis.values)
    return is_per_episode(name) and name not in TABLE_SETTINGS and is_plain
