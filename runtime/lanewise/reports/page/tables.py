"""The page's tables of runs and of tasks, for one measure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewise.reports.page import charts
from lanewise.reports.page.comparisons import Contest, gap_from_first
from lanewise.reports.page.curves import colour_of
from lanewise.reports.page.measures import Figure, Measure
from lanewise.reports.page.methods import scores_of_methods
from lanewise.reports.page.runs import RunReader, Subject, link, link_to_episode
from lanewise.reports.page.verdict import tone_of
from lanewise.statistics.metrics import REWARD, SUCCESS, label_of
from lanewise.store.summary import TaskSummary
from lanewise.text import count

_DIFFERENCE = "Difference"
_MOST_PAIRS = 10
MOST_TASKS = 500  # in one table or list, since a browser takes seconds to lay out thousands


@dataclass(frozen=True)
class Cell:
    """Text, with a smaller `note` under it. In a column with an axis, `figure` is drawn."""

    text: str = ""
    note: str = ""
    inset: str = ""  # a note for a phone, which leaves out the column that has it
    order: float | None = None  # what it sorts by, if not by its text
    link: str = ""
    tone: str = ""
    colour: str = ""
    figure: Figure | None = None


@dataclass(frozen=True)
class Column:
    """A heading and its cells. One that is not `essential` is left out on a phone."""

    label: str
    cells: Sequence[Cell]
    essential: bool = True
    is_text: bool = False
    axis: charts.Axis | None = None


PageTable = list[Column]


def of_runs(
    subject: Subject,
    order: list[RunReader],
    contests: list[Contest],
    measure: Measure,
    others: list[Measure],
) -> PageTable:
    """Return a row for each run, with its score over all its tasks."""
    is_sweep = subject.kind == "sweep"
    colours = [charts.colour(0) if is_sweep else colour_of(subject, run) for run in order]
    names = [
        Cell(run.name, note=_state(run), link=link(run=run.name), colour="" if is_sweep else colour)
        for run, colour in zip(order, colours, strict=True)
    ]
    ranks = Column("#", [Cell(str(n), order=n) for n in range(1, len(order) + 1)], is_text=True)
    table = [ranks] if is_sweep else []
    table.append(Column("Agent" if is_sweep else "Run", names, is_text=True))
    table += _scores(measure, [measure.of(run) for run in order], colours)
    table += _others(others, [(run, None) for run in order])
    if subject.kind == "runs" and len(contests) > 1:
        verdicts = [Cell(), *(Cell(c.verdict, tone=tone_of(c.verdict)) for c in contests)]
        table.append(Column("Against the first", verdicts))
    own_tasks = [list(run.summary.tasks.values()) for run in order]
    return table + _counts(own_tasks, [{"run": run.name} for run in order])


def of_tasks(
    subject: Subject, contests: list[Contest], measure: Measure, others: list[Measure]
) -> PageTable:
    """Return a row for each task: in full for one run, and else with a column for each."""
    tasks = subject.tasks
    labels = {task: run.label_of(task) for run in subject.runs for task in run.totals}
    labels = labels if len(set(labels.values())) == len(tasks) else {task: task for task in tasks}
    names = [Cell(labels[task], link=link(task=task)) for task in tasks]
    table = [Column("Task", names, is_text=True)]
    if subject.kind == "run":
        (run,) = subject.runs
        figures = [measure.of(run, task) for task in tasks]
        table += _scores(measure, figures, [charts.colour(0)] * len(tasks))
        if any(gaps := [gap_from_first(run, task, measure) for task in tasks]):
            table.append(Column("From the first", [_gap(measure, gap) for gap in gaps]))
        table += _others(others, [(run, task) for task in tasks], has_room=not any(gaps))
        rows = [[task] for task in run.summary.tasks.values()]
        return table + _counts(rows, [{"task": task} for task in tasks])
    is_pair = subject.kind == "runs" and len(contests) == 1
    for run in subject.runs:
        cells = [_on_task(run, task, measure) for task in tasks]
        table.append(Column(run.name, cells, essential=not is_pair))
    return table + (_differences(contests[0], tasks, measure) if is_pair else [])


def of_methods(subject: Subject, measure: Measure) -> PageTable:
    """Return a row for each task and each aggregate, with a column for each method."""
    if not (rows := list(scores_of_methods(subject, measure))):
        return []
    names = [Cell(c.title, c.group, link=link(task=c.task) if c.task else "") for c, _ in rows]
    table = [Column("Task", names, is_text=True)]
    for place, method in enumerate(subject.methods):
        figures = [own[place] for _, own in rows]
        cells = [
            replace(_cell(measure, f), note=f.span(measure.text) if f else "") for f in figures
        ]
        table.append(Column(method.name, cells))
    return table


def at_the_ends(table: PageTable) -> tuple[PageTable, str]:
    """Return a table of tasks, cut to its lowest and highest if it is long, and a note on that.

    It goes by the difference between two runs, or else by the first score. A blank is lowest.
    """
    if (rows := len(table[0].cells)) <= MOST_TASKS:
        return table, ""
    scores = [each for each in table if any(cell.order is not None for cell in each.cells)]
    by = next((each for each in scores if each.label == _DIFFERENCE), (scores or table)[0])
    values = [-math.inf if cell.order is None else cell.order for cell in by.cells]
    order, half = sorted(range(rows), key=values.__getitem__), MOST_TASKS // 2
    kept = sorted([*order[:half], *order[-half:]])
    return [replace(each, cells=[each.cells[row] for row in kept]) for each in table], (
        f"Of {rows:,} tasks, these are the {half} lowest and the {half} highest in the column "
        f"{by.label}. The episodes below are those of all, and lanewise table lists every task."
    )


def of_changed_seeds(contest: Contest) -> PageTable:
    """Return the pairs of episodes that differ most, taking each task's first before any second."""
    changes = sorted(
        (place, number, task, change)
        for number, (task, tests) in enumerate(contest.tasks.items())
        for place, change in enumerate(tests.changed_most)
    )[:_MOST_PAIRS]
    if not changes:
        return []
    pairs, name = [(task, change) for *_, task, change in changes], contest.b[0]
    seeds = [
        Cell(str(c.seed), order=c.seed, link=link_to_episode(name, task, c.episode))
        for task, c in pairs
    ]
    table = [Column("Seed", seeds, is_text=True)]
    if len(contest.tasks) > 1:
        table.append(
            Column(
                "Task", [Cell(contest.b[1][0].label_of(task)) for task, _ in pairs], is_text=True
            )
        )
    reward = Measure(REWARD, "Reward")
    values = [change.a for _, change in pairs], [change.b for _, change in pairs]
    for (label, (run,)), own in zip((contest.a, contest.b), values, strict=True):
        cells = [
            Cell(reward.text(value), _outcome(run, task, change.seed), order=value)
            for (task, change), value in zip(pairs, own, strict=True)
        ]
        table.append(Column(label, cells))
    gaps = [_gap(reward, Figure(change.b - change.a)) for _, change in pairs]
    return [*table, Column("Change", gaps, essential=len(contest.tasks) == 1)]


