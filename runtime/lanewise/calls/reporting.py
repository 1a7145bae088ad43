"""The calls that present stored runs: `table` and `report`."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

from lanewise.reports import formats, table_formats
from lanewise.reports.notebook import tables_html
from lanewise.results import Result, side_of
from lanewise.scoring import confirmed, read_side, runs_in_order, with_confirmations
from lanewise.settings.kinds import is_whole
from lanewise.statistics.method_table import make_method_table
from lanewise.statistics.metrics import check_measure
from lanewise.statistics.summary import Side
from lanewise.statistics.table import ScoreTable, make_table, short_names
from lanewise.statistics.trainings import are_of_methods, methods_in
from lanewise.store.own_files import check_output
from lanewise.store.reading import REPORT
from lanewise.store.sweeps import read_sweep
from lanewise.store.tournaments import read_tournament
from lanewise_lanes.errors import InputError

log = logging.getLogger("lanewise")

Runs: TypeAlias = "Result | str | os.PathLike[str] | Sequence[Result | str | os.PathLike[str]]"

UNITS = ("run", "method")
FORMATS = ("markdown", "latex", "csv")
VIDEO_MEGABYTES = 15  # so that the page passes as a mail attachment
MOST_VIDEO_MEGABYTES = 400


@dataclass(frozen=True)
class TableRow:
    """One run's or method's figure on one task, or across tasks."""

    run: str
    """The name of the run or the method."""
    group: str
    task: str
    mean: float
    ci95: list[float] | None
    episodes: int
    whole: bool
    """Whether every planned episode counts."""
    best: bool
    """Whether it is the best on its task, or is not shown to be worse than that."""
    trainings: int | None = None
    """How many training seeds a method's figure is over."""


@dataclass(frozen=True)
class RunTable:
    """What `table` made. As a string it is its `text`."""

    text: str = field(repr=False)
    """The table in the format that was asked for, as `lanewise table` prints it."""
    metric: str
    rows: list[TableRow]
    notes: list[str]
    """What to know before trusting the figures."""
    _html: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self._html


def table(
    *runs: Runs,
    metric: str | None = None,
    lower_is_better: bool = False,
    format: Literal["markdown", "latex", "csv"] = "markdown",
    label: str | Sequence[str] = (),
    transpose: bool = False,
    only_means: bool = False,
    by: Literal["run", "method"] | None = None,
    bootstrap: bool = False,
) -> RunTable:
    """Tabulate runs or methods by tasks, with intervals and the best in bold.

    Each of `runs` is a `Result`, a run folder, a folder or pattern of run folders, or a list of
    these. `label` has a name for each run; runs with one label share a row. The other keywords
    are the flags of `lanewise table`.

    The table is `by` method if a pattern named the runs' methods. Runs that know none are then of
    one method for each of `runs`, and `label` has a name for each method.
    """
    check_measure(metric, lower_is_better)
    if format not in FORMATS:
        raise InputError(f"--format is {format!r:.80}; give one of {', '.join(FORMATS)}")
    if by not in (None, *UNITS):
        raise InputError(f"--by is {by!r:.80}; give one of {', '.join(UNITS)}")
    read, notes = cache(read_side), list[str]()
    sources = [_found(each, notes) for each in runs or [[]]]
    found = [run for own in sources for run in own]
    # A run that is named by itself is meant as a run, even if it knows its method.
    grouped = (run for own in sources if own[1:] for run in own)
    files = (run._run if isinstance(run, Result) else read(run).run for run in grouped)
    if by == "method" or (by is None and are_of_methods(files)):
        doubts: list[str] = []
        named = _named_sides(runs, sources, read, doubts)
        made = make_method_table(methods_in(named), metric, lower_is_better, bootstrap)
        labels = _checked_labels(label, made.runs, "method")
        made, doubts = replace(made, runs=labels or made.runs), [*doubts, *made.doubts]
    elif bootstrap:
        raise InputError("--bootstrap draws from a method's training seeds; give --by method too")
    else:
        made, doubts = _tabulated(found, _labels(found, label), metric, lower_is_better, read)
    for doubt in doubts:
        log.warning("%s", doubt)
    notes += doubts
    made = made.only_means() if only_means else made
    tasks_down = transpose != made.is_of_methods  # a paper has many tasks, and few methods
    if format == "csv":
        text = table_formats.csv(made)
    else:
        write = table_formats.latex if format == "latex" else table_formats.markdown
        text = write(made, tasks_down)
    html = table_formats.html(made, tasks_down, notes)
    return RunTable(text, made.measure, list(_rows(made)), notes, html)


