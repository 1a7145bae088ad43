"""A summary or a comparison as tables and sentences, for the terminal, Markdown and the report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from lanewise.reports import sampled
from lanewise.settings.gates import METRIC
from lanewise.statistics.compared import Compared, MethodsCompared
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS, label_of
from lanewise.store.summary import FaultGroup, Gap, Gate, Summary, TaskSummary
from lanewise.store.timings import ACTIVITIES
from lanewise.text import besides_the_agent, count, number, percent, printable, span

Rows = list[list[str]]  # headings first

DOES_NOT_REPEAT = "These episodes cannot be repeated: the same run may give another score."
_FROM_FIRST = ("Difference", "95% interval")
_STOPPED = {
    "width": "interval is narrow enough",
    "better": "is better than the other run's",
    "worse": "is worse than the other run's",
    "no_worse": "is no worse than the other run's by more than is allowed",
}
_GATE_VERDICTS = {"worse": "it is shown to be worse by more", "not shown": "that is not shown"}


class Estimate(Protocol):
    """A figure that has a 95% interval, unless its values are too few or all equal."""

    @property
    def ci95(self) -> list[float] | None: ...

    @property
    def all_equal(self) -> bool: ...


def interval_of(figure: Estimate, show: Callable[[float], str] = number) -> str:
    """Return a figure's `ci95` or, if none can be trusted, the reason in its place."""
    return span(figure.ci95, show) if figure.ci95 else f"none ({why_no_interval(figure)})"


def why_no_interval(figure: Estimate) -> str:
    return "all equal" if figure.all_equal else "too few"


def summary_tables(summary: Summary) -> list[Rows]:
    """Return the summary's tables that have rows: rewards, success by condition, tails, metrics."""
    tables = [score_rows(summary), _success_rows(summary), _tail_rows(summary)]
    return [
        rows for rows in [*tables, metric_rows(summary), sampled.effect_rows(summary)] if rows[1:]
    ]


def score_rows(summary: Summary) -> Rows:
    """Return each task's reward. With conditions, their differences take the place of `Std`."""
    is_varied = _is_varied(summary)
    rest = ["95% interval", *_FROM_FIRST] if is_varied else ["Std", "95% interval"]
    rows = [["Task", "Episodes", "Mean reward", *rest]]
    for name, task in summary.tasks.items():
        if task.scored:
            reward, gap = task.total_reward, task.gap_in(REWARD)
            interval = interval_of(reward)
            rest = [interval, *_gap(task, gap)] if is_varied else [number(reward.std), interval]
            rows.append([printable(name), f"{task.scored:,}", number(reward.mean), *rest])
    return rows


def metric_rows(summary: Summary) -> Rows:
    is_varied = _is_varied(summary)
    rest = ["95% interval", *_FROM_FIRST] if is_varied else ["Std", "95% interval"]
    rows = [["Task", "Metric", "Episodes", "Mean", *rest]]
    for name, task in summary.tasks.items():
        if not task.done:
            continue
        for key, own in task.metrics.items():
            gap = task.gap_in(METRIC + key)
            interval = "-" if own.mean is None else interval_of(own)
            rest = [interval, *_gap(task, gap)] if is_varied else [number(own.std), interval]
            figures = [f"{own.measured:,}", number(own.mean), *rest]
            rows.append([printable(name), printable(key), *figures])
    return rows if len(summary.tasks) > 1 else [row[1:] for row in rows]


def _success_rows(summary: Summary) -> Rows:
    rows = [["Task", "Episodes", "Success", "95% interval", *_FROM_FIRST]]
    for name, task in summary.tasks.items():
        if task.condition and (own := task.success):
            gap = _gap(task, task.gap_in(SUCCESS), percent)
            figures = f"{own.measured:,}", percent(own.rate), span(own.ci95, percent)
            rows.append([printable(name), *figures, *gap])
    return rows


