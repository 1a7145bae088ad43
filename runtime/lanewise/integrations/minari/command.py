"""The command `lanewise export`."""

from __future__ import annotations

from pathlib import Path

import click

from lanewise.cli import terminal
from lanewise.cli.flags import folder_argument, task_flag
from lanewise.integrations.minari.export import export as export_dataset


@click.command()
@folder_argument
@task_flag
@click.option("--name", metavar="ID", help="The dataset's id. [default: lanewise/DIR-v0]")
def export(folder: Path, task: str | None, name: str | None) -> None:
    """Write a run's trajectories as a Minari dataset."""
    with terminal.command() as results:
        name, path, count = export_dataset(folder, task, name)
        print(f"Wrote {count:,} episodes to {path}.", file=results)
        print(f"Load it with minari.load_dataset({name!r}).", file=results)
