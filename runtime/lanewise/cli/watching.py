"""The `watch` command."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path

import click

from lanewise.cli import terminal
from lanewise.text import printable
from lanewise_lanes.errors import InputError

_SECONDS = 1.0


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: a free one]"
)
def watch(folder: Path, port: int) -> None:
    """Serve the live report of a run or a sweep on loopback, until stopped."""
    from lanewise.reports.watch.follower import Follower
    from lanewise.reports.watch.server import Server

    with terminal.command() as results, closing(Follower(folder)) as follower:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder; give the --out of a run")
        try:
            server = Server(follower, port)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; give another --port, or none"
            ) from None
        with server:
            print(server.url, file=results, flush=True)
            server.timeout, said, due = _SECONDS, "", 0.0
            while True:
                if time.monotonic() >= due:
                    if (text := follower.state().text) != said:
                        terminal.say(printable(said := text))
                    due = time.monotonic() + _SECONDS
                server.handle_request()
