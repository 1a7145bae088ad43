"""A summary or a comparison as tables and sentences, for the terminal, Markdown and the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lanewise.settings.gates import METRIC
from lanewise.statistics.intervals import ALPHA
from lanewise.store.record import Fault, Record
from lanewise.store.timings import ACTIVITIES

Rows = list[list[str]]  # headings first

DOES_NOT_REPEAT = "These episodes cannot be repeated: the same run may give another score."
STOPPED_AT_A_GAP = "stopped once --against showed a gap, so that gap may look larger than it is"
_FROM_FIRST = ("Difference", "95% interval")
_STOPPED = {
    "width": "its success interval is narrow enough",
    "better": "its success is better than the other run's",
    "worse": "its success is worse than the other run's",
}


def label_of(measure: str) -> str:
    """Return what people call `success`, `total_reward` or `metrics.KEY`."""
    return "reward" if measure == "total_reward" else printable(measure.removeprefix(METRIC))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 or not value else f"{value:.3g}"


def span(interval: list[float] | None, show: Any = number) -> str:
    return " to ".join(map(show, interval)) if interval else "-"


def interval_of(figure: Mapping[str, Any], show: Any = number) -> str:
    """Return a figure's `ci95` or, if none can be trusted, the reason in its place."""
    return span(figure["ci95"], show) if figure["ci95"] else f"none ({why_no_interval(figure)})"


def why_no_interval(figure: Mapping[str, Any]) -> str:
    return "all equal" if figure.get("all_equal") else "too few"


def printable(text: str) -> str:
    """Return the first 300 characters, with a space for each that cannot be printed."""
    return "".join(each if each.isprintable() else " " for each in text[:300])


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def summary_tables(summary: dict[str, Any]) -> list[Rows]:
    """Return the summary's tables that have rows: rewards, success by condition, tails, metrics."""
    tables = [score_rows(summary), _success_rows(summary), _tail_rows(summary)]
    return [rows for rows in [*tables, metric_rows(summary)] if rows[1:]]


def score_rows(summary: dict[str, Any]) -> Rows:
    """Return each task's reward. With conditions, their differences take the place of `Std`."""
    is_varied = _is_varied(summary)
    rest = ["95% interval", *_FROM_FIRST] if is_varied else ["Std", "95% interval"]
    rows = [["Task", "Episodes", "Mean reward", *rest]]
    for name, task in summary["tasks"].items():
        if task["scored"]:
            reward, gap = task["total_reward"], task.get("from_first", {}).get("total_reward")
            interval = interval_of(reward)
            rest = [interval, *_gap(task, gap)] if is_varied else [number(reward["std"]), interval]
            rows.append([printable(name), f"{task['scored']:,}", number(reward["mean"]), *rest])
    return rows


def metric_rows(summary: dict[str, Any]) -> Rows:
    is_varied, is_named = _is_varied(summary), len(summary["tasks"]) > 1
    rest = ["95% interval", *_FROM_FIRST] if is_varied else ["Std", "95% interval"]
    rows = [[*["Task"] * is_named, "Metric", "Episodes", "Mean", *rest]]
    for name, task in summary["tasks"].items():
        for key, own in task.get("metrics", {}).items() if task["done"] else ():
            gap, interval = (
                task.get("from_first", {}).get("metrics", {}).get(key),
                "-" if own["mean"] is None else interval_of(own),
            )
            rest = [interval, *_gap(task, gap)] if is_varied else [number(own["std"]), interval]
            figures = [f"{own['measured']:,}", number(own["mean"]), *rest]
            rows.append([*[printable(name)] * is_named, printable(key), *figures])
    return rows


def _success_rows(summary: dict[str, Any]) -> Rows:
    rows = [["Task", "Episodes", "Success", "95% interval", *_FROM_FIRST]]
    for name, task in summary["tasks"].items():
        if "condition" in task and (own := task["success"]):
            gap = _gap(task, task.get("from_first", {}).get("success"), percent)
            figures = f"{own['measured']:,}", percent(own["rate"]), span(own["ci95"], percent)
            rows.append([printable(name), *figures, *gap])
    return rows


def _tail_rows(summary: dict[str, Any]) -> Rows:
    """Return the tails of several tasks. Those of a task that is alone are a remark."""
    rows = [["Task", "Median reward", "5th percentile", "Worst tenth"]]
    for name, task in summary["tasks"].items():
        if len(summary["tasks"]) > 1 and (figures := _tails(task)):
            rows.append([printable(name), *figures])
    return rows


def _tails(task: dict[str, Any]) -> list[str]:
    """Return the figures of the tails, or none if they would only repeat the mean."""
    reward = task["total_reward"]
    names = ("median", "p5", "worst_tenth") if reward["std"] and "median" in reward else ()
    return [number(reward[name]) for name in names]