def _tail_rows(summary: Summary) -> Rows:
    """Return the tails of several tasks. Those of a task that is alone are a remark."""
    rows = [["Task", "Median reward", "5th percentile", "Worst tenth"]]
    for name, task in summary.tasks.items():
        if len(summary.tasks) > 1 and (figures := _tails(task)):
            rows.append([printable(name), *figures])
    return rows


def _tails(task: TaskSummary) -> list[str]:
    """Return the figures of the tails, or none if they would only repeat the mean."""
    reward = task.total_reward
    return list(map(number, (reward.median, reward.p5, reward.worst_tenth))) if reward.std else []


def _is_varied(summary: Summary) -> bool:
    return any(task.condition for task in summary.tasks.values())


def _gap(task: TaskSummary, gap: Gap | None, show: Callable[[float], str] = number) -> list[str]:
    if not gap or gap.difference is None:
        return ["-", "-"] if task.from_first else ["", ""]
    sign = "+" if gap.difference > 0 else ""
    return [sign + show(gap.difference), interval_of(gap, show)]


def remarks(summary: Summary) -> Iterator[str]:
    tasks = summary.tasks
    if len(tasks) == 1 and (figures := _tails(*tasks.values())):
        yield "Median reward {}, 5th percentile {}, mean of the worst tenth {}.".format(*figures)
    yield from _on_equal_rewards(tasks)
    if _is_varied(summary):
        yield "Each difference is from the task's first condition, paired by seed."
    if any(task.sensitivity for task in tasks.values()):
        yield sampled.HOW_TO_READ
    for name, task in tasks.items():
        for line in _task_remarks(task):
            is_named = len(tasks) > 1 or line.startswith("No episodes")
            yield f"{printable(name)}: {line.strip()}" if is_named else line
    yield from across_tasks(summary)


def _on_equal_rewards(tasks: dict[str, TaskSummary]) -> Iterator[str]:
    """Say what can be known in place of an interval: how common another reward could still be."""
    equal = [task for task in tasks.values() if task.total_reward.all_equal]
    if len(tasks) == len(equal) == 1 and not equal[0].games:
        scored = equal[0].scored
        yield (
            f"All {scored:,} rewards are equal, so no interval can be trusted: as many as "
            f"{100 * (1 - ALPHA ** (1 / scored)):.2g}% of episodes could score otherwise, "
            "by any amount."
        )
    elif equal:
        yield "Where all rewards are equal no interval can be trusted, as a rare one may be unseen."


def across_tasks(summary: Summary) -> Iterator[str]:
    if not (overall := summary.overall):
        return
    bases = {task.base_task or name for name, task in summary.tasks.items()}
    across = "across conditions" if len(bases) == 1 else "across tasks"
    if reward := overall.total_reward:
        what = "normalised score" if overall.normalised else "reward"
        mean, interval = number(reward.mean), interval_of(reward)
        yield f"Mean {what} {across} {mean}, 95% interval {interval}."
    if success := overall.success:
        interval = span(success.ci95, percent)
        yield f"Mean success {across} {percent(success.mean)}, 95% interval {interval}."


def time_taken(summary: Summary) -> Iterator[str]:
    if seconds := summary.seconds.stepping:
        line = f"{summary.steps:,} steps; this run stepped for {seconds:,.1f} s"
        if batches := summary.batches:
            line += f", with batches of {batches.size} that were {batches.fill:.0%} full"
        yield line + "."
    if calls := summary.batches and summary.batches.call_seconds:
        median, slow = (f"{float(f'{own * 1000:.3g}'):,g} ms" for own in (calls.median, calls.p99))
        yield f"A call to the agent took {median} (median), and {slow} at the 99th percentile."
    if spent := summary.time:
        outside = spent.agent_outside_lanes
        in_lanes = {name: getattr(spent, name) for name in ACTIVITIES}
        in_lanes["agent"] -= outside
        whole = sum(in_lanes.values())
        shares = [f"{name} {own / whole:.0%}" for name, own in in_lanes.items() if own > 0]
        line = f"The lanes' time: {', '.join(shares)}."
        if outside:
            line += f" Outside the lanes, calls to the agent took {outside:,.1f} s."
        if (building := spent.building or 0) >= 1:
            line += f" Building environments took {building:,.1f} s."
        yield line
    if summary.advice:
        yield printable(summary.advice)


