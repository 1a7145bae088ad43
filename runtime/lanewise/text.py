"""Write numbers, and users' text, into a sentence."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence


def printable(text: str, most: int | None = 300) -> str:
    """Return the first `most` characters, with a space for each that cannot be printed."""
    return "".join(each if each.isprintable() else " " for each in text[:most])


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 or not value else f"{value:.3g}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def span(interval: Sequence[float] | None, show: Callable[[float], str] = number) -> str:
    return " to ".join(map(show, interval)) if interval else "-"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" if amount == 1 else f"{amount:,} {noun}s"


def besides_the_agent(differences: Sequence[str], are_tasks: bool = False) -> str:
    """Say what else differs between two runs, or between two tasks."""
    more = f"; and {len(differences) - 8:,} more" if len(differences) > 8 else ""
    start = "Between the tasks," if are_tasks else "The runs differ in more than the agent:"
    return f"{start} {'; '.join(differences[:8])}{more}."


def as_settings(values: Mapping[str, object]) -> str:
    """Return a condition's values, as in `gravity=9.8, surface=ice`."""
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )
