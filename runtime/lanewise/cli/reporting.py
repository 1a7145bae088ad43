"""The `report` command."""

from __future__ import annotations

from pathlib import Path

import click

from lanewise.cli import terminal
from lanewise.results import formats
from lanewise.results.reading import REPORT
from lanewise.results.report.page import render_report


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: report.html, inside DIR if only one is given]",
)
def report(folders: tuple[str, ...], out: Path | None) -> None:
    """Write an HTML report on some runs. The others are compared with the first."""
    with terminal.command() as results:
        inside = len(folders) == 1 and Path(folders[0]).is_dir()
        out = out or Path(folders[0] if inside else "", REPORT)
        formats.write_file(out, render_report(folders, out), "--out")
        print(out, file=results)