def _is_varied(summary: dict[str, Any]) -> bool:
    return any("condition" in task for task in summary["tasks"].values())


def _gap(task: dict[str, Any], gap: dict[str, Any] | None, show: Any = number) -> list[str]:
    if not gap or gap["difference"] is None:
        return ["-" * ("from_first" in task)] * 2
    return ["+" * (gap["difference"] > 0) + show(gap["difference"]), interval_of(gap, show)]


def remarks(summary: dict[str, Any]) -> Iterator[str]:
    tasks = summary["tasks"]
    if len(tasks) == 1 and (figures := _tails(*tasks.values())):
        yield "Median reward {}, 5th percentile {}, mean of the worst tenth {}.".format(*figures)
    yield from _on_equal_rewards(tasks)
    if _is_varied(summary):
        yield "Each difference is from the task's first condition, paired by seed."
    for name, task in tasks.items():
        for line in _task_remarks(task):
            is_named = len(tasks) > 1 or line.startswith("No episodes")
            yield f"{printable(name)}: {line.strip()}" if is_named else line
    yield from across_tasks(summary)


def _on_equal_rewards(tasks: dict[str, Any]) -> Iterator[str]:
    """Say what can be known in place of an interval: how common another reward could still be."""
    equal = [task for task in tasks.values() if task["total_reward"].get("all_equal")]
    if len(tasks) == len(equal) == 1 and "games" not in equal[0]:
        count = equal[0]["scored"]
        yield (
            f"All {count:,} rewards are equal, so no interval can be trusted: as many as "
            f"{100 * (1 - ALPHA ** (1 / count)):.2g}% of episodes could score otherwise, "
            "by any amount."
        )
    elif equal:
        yield "Where all rewards are equal no interval can be trusted, as a rare one may be unseen."


def across_tasks(summary: dict[str, Any]) -> Iterator[str]:
    overall = summary.get("overall", {})
    bases = {task.get("base_task", name) for name, task in summary["tasks"].items()}
    across = "across conditions" if len(bases) == 1 else "across tasks"
    if reward := overall.get("total_reward"):
        what = "normalised score" if overall["normalised"] else "reward"
        mean, interval = number(reward["mean"]), interval_of(reward)
        yield f"Mean {what} {across} {mean}, 95% interval {interval}."
    if success := overall.get("success"):
        interval = span(success["ci95"], "{:.1%}".format)
        yield f"Mean success {across} {success['mean']:.1%}, 95% interval {interval}."


def time_taken(summary: dict[str, Any]) -> Iterator[str]:
    if seconds := summary["seconds"]["stepping"]:
        line = f"{summary['steps']:,} steps; this run stepped for {seconds:,.1f} s"
        if batches := summary["batches"]:
            line += f", with batches of {batches['size']} that were {batches['fill']:.0%} full"
        yield line + "."
    if calls := (summary["batches"] or {}).get("call_seconds"):
        median, slow = (f"{float(f'{calls[name] * 1000:.3g}'):,g} ms" for name in ("median", "p99"))
        yield f"A call to the agent took {median} (median), and {slow} at the 99th percentile."
    if spent := summary["time"]:
        outside = spent["agent_outside_lanes"]
        in_lanes = {name: spent[name] for name in ACTIVITIES} | {"agent": spent["agent"] - outside}
        whole = sum(in_lanes.values())
        shares = [f"{name} {own / whole:.0%}" for name, own in in_lanes.items() if own > 0]
        beside = f" Outside the lanes, calls to the agent took {outside:,.1f} s." * bool(outside)
        if (building := spent.get("building", 0)) >= 1:
            beside += f" Building environments took {building:,.1f} s."
        yield f"The lanes' time: {', '.join(shares)}.{beside}"
    if summary["advice"]:
        yield printable(summary["advice"])


def gate_line(gate: dict[str, Any]) -> str:
    unknown = "was not measured" + " as a number" * (METRIC in gate["rule"])
    found = unknown if gate["value"] is None else f"is {gate['value']:,.6g}"
    if lacking := gate.get("unmeasured"):
        found += f", but was not measured in {lacking:,} episode{'s' * (lacking != 1)}"
    return (
        f"{'Passed' if gate['passed'] else 'Failed'} {printable(gate['rule'].strip())}: it {found}."
    )


def fault_line(fault: dict[str, Any]) -> str:
    return (
        f"{fault['count']:,} x {fault['code']} [{fault['fingerprint']}], first in episode "
        f"{fault['episodes'][0]} (seed {fault['seed']}): {printable(fault['message'])}"
    )


