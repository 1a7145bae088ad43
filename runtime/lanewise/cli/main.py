"""The `lanewise` command, with `serve`, `keygen` and `doctor`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.api import block_on
from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag
from lanewise.cli.joining import lane
from lanewise.cli.reading import compare, export, show, table
from lanewise.cli.replaying import replay, verify
from lanewise.cli.reporting import report
from lanewise.cli.running import run
from lanewise.cli.tables import print_findings
from lanewise.cli.watching import watch
from lanewise.inference import server
from lanewise.net.keys import make_keys
from lanewise.settings import ServerSettings
from lanewise.settings.kinds import checked


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status.

    Without `argv`, it reads `sys.argv` and takes over the process's streams and signals. With
    `argv`, it prints to `sys.stdout` and `sys.stderr`, and restores whatever it changes.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    invocation = terminal.Invocation(arguments, owns_process=argv is None)
    try:
        commands.main(arguments, "lanewise", obj=invocation)
    except SystemExit as end:
        if isinstance(end.code, str):
            raise
        return end.code or 0


@click.group(
    commands=[run, lane, show, compare, table, report, watch, replay, verify, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="lanewise", prog_name="lanewise")
def commands() -> None:
    """Evaluate reinforcement-learning and robot policies."""


@commands.command()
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


@commands.command()
@click.argument("name", default="lanewise", type=click.Path(path_type=Path))
def keygen(name: Path) -> None:
    """Write a key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    with terminal.command() as results:
        public, secret = make_keys(name)
        print(f"Public key: {public}\nSecret key: {secret}", file=results)


@commands.command()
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