def gate_line(gate: Gate) -> str:
    unknown = "was not measured as a number" if METRIC in gate.rule else "was not measured"
    found = unknown if gate.value is None else f"is {gate.value:,.6g}"
    if lacking := gate.unmeasured:
        found += f", but was not measured in {count(lacking, 'episode')}"
    why = _GATE_VERDICTS.get(gate.verdict, "that is shown") if gate.verdict else f"it {found}"
    return f"{'Passed' if gate.passed else 'Failed'} {printable(gate.rule.strip())}: {why}."


def fault_line(fault: FaultGroup) -> str:
    return (
        f"{fault.count:,} x {fault.code} [{fault.fingerprint}], first in episode "
        f"{fault.episodes[0]} (seed {fault.seed}): {printable(fault.message)}"
    )


def _task_remarks(task: TaskSummary) -> Iterator[str]:
    errors, success = task.errors, task.success
    counted = count(errors, "error")
    if task.scored > task.done:
        counted += f", {task.scored - task.done:,} scored as truncated failures"
    elif task.scored:
        counted += " left out of the score"
    ending = f", {counted}." if errors else "."
    if not task.scored:
        yield f"No episodes to score{ending}"
    elif success and not task.condition:  # a condition's success is in a table
        measured, (low, high) = success.measured, success.ci95
        yield f"{success.wins:,} of {measured:,} succeeded{ending}"
        yield f"Success rate {success.rate:.1%}, 95% interval {low:.1%} to {high:.1%}."
    elif errors:
        yield f"{task.done:,} done, {counted}."
    if region := sampled.region_line(task):
        yield region
    if task.repeats == "no":
        yield DOES_NOT_REPEAT
    if success:  # a team has no wins
        for order, own in task.games.items():
            yield f"Moving {order}: {own.wins:,} won, {own.draws:,} drawn, {own.losses:,} lost."
    yield from (f"  {fault_line(fault)}" for fault in task.faults)
    if task.stopped_at:
        yield stop_line(task)
    elif task.missing > 0:
        yield f"Partial: {task.done + errors:,} of {task.planned:,} episodes have ended."
    yield from map(gate_line, task.gates)


def stop_line(task: TaskSummary) -> str:
    measure = task.decided_on or SUCCESS
    what = measure if measure == SUCCESS else f"mean {label_of(measure)}"
    why = f"its {what} {_STOPPED.get(task.stopped_by or '', 'is known')}"
    line = f"Stopped after {task.wanted:,} of {task.planned:,} episodes, as {why}."
    if task.gap_ci95:
        gap = span(task.gap_ci95, percent if measure == SUCCESS else number)
        line += f" The difference lies from {gap}."
    if task.differences:
        line += f" {besides_the_agent(list(map(printable, task.differences)))}"
    return line


def ranking_rows(summaries: Mapping[str, Summary]) -> Rows:
    """Return a sweep's ranking. `summaries` must already be in order, best first."""
    rows = [["Agent", "Rank", "Mean score", "95% interval", "Success", "Errors", "Gates"]]
    for rank, (name, summary) in enumerate(summaries.items(), 1):
        first, overall = next(iter(summary.tasks.values())), summary.overall
        reward = overall.total_reward if overall else first.total_reward
        success = overall.success if overall else first.success_mean
        score = ["-", "-"]
        if reward and reward.mean is not None:
            score = [number(reward.mean), interval_of(reward)]
        gates = [gate.passed for gate in summary.gates]
        rows.append(
            [
                f"{printable(name)} (partial)" if summary.partial else printable(name),
                str(rank),
                *score,
                percent(success.mean if success else None),
                f"{summary.errors:,}",
                "-" if not gates else "passed" if all(gates) else "failed",
            ]
        )
    return rows