def _listed(runs: Sequence[Any]) -> list[Result | str]:
    """Return the runs that a call was given, with lists opened and paths as text."""
    listed = [own for each in runs for own in (each if isinstance(each, (list, tuple)) else [each])]
    if not listed:
        raise InputError("no run is given; give a Result, a run folder or a list of them")
    for each in listed:
        if not isinstance(each, (Result, str, os.PathLike)):
            raise InputError(
                f"{each!r:.60} is no run; give a Result, a run folder or a list of them"
            )
    return [each if isinstance(each, Result) else os.fspath(each) for each in listed]


def _found(given: Runs, notes: list[str]) -> list[Result | Path]:
    """Return the runs that one argument stands for, and note those that could not be played."""
    found: list[Result | Path] = []
    for each in _listed([given]):
        if isinstance(each, Result):
            found.append(each)
            continue
        found += runs_in_order(each)
        for name, why in read_sweep(Path(each)).failed.items():
            notes.append(f"{name} of the sweep in {each} could not be played: {why:.500}")
            log.warning("%s", notes[-1])
    return found


def _named_sides(
    given: Sequence[Runs],
    sources: list[list[Result | Path]],
    read: Callable[[Path], Side],
    notes: list[str],
) -> list[tuple[str, list[Side]]]:
    """Return each argument's runs under its name, with each pick's confirmation in its place."""
    named = []
    for place, (source, runs) in enumerate(zip(given, sources, strict=True), 1):
        name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else f"method {place}"
        sides = [
            side_of(run, f"run {n} of {name}") if isinstance(run, Result) else read(run)
            for n, run in enumerate(runs, 1)
        ]
        named.append((name, confirmed(sides, read, notes)))
    return named


def _folder_of(run: Result | Path) -> Path | None:
    return run.folder if isinstance(run, Result) else run


def _checked_labels(given: Any, names: Sequence[str], unit: str) -> list[str]:
    """Return the labels, of which there must be none, or one for each of these runs or methods."""
    given = [given] if isinstance(given, str) else given or []
    if not (isinstance(given, (list, tuple)) and all(isinstance(each, str) for each in given)):
        raise InputError(f"--label is {given!r:.80}; give a list of names, one for each {unit}")
    if given and len(given) != len(names):
        raise InputError(
            f"--label is given {len(given)} times for {len(names)} {unit}s; give one for each "
            f"of {', '.join(names):.500}"
        )
    return list(given)


def _labels(runs: list[Result | Path], given: Any) -> list[str]:
    """Return the labels that are given, or else each run's folder, or else its place."""
    folders = list(map(_folder_of, runs))
    names = [str(folder or f"run {place}") for place, folder in enumerate(folders, 1)]
    stored = [folder for folder in folders if folder]
    short = dict(zip(stored, short_names(stored) if stored else (), strict=True))
    return _checked_labels(given, names, "run") or [
        short[folder] if folder else f"run {place}" for place, folder in enumerate(folders, 1)
    ]


def _tabulated(
    runs: list[Result | Path],
    labels: list[str],
    metric: str | None,
    lower_is_better: bool,
    read: Callable[[Path], Side],
) -> tuple[ScoreTable, list[str]]:
    """Return the table, with each pick's confirmation in its winner's place, and the doubts."""
    notes: list[str] = []
    instead = with_confirmations([own for run in runs if (own := _folder_of(run))], read, notes)
    sides, picked = [], []
    for label, run in zip(labels, runs, strict=True):
        folder = _folder_of(run)
        if folder and (confirmation := instead.get(folder)):
            side = read(confirmation)
        elif isinstance(run, Result):
            side = side_of(run, label)
        else:
            side = read(run)
        sides.append((label, side))
        if side.folder and side.folder in instead.values():
            picked.append(label)
    made = make_table(sides, metric, lower_is_better)
    return replace(made, picked=list(dict.fromkeys(picked))), [*notes, *made.doubts]