def _task_remarks(task: dict[str, Any]) -> Iterator[str]:
    errors, success = task["errors"], task["success"]
    counted = f"{errors:,} error{'s' * (errors != 1)}"
    if task["scored"] > task["done"]:
        counted += f", {task['scored'] - task['done']:,} scored as truncated failures"
    elif task["scored"]:
        counted += " left out of the score"
    if not task["scored"]:
        yield f"No episodes to score{f', {counted}' * bool(errors)}."
    elif success and "condition" not in task:  # a condition's success is in a table
        measured, (low, high) = success["measured"], success["ci95"]
        wins = round(success["rate"] * measured)
        yield f"{wins:,} of {measured:,} succeeded{f', {counted}' * bool(errors)}."
        yield f"Success rate {success['rate']:.1%}, 95% interval {low:.1%} to {high:.1%}."
    elif errors:
        yield f"{task['done']:,} done, {counted}."
    if task.get("repeats") == "no":
        yield DOES_NOT_REPEAT
    for order, counts in task.get("games", {}).items() if success else ():  # a team has no wins
        yield "Moving {}: {wins:,} won, {draws:,} drawn, {losses:,} lost.".format(order, **counts)
    yield from (f"  {fault_line(fault)}" for fault in task["faults"])
    if "stopped_at" in task:
        why = _STOPPED.get(task["stopped_by"], "its answer is known")
        line = f"Stopped after {task['stopped_at']:,} of {task['planned']:,} episodes, as {why}."
        differences = task.get("differences")
        yield (
            f"{line} {besides_the_agent(list(map(printable, differences)))}"
            if differences
            else line
        )
    elif task["done"] + errors < task["planned"]:
        yield f"Partial: {task['done'] + errors:,} of {task['planned']:,} episodes have ended."
    yield from map(gate_line, task.get("gates", ()))


def besides_the_agent(differences: Sequence[str], are_tasks: bool = False) -> str:
    more = f"; and {len(differences) - 8:,} more" * (len(differences) > 8)
    start = "Between the tasks," if are_tasks else "The runs differ in more than the agent:"
    return f"{start} {'; '.join(differences[:8])}{more}."


def comparison_rows(compared: dict[str, Any]) -> Rows:
    if methods := compared.get("methods"):
        return _method_rows(compared, methods)
    is_lower = any(task.get("lower_is_better") for task in compared["tasks"].values())
    chance = "P(B better)" if is_lower else "P(B > A)"
    rows = [["Task", "Measure", "A", "B", "B - A", "95% interval", chance, "p, Holm", "B is"]]
    for name, task in compared["tasks"].items():
        for metric in dict.fromkeys(["success", "total_reward", task["metric"]]):
            if test := task[metric]:
                label = label_of(metric)
                show = percent if metric == "success" else number
                decision = (
                    [f"{task['p_holm']:.2g}", task["verdict"]]
                    if metric == task["metric"]
                    else ["", ""]
                )
                figures = [show(test[key]) for key in ("a", "b", "difference")]
                chance = f"{test['probability_of_improvement']:.2f}"
                rows.append(
                    [printable(name), label, *figures, interval_of(test, show), chance, *decision]
                )
    return rows


def _method_rows(compared: dict[str, Any], methods: dict[str, Any]) -> Rows:
    what = "normalised score" if methods["normalised"] else label_of(methods["metric"])
    rows = [
        ["Method", "Runs", f"Mean {what}", "95% interval", "Interquartile mean", "95% interval"]
    ]
    labels = {"a": compared["a"], "b": compared["b"], "difference": "Difference"}
    for (key, label), count in zip(labels.items(), [*methods["runs"], ""], strict=True):
        own, mean = methods[key], methods["means"][key]
        figures = number(mean["mean"]), interval_of(mean), number(own["iqm"]), interval_of(own)
        rows.append([printable(label), str(count), *figures])
    return rows


def comparison_remarks(compared: dict[str, Any]) -> Iterator[str]:
    if methods := compared.get("methods"):
        chance = methods["probability_of_improvement"]
        yield f"On a task taken at random, a run of B beats one of A with probability {chance:.2f}."
    for name, task in compared.get("tasks", {}).items():
        changes = [
            f"{c['seed']} ({number(c['a'])} to {number(c['b'])})" for c in task["changed_most"]
        ]
        if changes:
            yield f"{printable(name)}, the seeds that changed most: {', '.join(changes)}."
    yield from map(printable, compared["notes"])


def describe_fault(record: Record, fault: Fault) -> str:
    where = f"episode {record.episode} (seed {record.seed}) failed at step {fault.step}"
    if fault.detail.endswith(fault.message):
        return f"{where}:\n{fault.detail}"
    return f"{where}: {fault.message}\n{fault.detail}".rstrip()
