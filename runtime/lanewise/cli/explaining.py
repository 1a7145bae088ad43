"""The command `explain`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.api import on_one_new_lane
from lanewise.calls.explaining.explanation import Explaining
from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag
from lanewise.cli.replaying import secret_flags
from lanewise.concurrency import block_on
from lanewise.settings import Settings
from lanewise.settings.kinds import Use


@click.command()
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option(
    "--task",
    metavar="NAME",
    multiple=True,
    help="Given twice, A's task and B's. [default: the first that differs]",
)
@click.option(
    "--run-code",
    metavar="A|B|both",
    help="Experiment, which runs the code that this folder names. Without it, that code is listed.",
)
@click.option(
    "--picture",
    metavar="FILE",
    default="explain.png",
    show_default=True,
    help="Where to draw an image that differs: A's, B's and their difference.",
)
@json_flag
@secret_flags
@flags_of(Settings, Use.REPLAY)
def explain(a: Path, b: Path, as_json: bool, **options: Any) -> None:
    """Say why two runs differ, and give the evidence. A and B are run folders."""
    with terminal.command() as results:
        explaining = Explaining(a, b, options)
        if explaining.threads:
            terminal.use_threads(explaining.threads)
            found = block_on(partial(on_one_new_lane, explaining.play))
        else:
            found = explaining.result()
        print(json.dumps(found.as_dict(), indent=2) if as_json else found, file=results)
