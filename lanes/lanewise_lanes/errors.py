"""The errors that Lanewise raises."""

from __future__ import annotations

from collections.abc import Iterable


class LanewiseError(Exception):
    """The base of every error that Lanewise raises."""


class InputError(LanewiseError, ValueError):
    """Something that the user gave cannot work. The message says what to change."""


class RunError(LanewiseError):
    """The run could not finish. Records that had ended are in the run folder."""


class Halt(BaseException):
    """The run cannot go on, and no episode is to blame. `except Exception` does not catch it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known names, or "" if none is near."""
    import difflib

    names = sorted(known)
    closest = difflib.get_close_matches(name.lower(), {each.lower() for each in names}, n=3)
    near = [each for lower in closest for each in names if each.lower() == lower]
    return f" Did you mean {' or '.join(near)}?" if near else ""
