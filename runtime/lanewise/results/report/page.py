"""Gather what the report shows, and fill its template."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lanewise.plan.names import task_subfolder
from lanewise.results import wording
from lanewise.results.comparison import compare, run_folders
from lanewise.results.reading import Result, load, read_run, totals_of
from lanewise.results.report.charts import WIDTH, distribution
from lanewise_lanes.errors import InputError
from lanewise_lanes.wrappers.episode_files import VIDEOS, kept_path


def render_report(given: Sequence[str], out: Path) -> str:
    """The first of `given` is what the others are compared with. Videos are linked from `out`."""
    import jinja2

    sides = [[load(folder) for folder in run_folders(each)] for each in given]
    runs = [run for side in sides for run in side]
    names = [str(run.folder) for run in runs]
    # One folder of runs is a sweep, and several are methods.
    rivals: list[Any] = runs if len(sides) in (1, len(runs)) else list(given)
    comparisons, verdicts = [], []
    for rival in rivals[1:]:
        try:
            comparisons.append(compare(rivals[0], rival).summary)
            verdicts.append((comparisons[-1]["verdict"], comparisons[-1]["sentence"]))
        except InputError as error:
            verdicts.append(("not shown", f"No comparison: {error}"))
    verdicts += [
        line
        for name, run in zip(names, runs, strict=True)
        for line in _verdicts(name, run, len(runs) == 1)
    ]
    totals_by_task = list(map(totals_of, runs))
    tasks = dict.fromkeys(task for run in runs for task in run.summary["tasks"])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        wording=wording,
        width=WIDTH,
        names=names,
        runs=[
            {"name": n, "summary": run.summary, "time": _time(run)}
            for n, run in zip(names, runs, strict=True)
        ],
        verdicts=verdicts,
        comparisons=comparisons,
        charts=list(filter(None, (distribution(task, runs, totals_by_task) for task in tasks))),
        faults=[
            fault for name, run in zip(names, runs, strict=True) for fault in _faults(name, run)
        ],
        episodes=_episodes(runs, out),
    )


def _verdicts(name: str, run: Result, is_alone: bool) -> list[tuple[str, str]]:
    tasks, lines = run.summary["tasks"], []
    gates = [(task, gate) for task, own in tasks.items() for gate in own.get("gates", ())]
    lines += [
        ("worse", f"{task} in {name}: {wording.gate_line(g)}")
        for task, g in gates
        if not g["passed"]
    ]
    if gates and not lines:
        lines.append(("better", f"{name} passes every gate."))
    lines += [
        (
            "mixed",
            f"{task} in {name} stopped as {own['stopped_by']} than another run. "
            f"{wording.besides_the_agent(own['differences'])}",
        )
        for task, own in tasks.items()
        if own.get("differences")
    ]
    if is_alone:
        lines.append(("", _headline(run.summary)))
    if errors := sum(task["errors"] for task in tasks.values()):
        lines.append(("mixed", f"Errors in {name}: {errors:,}."))
    if run.summary["partial"]:
        planned = sum(task["planned"] for task in tasks.values())
        lines.append(
            (
                "mixed",
                f"{name} is unfinished: {len(run.episodes):,} of {planned:,} episodes have ended.",
            )
        )
    return lines


def _headline(summary: dict[str, Any]) -> str:
    (name, task), *others = summary["tasks"].items()
    if others:
        return " ".join(wording.across_tasks(summary)) or "Not every task has a score yet."
    if success := task["success"]:
        interval = wording.span(success["ci95"], "{:.1%}".format)
        return f"{name}: {success['rate']:.1%} success, 95% interval {interval}."
    mean, interval = (
        wording.number(task["total_reward"]["mean"]),
        wording.span(task["total_reward"]["ci95"]),
    )
    return (
        f"{name}: mean reward {mean}, 95% interval {interval}."
        if task["scored"]
        else "No episodes to score."
    )


def _faults(name: str, run: Result) -> list[dict[str, Any]]:
    details = {(r.task, r.episode): r.fault.detail for r in run.episodes if r.fault}
    return [
        {
            "run": name,
            "task": task,
            "line": wording.fault_line(fault),
            "detail": details[task, fault["episodes"][0]],
        }
        for task, own in run.summary["tasks"].items()
        for fault in own["faults"]
    ]


def _time(run: Result) -> list[list[str]]:
    """Episodes overlap, so their times add up to more than the run's."""
    totals = {task: [0.0, 0.0] for task in run.summary["tasks"]}
    for record in run.episodes:
        totals[record.task][0] += record.steps
        totals[record.task][1] += record.seconds
    whole = sum(seconds for _, seconds in totals.values()) or 1
    rows = [
        [task, f"{steps:,.0f}", f"{seconds / whole:.0%}"]
        for task, (steps, seconds) in totals.items()
    ]
    return [["Task", "Steps", "Share of episodes' time"], *rows]


def _episodes(runs: list[Result], out: Path) -> dict[str, Any]:
    """A group is one task of one run. Rows are lists, to keep the page small."""
    groups: list[dict[str, str]] = []
    rows = []
    for run in runs:
        assert run.folder is not None
        places, filmed = {}, {}
        for entry in read_run(run.folder)["tasks"]:
            task, subfolder = entry["name"], task_subfolder(entry["name"], entry.get("place"))
            pattern = Path(kept_path(VIDEOS, subfolder, "*"))
            filmed[task] = {path.stem for path in (run.folder / pattern.parent).glob(pattern.name)}
            places[task] = len(groups)
            words = [
                "lanewise",
                "replay",
                str(run.folder),
                *([f"--task={task}"] if subfolder else []),
            ]
            videos = quote(os.path.relpath(run.folder / pattern.parent, out.parent))
            groups.append(
                {
                    "run": str(run.folder),
                    "task": task,
                    "replay": shlex.join(words),
                    "videos": videos,
                }
            )
        for r in run.episodes:
            result = (
                r.fault.code
                if r.fault
                else r.game["result"]
                if r.game
                else "success"
                if r.success
                else "failure"
                if run.summary["tasks"][r.task]["success"]
                else "done"
            )
            has_video = int(f"episode-{r.episode}" in filmed[r.task])
            rows.append(
                [places[r.task], r.episode, r.seed, result, r.total_reward, r.steps, has_video]
            )
    return {"groups": groups, "rows": rows}
