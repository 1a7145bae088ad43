"""Keep an earlier JUnit file from standing for a command that ends without a result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from lanewise.reports.formats import write_junit
from lanewise_lanes.errors import InputError

_NO_RESULT = "The command was refused, or ended before it had a result. Its output says why."


def void_earlier(arguments: Sequence[str]) -> None:
    """Turn our earlier file at `--junit` into an error, until the command writes its own.

    This comes before the flags are parsed, since a mistyped one also ends the command.
    """
    words = [part for each in arguments for part in _split(each)]
    if {"--dry-run", "--help", "-h"}.intersection(words):
        return
    for flag, path in pairwise(words):
        if flag == "--junit" and os.path.isfile(path) and not path.startswith("/dev/"):
            with suppress(InputError):  # the command itself refuses another's file
                write_junit([("all tasks", "has a result", ("error", _NO_RESULT))], Path(path))


def _split(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith("--junit=") else [argument]