def _rows(made: ScoreTable) -> Iterator[TableRow]:
    for place, run in enumerate(made.runs):
        for column in made.columns:
            if cell := column.cells[place]:
                figures = cell.mean, cell.ci95, cell.episodes, cell.is_whole, cell.is_best
                yield TableRow(
                    run, column.group, column.task or column.title, *figures, cell.trainings
                )


@dataclass(frozen=True)
class ReportFile:
    """The page that `report` wrote. It stands for its file wherever a path is taken."""

    path: Path
    videos: int
    """How many videos its runs have."""
    embedded: int
    """How many of those are in the file. The others are linked."""
    figures: Sequence[Path] = ()
    """The files that were saved in the folder `figures`."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _repr_html_(self) -> str:
        row = [str(self.path), f"{self.videos:,}", f"{self.embedded:,}"]
        return tables_html([[["Report", "Videos", "In the file"], row]], [])


def report(
    *runs: Runs,
    out: str | os.PathLike[str] | None = None,
    embed_videos: bool = False,
    embed_limit: int | None = None,
    figures: str | os.PathLike[str] | None = None,
    bootstrap: bool = False,
) -> ReportFile:
    """Write an HTML report on some runs. The others are compared with the first.

    Each of `runs` is a run folder, a `Result` that has one, a folder or pattern of run folders,
    or a list of these. The keywords are the flags of `lanewise report`.
    """
    from lanewise.reports.page.page import render_report  # `table` needs none of it
    from lanewise.reports.page.tournaments import render_tournament

    folders = []
    for each in _listed(runs):
        if isinstance(each, Result) and each.folder is None:
            raise InputError("a report is made from run folders; give out= to the run")
        folders.append(str(each.folder) if isinstance(each, Result) else each)
    if embed_limit is not None and not (
        is_whole(embed_limit) and 1 <= embed_limit <= MOST_VIDEO_MEGABYTES
    ):
        raise InputError(
            f"--embed-limit is {embed_limit!r:.80}; give 1 to {MOST_VIDEO_MEGABYTES} megabytes"
        )
    if not isinstance(out, (str, os.PathLike, type(None))):
        raise InputError(f"--out is {out!r:.80}; give the path of a file")
    if not isinstance(figures, (str, os.PathLike, type(None))):
        raise InputError(f"--figures is {figures!r:.80}; give the path of a folder")
    is_inside = len(folders) == 1 and Path(folders[0]).is_dir()
    path = Path(out) if out else Path(folders[0] if is_inside else "", REPORT)
    check_output(path, "--out")
    megabytes = embed_limit or (VIDEO_MEGABYTES if embed_videos else 0)
    if is_inside and (standings := read_tournament(Path(folders[0]))):
        if megabytes:
            raise InputError("a tournament's page has no videos; give the run folder of a pair")
        if bootstrap:
            raise InputError("a tournament has no training seeds; leave --bootstrap out")
        page = render_tournament(standings, figures is not None)
    else:
        page = render_report(folders, path, megabytes * 1e6, figures is not None, bootstrap)
    files = {} if figures is None else {Path(figures, k): v for k, v in page.figures.items()}
    for file in files:  # before anything is written
        check_output(file, "--figures")
    formats.write_file(path, page.html, "--out")
    for file, content in files.items():
        formats.write_file(file, content, "--figures")
    if files:
        log.info("the figures are in %s", figures)
    elif figures is not None:
        log.warning("there is no figure to save: these runs have no training steps or conditions")
    written = ReportFile(path, page.videos, page.embedded, tuple(files))
    if megabytes:
        is_whole_file = 0 < written.embedded == written.videos
        log.log(logging.INFO if is_whole_file else logging.WARNING, _on_videos(written, megabytes))
    return written


def _on_videos(written: ReportFile, megabytes: int) -> str:
    if not written.videos:
        return "there are no videos to embed; film some with `lanewise run --video`"
    text = f"{written.embedded:,} of {written.videos:,} videos are in the file"
    if written.embedded < written.videos:
        text += f"; the rest would pass {megabytes} MB, and are linked. --embed-limit raises that"
    return text
