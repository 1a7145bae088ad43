"""Put the effects of `--sample`, and what `--search` found, into tables and sentences."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lanewise.statistics.metrics import SUCCESS, label_of
from lanewise.store.search import Finding, Searched
from lanewise.store.summary import Effect, Summary, TaskSummary
from lanewise.text import as_settings, count, number, percent, printable, span

HOW_TO_READ = (
    "An effect is the change in score from the first value to the second. A task's intervals hold "
    "all together, so there is at most a 5% chance that any setting is wrongly said to matter."
)


def effect_rows(summary: Summary) -> list[list[str]]:
    measures = {own.measure for task in summary.tasks.values() for own in task.sensitivity.values()}
    effect = f"Effect on {' or '.join(sorted(map(label_of, measures)))}"
    rows = [["Task", "Sampled setting", "Matters", effect, "95% interval", "From, to"]]
    for name, task in summary.tasks.items():
        for setting, own in task.sensitivity.items():
            show, ends = _signed(own.measure), ", ".join(map(value_text, own.between)) or "-"
            figures = "-" if own.effect is None else show(own.effect), span(own.ci95, show)
            rows.append([printable(name), printable(setting), _verdict(own), *figures, ends])
    return rows if len(summary.tasks) > 1 else [row[1:] for row in rows]


def region_lines(summary: Summary) -> Iterator[str]:
    for name, task in summary.tasks.items():
        if line := region_line(task):
            yield f"{printable(name)}: {line}" if len(summary.tasks) > 1 else line


def region_line(task: TaskSummary) -> str | None:
    if (region := task.worst_region) is None:
        return None
    measure = next(iter(task.sensitivity.values())).measure
    show = percent if measure == SUCCESS else number
    parts = [
        f"{printable(name)} is {' or '.join(map(value_text, own['values']))}"
        if "values" in own
        else f"{printable(name)} is {stretch_text(own['low'], own['high'])}"
        for name, own in region.where.items()
    ]
    interval = f" (95% interval {span(region.ci95, show)})" if region.ci95 else ""
    return (
        f"It {'fails most' if measure == SUCCESS else 'scores lowest'} where "
        f"{' and '.join(parts)}, which is {region.share:.0%} of the episodes: {label_of(measure)} "
        f"is {show(region.mean)} there{interval}, and {show(region.elsewhere)} elsewhere."
    )


def search_lines(searched: Searched, folder: Path) -> Iterator[str]:
    for name, found in searched.found.items():
        if len(searched.found) > 1:
            yield f"{printable(name)}:"
        yield _headline(found)
        if found.ci95:
            yield (
                f"On fresh seeds, {found.fresh_failures:,} of {found.fresh_episodes:,} episodes "
                f"failed there (95% interval {span(found.ci95, percent)})."
            )
        yield (
            f"The search played {count(found.searched, 'episode')}, which enter no score. It took "
            f"{printable(as_settings(found.mildest), 2000)} as the mildest; LOW:HIGH@X names "
            "another."
        )
        if found.replay:
            yield f"To see a failure again: {printable(found.replay, None)}"
        if found.video:
            yield f"Its video is {printable(str(folder / found.video), None)}"


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return printable(value if isinstance(value, str) else json.dumps(value), 60)


def stretch_text(low: Any, high: Any) -> str:
    return value_text(low) if low == high else f"{low:.4g} to {high:.4g}"


def _headline(found: Finding) -> str:
    where = printable(as_settings(found.condition), 2000)
    if found.confirmed:
        return f"Confirmed: most episodes fail at {where}, the mildest such condition found."
    if found.failed_in_search:
        return f"Not confirmed: no condition was shown to fail mostly. The likeliest is {where}."
    return f"No episode of the search failed. The nearest to failing was {where}."


def _signed(measure: str) -> Callable[[float], str]:
    show = percent if measure == SUCCESS else number
    return lambda value: f"+{show(value)}" if value > 0 else show(value)


def _verdict(own: Effect) -> str:
    if own.matters is None:
        return "all scores equal" if own.all_equal else "too few episodes"
    if own.bend and own.bend.ci95[0] * own.bend.ci95[1] > 0:
        return "yes, curved"
    return "yes" if own.matters else "no sign"
