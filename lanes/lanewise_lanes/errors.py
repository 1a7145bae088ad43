"""The errors that Lanewise raises."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class LanewiseError(Exception):
    """The base of every error that Lanewise raises."""


class InputError(LanewiseError, ValueError):
    """Something that the user gave cannot work. The message says what to change."""


class RunError(LanewiseError):
    """The run could not finish. Records that had ended are in the run folder."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known names, or nothing."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=3)
    return f" Did you mean {' or '.join(by_lower[each] for each in near)}?" if near else ""
