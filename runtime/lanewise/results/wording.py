"""A summary or a comparison as tables and sentences, for the terminal, Markdown and the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.results.record import Fault, Record
from lanewise.results.timings import ACTIVITIES

Rows = list[list[str]]  # headings first

_STOPPED = {
    "width": "its success interval is narrow enough",
    "better": "its success is better than the other run's",
    "worse": "its success is worse than the other run's",
}
_METRICS = {"success": "success", "total_reward": "reward"}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 or not value else f"{value:.3g}"


def span(interval: list[float] | None, show: Any = number) -> str:
    return " to ".join(map(show, interval)) if interval else "-"


def printable(text: str) -> str:
    """Return the first 300 characters, with a space for each that cannot be printed."""
    return "".join(each if each.isprintable() else " " for each in text[:300])


def score_rows(summary: dict[str, Any]) -> Rows:
    rows = [["Task", "Episodes", "Mean reward", "Std", "95% interval"]]
    for name, task in summary["tasks"].items():
        if task["scored"]:
            reward = task["total_reward"]
            figures = number(reward["mean"]), number(reward["std"]), span(reward["ci95"])
            rows.append([printable(name), f"{task['scored']:,}", *figures])
    return rows


def remarks(summary: dict[str, Any]) -> Iterator[str]:
    for name, task in summary["tasks"].items():
        for line in _task_remarks(task):
            is_named = len(summary["tasks"]) > 1 or line.startswith("No episodes")
            yield f"{printable(name)}: {line.strip()}" if is_named else line
    yield from across_tasks(summary)


def across_tasks(summary: dict[str, Any]) -> Iterator[str]:
    overall = summary.get("overall", {})
    if reward := overall.get("total_reward"):
        what = "normalised score" if overall["normalised"] else "reward"
        mean, interval = number(reward["mean"]), span(reward["ci95"])
        yield f"Mean {what} across tasks {mean}, 95% interval {interval}."
    if success := overall.get("success"):
        interval = span(success["ci95"], "{:.1%}".format)
        yield f"Mean success across tasks {success['mean']:.1%}, 95% interval {interval}."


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
    found = "was not measured" if gate["value"] is None else f"is {gate['value']:,.6g}"
    return f"{'Passed' if gate['passed'] else 'Failed'} {gate['rule'].strip()}: it {found}."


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
    elif success:
        measured, (low, high) = success["measured"], success["ci95"]
        wins = round(success["rate"] * measured)
        yield f"{wins:,} of {measured:,} succeeded{f', {counted}' * bool(errors)}."
        yield f"Success rate {success['rate']:.1%}, 95% interval {low:.1%} to {high:.1%}."
    elif errors:
        yield f"{task['done']:,} done, {counted}."
    for order, counts in task.get("games", {}).items() if task["done"] else ():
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


def besides_the_agent(differences: Sequence[str]) -> str:
    more = f"; and {len(differences) - 8:,} more" * (len(differences) > 8)
    return f"The runs differ in more than the agent: {'; '.join(differences[:8])}{more}."


def comparison_rows(compared: dict[str, Any]) -> Rows:
    if methods := compared.get("methods"):
        what = "normalised score" if methods["normalised"] else _METRICS[methods["metric"]]
        labels = {"a": compared["a"], "b": compared["b"], "difference": "Difference"}
        runs = [*map(str, methods["runs"]), ""]
        return [
            ["Method", "Runs", f"Interquartile mean {what}", "95% interval"],
            *(
                [printable(label), count, number(methods[key]["iqm"]), span(methods[key]["ci95"])]
                for (key, label), count in zip(labels.items(), runs, strict=True)
            ),
        ]
    rows = [["Task", "Measure", "A", "B", "B - A", "95% interval", "P(B > A)", "p, Holm", "B is"]]
    for name, task in compared["tasks"].items():
        for metric, label in _METRICS.items():
            if test := task[metric]:
                show = "{:.1%}".format if metric == "success" else number
                decision = (
                    [f"{task['p_holm']:.2g}", task["verdict"]]
                    if metric == task["metric"]
                    else ["", ""]
                )
                figures = [show(test[key]) for key in ("a", "b", "difference")]
                chance = f"{test['probability_of_improvement']:.2f}"
                rows.append(
                    [printable(name), label, *figures, span(test["ci95"], show), chance, *decision]
                )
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