def _outcome(run: RunReader, task: str, seed: int) -> str:
    """Say whether the episode with this seed succeeded, in a task of one player that reports it."""
    totals = run.totals[task]
    if totals.seats > 1 or not totals.has_success:
        return ""
    sample = totals.sample(SUCCESS)
    return "success" if sample.values[sample.seeds == seed].any() else "failure"


def of_games(subject: Subject) -> PageTable:
    """Return wins, draws and losses, by who moved first."""
    rows = [
        (run.name, name, order, own.wins, own.draws, own.losses)
        for run in subject.runs
        for name, task in run.summary.tasks.items()
        for order, own in task.games.items()
        if task.success
    ]
    shown = [len(subject.runs) > 1, len(subject.tasks) > 1, True]
    table = [
        Column(label, [Cell(str(row[place])) for row in rows], is_text=True)
        for place, label in enumerate(("Run", "Task", "Moving"))
        if shown[place]
    ]
    for place, label in enumerate(("Won", "Drawn", "Lost"), 3):
        counts = [int(row[place]) for row in rows]
        table.append(Column(label, [Cell(f"{n:,}", order=n) for n in counts]))
    return table if rows else []


def _scores(measure: Measure, figures: list[Figure | None], colours: list[str]) -> PageTable:
    if not any(figures):
        return []
    marks = [Cell(figure=f, colour=colour) for f, colour in zip(figures, colours, strict=True)]
    spans = [each.span(measure.text) if each else "" for each in figures]
    cells = [replace(_cell(measure, f), inset=span) for f, span in zip(figures, spans, strict=True)]
    intervals = [
        Cell(span, order=figure.interval[0] if figure and figure.interval else None, tone="faint")
        for figure, span in zip(figures, spans, strict=True)
    ]
    table = [Column(measure.label, cells)]
    if any(spans):
        table.append(Column("95% interval", intervals, essential=False))
    return [*table, Column("", marks, essential=False, axis=charts.axis_of(measure, figures))]


