"""Print a summary for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 or not value else f"{value:.3g}"


def print_summary(summary: dict[str, Any], file: TextIO) -> None:
    # Users' text stays text, and a log file gets whole lines.
    width = None if file.isatty() else 10_000
    console = Console(file=file, markup=False, emoji=False, highlight=False, width=width)
    tasks = summary["tasks"]
    scored = {name: task for name, task in tasks.items() if task["scored"]}
    if scored:
        console.print(_scores(scored))
    for name, task in tasks.items():
        for line in _remarks(name, task):
            console.print(line, soft_wrap=True)
    if seconds := summary["seconds"]["stepping"]:
        line = f"{summary['steps']:,} steps; this run stepped for {seconds:,.1f} s"
        if batches := summary["batches"]:
            line += f", with batches of {batches['size']} that were {batches['fill']:.0%} full"
        console.print(line + ".", soft_wrap=True)


def _scores(tasks: dict[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Task", overflow="fold")
    for heading in ("Episodes", "Mean reward", "Std", "95% interval"):
        table.add_column(heading, justify="right", overflow="fold")
    for name, task in tasks.items():
        reward = task["total_reward"]
        interval = " to ".join(map(number, reward["ci95"] or [None]))
        row = [f"{task['scored']:,}", number(reward["mean"]), number(reward["std"]), interval]
        table.add_row(_printable(name), *row)
    return table


def _remarks(name: str, task: dict[str, Any]) -> Iterator[str]:
    errors, success = task["errors"], task["success"]
    counted = f"{errors:,} error{'s' * (errors != 1)}"
    if task["scored"] > task["done"]:
        counted += f", {task['scored'] - task['done']:,} scored as truncated failures"
    elif task["scored"]:
        counted += " left out of the score"
    if not task["scored"]:
        yield f"{_printable(name)}: No episodes to score{f', {counted}' * bool(errors)}."
    elif success:
        measured, (low, high) = success["measured"], success["ci95"]
        wins = round(success["rate"] * measured)
        yield f"{wins:,} of {measured:,} succeeded{f', {counted}' * bool(errors)}."
        yield f"Success rate {success['rate']:.1%}, 95% interval {low:.1%} to {high:.1%}."
        if silent := task["scored"] - measured:
            yield f"{silent:,} more never reported success or failure, and are not in that rate."
    elif errors:
        yield f"{task['done']:,} done, {counted}."
    for order, counts in task.get("games", {}).items() if task["done"] else ():
        yield "Moving {}: {wins:,} won, {draws:,} drawn, {losses:,} lost.".format(order, **counts)
    for fault in task["faults"]:
        yield (
            f"  {fault['count']:,} x {fault['code']} [{fault['fingerprint']}], first in episode "
            f"{fault['episodes'][0]} (seed {fault['seed']}): {_printable(fault['message'])}"
        )
    if task["done"] + errors < task["planned"]:
        yield f"Partial: {task['done'] + errors:,} of {task['planned']:,} episodes have ended."


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:300])
