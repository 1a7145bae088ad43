"""Merge a task's settings from the places that give them. Each of these overrides those before it:

1. the `listing`, in which a simulator's plug-in describes the task;
2. the checkpoint's `recipe`;
3. the top of the `suite` file;
4. the `task` table of that file;
5. what is `given` as flags or keywords;
6. the `condition`, which is one combination of the values of `--vary`.

Tables such as `env_arg` merge key by key, and `seeds` drops a lower level's `seed` and `episodes`.
What a level sets is no longer sampled as a lower one asks.

The first two levels are not the user's, and say what the task needs in order to work. So the user's
wrappers, info keys and metrics are added to theirs, and their `seeds` yield only to other `seeds`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.settings import Settings
from lanewise.settings.kinds import checked_values, options_of

Values = Mapping[str, Any]

TABLE_SETTINGS = {
    name
    for name, each in options_of(Settings).items()
    if each.kind.typed_as is dict and name not in ("vary", "sample")
}
ADDED_TO = {"wrapper", "info", "metrics"}
_NO_SETTINGS = ("env", "agent")  # a suite names these among its settings


def merged(
    *,
    listing: Values | None = None,
    recipe: Values | None = None,
    suite: Values | None = None,
    task: Values | None = None,
    given: Values | None = None,
    condition: Values | None = None,
) -> dict[str, Any]:
    """Return the settings that hold, each one checked. Those with the value None are left out.

    A plug-in sees the levels above its own before it answers, so a result may come back as `given`.
    Whether the settings go together is checked when `Settings` is built from them.
    """
    values: dict[str, Any] = {}
    for level in filter(None, (suite, task, given, condition)):
        if "seed" in level or "episodes" in level:
            values.pop("seeds", None)
        values = _override(values, level)
    names = {name: values.pop(name) for name in _NO_SETTINGS if name in values}
    values = checked_values(Settings, values, in_toml=task is not None)
    if recipe:
        values = _add_to(checked_values(Settings, recipe), values)
    if listing:
        listed = checked_values(Settings, listing)
        values = _add_to(listed, values)
        # None marks an argument that only the listing reads.
        for name in TABLE_SETTINGS & listed.keys():
            own = {key for key, each in listed[name].items() if each is None}
            if rest := {key: each for key, each in values.pop(name).items() if key not in own}:
                values[name] = rest
    return {**names, **values}


def _override(lower: Values, upper: Values) -> dict[str, Any]:
    dropped = () if upper.get("seeds") is None else ("seed", "episodes")
    values = {name: value for name, value in lower.items() if name not in dropped}
    if values.get("sample"):
        upper = {**upper, "sample": _still_sampled(values["sample"], upper) or None}
    for name, value in upper.items():
        is_table = name in TABLE_SETTINGS and isinstance(values.get(name), Mapping)
        if is_table and (value is None or isinstance(value, Mapping)):
            value = {**values[name], **(value or {})}
        values[name] = value
    return values


def _still_sampled(lower: Values, upper: Values) -> dict[str, Any]:
    """Return both levels' sampled settings, less those that the upper one fixes."""
    lower, own = (checked_values(Settings, {"sample": e}) for e in (lower, upper.get("sample")))
    fixed = names_set_by({name: value for name, value in upper.items() if value is not None})
    kept = {name: each for name, each in lower["sample"].items() if name not in fixed}
    return {**kept, **own.get("sample", {})}


def names_set_by(values: Values) -> set[str]:
    """Return the names of what the values set or sample, with each key of a table by itself."""
    tables = {name for name in TABLE_SETTINGS if isinstance(values.get(name), Mapping)}
    keys = {f"{name}.{key}" for name in tables for key in values[name]}
    sampled = checked_values(Settings, {"sample": values.get("sample")}).get("sample", {})
    return keys | set(sampled) | (values.keys() - tables - {"vary", "sample"})


def _add_to(lower: Values, upper: Values) -> dict[str, Any]:
    values = _override(lower, upper)
    for name in lower.keys() & upper.keys() & ADDED_TO:
        values[name] = (*lower[name], *(each for each in upper[name] if each not in lower[name]))
    return values
