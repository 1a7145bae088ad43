"""The `lanewise` command, with `serve` and `keygen`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.api import block_on
from lanewise.cli import terminal
from lanewise.cli.flags import flags_of
from lanewise.cli.joining import lane
from lanewise.cli.reading import compare, export, report, show
from lanewise.cli.replaying import replay, verify
from lanewise.cli.running import run
from lanewise.inference import server
from lanewise.net.keys import make_keys
from lanewise.settings import ServerSettings
from lanewise.settings.kinds import checked


@click.group(
    commands=[run, lane, show, compare, report, replay, verify, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="lanewise", prog_name="lanewise")
def main() -> None:
    """Evaluate reinforcement-learning and robot policies."""


@main.command()
@click.argument("agent")
@click.option(
    "--bind",
    default=server.DEFAULT_ADDRESS,
    show_default=True,
    metavar="ADDRESS",
    help="tcp://HOST:PORT or ipc://PATH. A port of 0 picks a free one.",
)
@flags_of(ServerSettings)
def serve(agent: str, bind: str, **options: Any) -> None:
    """Offer an agent to `lanewise run --agent ADDRESS`, until stopped."""
    with terminal.command():
        terminal.use_threads(checked(ServerSettings, options).threads)
        block_on(partial(server.serve, agent, bind, **options))


@main.command()
@click.argument("name", default="lanewise", type=click.Path(path_type=Path))
def keygen(name: Path) -> None:
    """Write a key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    with terminal.command() as results:
        public, secret = make_keys(name)
        print(f"Public key: {public}\nSecret key: {secret}", file=results)