def picking_rows(summaries: Mapping[str, Summary]) -> Rows:
    """Return the table for `--pick-best`, whose agents play unequal numbers of episodes."""
    counts = [sum(t.planned for t in each.tasks.values()) for each in summaries.values()]
    episodes = ["Episodes", *(f"{each:,}" for each in counts)]
    rows = zip(ranking_rows(summaries), episodes, strict=True)
    return [[*row[:2], own, *row[2:-1]] for row, own in rows]  # gates are the confirmation's


def comparison_tables(compared: Compared) -> list[Rows]:
    if methods := compared.methods:
        return [_method_rows_by_task(methods), _method_rows(compared, methods)]
    return [_run_rows(compared)]


def _run_rows(compared: Compared) -> Rows:
    is_lower = any(task.lower_is_better for task in compared.tasks.values())
    chance = "P(B better)" if is_lower else "P(B > A)"
    rows = [["Task", "Measure", "A", "B", "B - A", "95% interval", chance, "p, Holm", "B is"]]
    for name, task in compared.tasks.items():
        for metric, test in task.tests.items():
            show = percent if metric == SUCCESS else number
            figures = [*map(show, (test.a, test.b, test.difference)), interval_of(test, show)]
            chance = f"{test.probability_of_improvement:.2f}"
            decision = [f"{task.p_holm:.2g}", task.verdict] if metric == task.metric else ["", ""]
            rows.append([printable(name), label_of(metric), *figures, chance, *decision])
    return rows


def _method_rows_by_task(methods: MethodsCompared) -> Rows:
    show = percent if methods.metric == SUCCESS else number
    chance = "P(B better)" if methods.lower_is_better else "P(B > A)"
    rows = [["Task", "Runs", "A", "B", "B - A", "95% interval", chance, "95% interval"]]
    for name, own in methods.by_task.items():
        runs = " and ".join(dict.fromkeys(map(str, own.runs)))
        means = [show(each.mean) for each in (own.a, own.b, own.difference)]
        chances = _chance(own.probability_of_improvement), span(own.improvement_ci95, _chance)
        rows.append([printable(name), runs, *means, interval_of(own.difference, show), *chances])
    return rows


def _chance(value: float) -> str:
    return f"{value:.2f}"


def on_improvement(methods: MethodsCompared) -> str:
    chance, ends = _chance(methods.probability_of_improvement), methods.improvement_ci95
    interval = f", 95% interval {span(ends, _chance)}" if ends else ""
    return (
        f"On a task taken at random, a run of B beats one of A with probability {chance}{interval}."
    )


def _method_rows(compared: Compared, methods: MethodsCompared) -> Rows:
    what = "normalised score" if methods.normalised else label_of(methods.metric)
    rows = [
        ["Method", "Runs", f"Mean {what}", "95% interval", "Interquartile mean", "95% interval"]
    ]
    for label, runs, mean, own in [
        (compared.a, str(methods.runs[0]), methods.means.a, methods.a),
        (compared.b, str(methods.runs[1]), methods.means.b, methods.b),
        ("Difference", "", methods.means.difference, methods.difference),
    ]:
        figures = number(mean.mean), interval_of(mean), number(own.iqm), interval_of(own)
        rows.append([printable(label), runs, *figures])
    return rows


def comparison_remarks(compared: Compared) -> Iterator[str]:
    if methods := compared.methods:
        yield on_improvement(methods)
        if len(methods.tasks) > 1:
            yield "Each task's intervals stand alone; the verdict rests on the mean over tasks."
        if methods.bootstrap:
            yield "Intervals are from a stratified bootstrap, except those of differences."
    for name, task in compared.tasks.items():
        changes = [f"{c.seed} ({number(c.a)} to {number(c.b)})" for c in task.changed_most]
        if changes:
            yield f"{printable(name)}, the seeds that changed most: {', '.join(changes)}."
    yield from map(printable, compared.notes)
