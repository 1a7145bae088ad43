"""The `report` command."""

from __future__ import annotations

from pathlib import Path

import click

from lanewise.cli import terminal
from lanewise.reports import formats
from lanewise.reports.page.page import Page, render_report
from lanewise.store.own_files import check_output
from lanewise.store.reading import REPORT

_VIDEO_MEGABYTES = 15  # so that the page passes as a mail attachment


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: report.html, inside DIR if only one is given]",
)
@click.option(
    "--embed-videos", is_flag=True, help=f"Put videos in the file, up to {_VIDEO_MEGABYTES} MB."
)
@click.option(
    "--embed-limit",
    metavar="MB",
    type=click.IntRange(1, 400),
    help="Embed videos, up to this size instead.",
)
def report(
    folders: tuple[str, ...], out: Path | None, embed_videos: bool, embed_limit: int | None
) -> None:
    """Write an HTML report on some runs. The others are compared with the first."""
    with terminal.command() as results:
        inside = len(folders) == 1 and Path(folders[0]).is_dir()
        out = out or Path(folders[0] if inside else "", REPORT)
        check_output(out, "--out")
        megabytes = embed_limit or _VIDEO_MEGABYTES * embed_videos
        page = render_report(folders, out, megabytes * 1e6)
        formats.write_file(out, page.html, "--out")
        if megabytes:
            terminal.say(_on_videos(page, megabytes))
        print(out, file=results)


def _on_videos(page: Page, megabytes: int) -> str:
    if not page.videos:
        return "there are no videos to embed; film some with `lanewise run --video`"
    text = f"{page.embedded:,} of {page.videos:,} videos are in the file"
    if page.embedded < page.videos:
        text += f"; the rest would pass {megabytes} MB, and are linked. --embed-limit raises that"
    return text
