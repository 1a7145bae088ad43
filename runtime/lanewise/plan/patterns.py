"""Read a checkpoint's method, environment, training run and step from its path.

A pattern such as `logs/{method}/{env}/seed{run}/*_{step}_steps.zip` says where they stand.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from lanewise.experiment.names import file_name, sha256_of
from lanewise_lanes.errors import InputError
from lanewise_lanes.value_classes import value_class

_TEXT = r"[^/]+"
_FIELDS = {
    "method": _TEXT,
    "env": rf"(?!v\d+\b){_TEXT}",  # or `{method}-{env}` would part CartPole-v1
    "run": rf"(?<!\d)\d{{1,18}}(?!\d)|{_TEXT}",
    "step": r"(?<!\d)(?:\d{1,9}(?:\.\d{1,9})?[kKmM]|\d{1,18})(?!\d)",
}
_MEANT = {"seed": "run", "algo": "method", "algorithm": "method", "task": "env", "steps": "step"}
_FIELD = re.compile(r"\{(\w+)(:[^{}/]*)?\}")
_PART = re.compile(rf"{_FIELD.pattern}|(?<![^/])\*\*/|\*+|\[!?\]?[^]]*\]|.", re.DOTALL)
_UNITS = {"k": 10**3, "m": 10**6}
_MOST_WILDCARDS = 4  # in one name; matching takes a power of its length


@value_class
class Trained:
    """A checkpoint that a pattern has matched. It stands for its path."""

    path: str
    origin: dict[str, Any]  # the fields of `Origin` that are known
    places: Collection[int] | None = None  # of the suite's tasks that it plays, counted from 1

    def __fspath__(self) -> str:
        return self.path

    @property
    def folder_name(self) -> str:
        """A name that follows from its origin alone, so that other checkpoints may come and go."""
        known = [(name, self.origin[name]) for name in _FIELDS if name in self.origin]
        name = "_".join(f"{k}{v}" if k in ("run", "step") else v for k, v in known)
        is_safe = file_name(name) == name and not name.endswith((".json", ".html"))
        return name if is_safe else f"{file_name(name)[:70]}-{sha256_of(known)[:8]}"


def has_fields(agent: Any) -> bool:
    """Return whether this is a pattern with fields, and no path that has braces in it."""
    agent = os.fspath(agent) if isinstance(agent, os.PathLike) else agent
    is_path = isinstance(agent, str) and "://" not in agent
    return is_path and bool(_FIELD.search(agent)) and not os.path.exists(os.path.expanduser(agent))


class Pattern:
    """`glob` finds the paths that may match, and `origin_of` reads one."""

    def __init__(self, pattern: str) -> None:
        self.fields: list[str] = []
        self.glob, expression = "", ""
        for part in _PART.finditer(pattern):
            self.glob += "?*" if part[1] else part[0]
            expression += self._field(part) if part[1] else _wildcard(part[0])
        if any(name.count("*") > _MOST_WILDCARDS for name in self.glob.split("/")):
            raise InputError(
                f"{pattern:.200} has more than {_MOST_WILDCARDS} fields and stars in one name; "
                "write some of them out"
            )
        try:
            self._expression = re.compile(f"{expression}(?:/.*)?")  # a folder gives its checkpoints
        except re.error as error:
            raise InputError(f"{pattern:.200} is no pattern ({error.msg}); correct it") from None

    def _field(self, part: re.Match[str]) -> str:
        name = part[1]
        if name not in _FIELDS or part[2]:
            meant = _MEANT.get(name.lower(), name.lower())
            hint = f" Did you mean {{{meant}}}?" if meant in _FIELDS else ""
            raise InputError(
                f"a pattern has no field {part[0]:.80}.{hint} Write {{method}}, {{env}}, {{run}} "
                "for the training seed, {step}, or * for what does not matter."
            )
        if name in self.fields:
            return f"(?P={name})"
        self.fields.append(name)
        return f"(?P<{name}>{_FIELDS[name]})"

    def origin_of(self, path: str) -> dict[str, Any] | None:
        """Return the fields' values in this path, or None if it does not match."""
        if not (found := self._expression.fullmatch(path)):
            return None
        origin: dict[str, Any] = found.groupdict()
        if re.fullmatch(r"\d{1,18}", origin.get("run", "")):
            origin["run"] = int(origin["run"])
        if step := origin.get("step", "").lower():
            origin["step"] = int(Decimal(step.rstrip("km")) * _UNITS.get(step[-1], 1))
        return origin


def _wildcard(part: str) -> str:
    """Return the regular expression for one part of a glob."""
    if part.startswith("*"):
        return "(?:[^/]+/)*?" if part == "**/" else "[^/]*?"
    if len(part) > 2:
        inside = re.sub(r"[^\w-]", lambda sign: re.escape(sign[0]), part[1:-1].removeprefix("!"))
        return f"[^/{inside}]" if part[1] == "!" else f"[{inside}]"
    return "[^/]" if part == "?" else re.escape(part)
