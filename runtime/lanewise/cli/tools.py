"""The commands `serve`, `keygen` and `doctor`."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag
from lanewise.cli.tables import print_findings
from lanewise.concurrency import block_on
from lanewise.inference import server
from lanewise.net.keys import make_keys
from lanewise.settings import ServerSettings
from lanewise.settings.kinds import checked


@click.command()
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
    """Serve an agent to `lanewise run --agent ADDRESS`, until stopped."""
    with terminal.command():
        terminal.use_threads(checked(ServerSettings, options).threads)
        block_on(partial(server.serve, agent, bind, **options))


@click.command()
@click.argument("name", default="lanewise", type=click.Path(path_type=Path))
def keygen(name: Path) -> None:
    """Write a key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    with terminal.command() as results:
        public, secret = make_keys(name)
        print(f"Public key: {public}\nSecret key: {secret}", file=results)


@click.command()
@json_flag
def doctor(as_json: bool) -> None:
    """List what is installed and usable, and how to install or repair the rest."""
    from lanewise.doctor import examine

    with terminal.command() as results:
        findings = examine()
        if as_json:
            print(json.dumps(list(map(asdict, findings)), indent=2), file=results)
        else:
            print_findings(findings, results)
        if any(each.state == "broken" for each in findings):
            sys.exit(terminal.CHECK_FAILED)