def _differences(contest: Contest, tasks: list[str], measure: Measure) -> PageTable:
    gaps = [contest.gap(task, measure) for task in tasks]
    compared = [contest.tasks.get(task) for task in tasks]
    verdicts = [own.verdict if own else "" for own in compared]
    deciding = [own.metric if own else measure.key for own in compared]
    tones = [
        tone_of(v) if by == measure.key else "" for v, by in zip(verdicts, deciding, strict=True)
    ]
    cells = [_gap(measure, gap, tone) for gap, tone in zip(gaps, tones, strict=True)]
    marks = [Cell(figure=gap, tone=tone) for gap, tone in zip(gaps, tones, strict=True)]
    figures = [
        Column(_DIFFERENCE, cells),
        Column("", marks, essential=False, axis=charts.axis_of(measure, gaps, of_gaps=True)),
    ]
    notes = ["" if by == measure.key else f"by {label_of(by).lower()}" for by in deciding]
    words = Column(
        "Verdict", [Cell(v, note, tone=tone_of(v)) for v, note in zip(verdicts, notes, strict=True)]
    )
    return [*figures, words] if any(gaps) else [words]


def _gap(measure: Measure, gap: Figure | None, tone: str = "") -> Cell:
    if gap is None:
        return Cell()
    return Cell(measure.gap_with_unit(gap.value), gap.span(measure.gap), order=gap.value, tone=tone)


def _others(
    measures: list[Measure], rows: list[tuple[RunReader, str | None]], has_room: bool = True
) -> PageTable:
    """Return a column for each measure that a row has. A phone may have room for the first."""
    found = [(m, figures) for m in measures if any(figures := [m.of(*row) for row in rows])]
    return [
        Column(measure.label, [_cell(measure, each) for each in figures], has_room and not place)
        for place, (measure, figures) in enumerate(found)
    ]


def _on_task(run: RunReader, task: str, measure: Measure) -> Cell:
    if not (figure := measure.of(run, task)):
        return Cell()
    return replace(_cell(measure, figure), link=link(run=run.name, task=task))


def _cell(measure: Measure, figure: Figure | None) -> Cell:
    if figure is None:
        return Cell()
    tone = "bad" if measure.is_rate and not figure.value else ""
    return Cell(measure.text(figure.value), order=figure.value, tone=tone)


def _counts(rows: list[list[TaskSummary]], filters: list[dict[str, str]]) -> PageTable:
    scored = [sum(task.scored for task in row) for row in rows]
    errors = [sum(task.errors for task in row) for row in rows]
    cells = [
        Cell(f"{n:,}", order=n, link=link(**own, outcome="error"), tone="bad") if n else Cell()
        for n, own in zip(errors, filters, strict=True)
    ]
    episodes = Column("Episodes", [Cell(f"{n:,}", order=n) for n in scored], essential=False)
    return [episodes, Column("Errors", cells, essential=False)] if any(errors) else [episodes]


def _state(run: RunReader) -> str:
    if run.summary.partial:
        return "unfinished"
    failed = sum(not gate.passed for gate in run.summary.gates)
    return f"fails {count(failed, 'gate')}" if failed else ""
