"""Gather what the report shows, and fill its template."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lanewise.reports import sampled, wording
from lanewise.reports.page import curves, episodes, facts, methods, tables, verdict
from lanewise.reports.page.comparisons import Contest, contests_of, ranked
from lanewise.reports.page.figures import Figures
from lanewise.reports.page.measures import Measure, measures_of
from lanewise.reports.page.runs import RunReader, Subject, link, read_subject
from lanewise.reports.page.sampled import of_sampled
from lanewise.store.summary import FaultGroup
from lanewise.text import printable
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.episode_files import VIDEOS

_MOST_OF_METHODS = 128  # charts: two for each of Atari's 57 games, and those across them
_RANKED = (
    "Ranked by success where every task reports it, then by reward. An error counts as a failure "
    "with the lowest reward."
)
_PICKED = "Ranked by the rounds of --pick-best. Those that were dropped sooner had fewer episodes."


@dataclass(frozen=True)
class Page:
    """The HTML, with the number of videos that its runs have, and of those that are in it."""

    html: str
    videos: int
    embedded: int
    figures: Mapping[str, bytes] = field(default_factory=dict)  # each chart's files, by name


def render_report(
    given: Sequence[str],
    out: Path,
    video_bytes: float = 0,
    draws: bool = False,
    bootstrap: bool = False,
) -> Page:
    """Return the page on these runs. Videos beyond `video_bytes` are linked from `out`.

    With `draws`, each chart is also drawn as SVG and PDF.
    """

    def address_of(run: Path, subfolder: str) -> str:
        videos = (run / VIDEOS / subfolder).resolve()
        return "./" + quote(os.fsencode(os.path.relpath(videos, out.parent.resolve())))

    subject = replace(read_subject(given, RunReader), bootstrap=bootstrap)
    if bootstrap and subject.kind != "methods":
        raise InputError("--bootstrap draws from methods' training seeds, and these runs have none")
    return render(subject, address_of, video_bytes, figures=Figures(draws))


def render(
    subject: Subject,
    address_of: Callable[[Path, str], str],
    video_bytes: float = 0,
    live: Mapping[str, Any] | None = None,
    figures: Figures | None = None,
) -> Page:
    """Return the page. With `live`, which has the parts that change most, it follows a run."""
    measures, groups = measures_of(subject.runs), episodes.groups_of(subject)
    order = ranked(subject) if subject.kind == "sweep" else subject.counted
    contests = contests_of(subject, order)
    described, columns = episodes.pack(subject, groups, address_of)
    embedded = episodes.embed(groups, contests, video_bytes) if video_bytes else {}
    faults = _faults(subject)
    described["measures"] = [each.key for each in measures]
    described["compared"] = [side[0] for each in contests[:1] for side in (each.a, each.b)]
    described["faults"] = {each.first.fingerprint: each.name for each in faults}
    html = template("page.html").render(
        most_tasks=tables.MOST_TASKS,
        wording=wording,
        sampled=sampled,
        subject=subject,
        title=", ".join(name for name, _ in subject.sides),
        brief=facts.in_brief(subject),
        verdict=verdict.verdict_of(subject, measures, order, contests),
        notices=verdict.notices_of(subject, bool(live and live["is_playing"])),
        panels=[_panel(subject, order, contests, each, measures) for each in measures],
        ranking_rule=_PICKED if subject.best else _RANKED,
        games=tables.of_games(subject),
        contests=[(each, tables.of_changed_seeds(each)) for each in contests],
        faults=faults,
        setups=[(run, *facts.in_full(run), _time(run)) for run in subject.played],
        described=described,
        columns=columns,
        embedded=embedded,
        live=live,
        figures=figures,
    )
    videos = sum(len(group.videos) for group in groups)
    return Page(html, videos, len(embedded), figures.files if figures else {})


@cache
def template(name: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


def _panel(
    subject: Subject,
    order: list[RunReader],
    contests: list[Contest],
    measure: Measure,
    measures: list[Measure],
) -> dict[str, Any]:
    """Return all that changes with the measure that the reader has chosen."""
    others = [each for each in measures if each != measure and not each.is_metric]
    is_alone, is_sweep = subject.kind == "run", subject.kind == "sweep"
    note = ""
    if subject.kind == "methods":
        drawn: Iterator[Any] = methods.of_methods(subject, measure)
        most, tasks = _MOST_OF_METHODS, tables.of_methods(subject, measure)
    else:
        drawn, most, tasks = curves.of_conditions(subject, measure), curves.MOST_CHARTS, []
        if is_alone or len(subject.tasks) > 1:
            tasks, note = tables.at_the_ends(tables.of_tasks(subject, contests, measure, others))
    charts = list(islice(chain(drawn, of_sampled(subject, measure)), most + 1))
    return {
        "measure": measure,
        "training": curves.over_training(subject, measure, order[0]) if is_sweep else None,
        "runs": [] if is_alone else tables.of_runs(subject, order, contests, measure, others),
        "conditions": charts[:most],
        "has_more_charts": len(charts) > most,
        "tasks": tasks,
        "on_tasks": note,
    }


@dataclass
class _FaultKind:
    """The errors of all runs that have one fingerprint, and the places where they struck."""

    first: FaultGroup
    detail: str
    count: int = 0
    places: list[str] = field(default_factory=list)

    @property
    def message(self) -> str:
        return printable(self.first.message)

    @property
    def name(self) -> str:
        return self.message[:80] or self.first.code

    @property
    def link(self) -> str:
        return link(fault=self.first.fingerprint)


def _faults(subject: Subject) -> list[_FaultKind]:
    """Return each kind of fault once, the most frequent first."""
    found: dict[str, _FaultKind] = {}
    for run in subject.played:
        for task, own in run.summary.tasks.items():
            for fault in own.faults:
                detail = run.episodes[task].details[fault.fingerprint][1]
                kind = found.setdefault(fault.fingerprint, _FaultKind(fault, detail))
                kind.count += fault.count
                place = [task] if len(subject.tasks) > 1 else []
                if subject.kind != "run":
                    place.append(run.name)
                if place:
                    kind.places.append(" in ".join(place))
    return sorted(found.values(), key=lambda kind: -kind.count)


def _time(run: RunReader) -> list[str]:
    startup = run.summary.seconds.startup
    if startup is None:
        return []
    lines = [f"Start-up took {startup:.1f} s.", *wording.time_taken(run.summary)]
    seconds = {task: own.seconds for task, own in run.episodes.items()}
    if len(seconds) > 1 and (whole := sum(seconds.values())):
        longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:3]
        shares = ", ".join(f"{task} {seconds[task] / whole:.0%}" for task in longest)
        lines.append(f"The largest shares of the episodes' time: {shares}.")
    return lines
