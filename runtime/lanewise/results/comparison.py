"""Decide whether run or method B is better than A."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanewise.plan.identity import differences_besides_agent, may_change_success
from lanewise.results.by_episode import METRICS, Side, by_episode
from lanewise.results.by_run import by_run
from lanewise.results.reading import RUN, Result, load, totals_of
from lanewise.results.wording import besides_the_agent
from lanewise_lanes.errors import InputError


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    verdict: str
    """How B did: `better`, `worse`, `mixed` (each on some tasks) or `not shown`."""
    sentence: str
    summary: dict[str, Any] = field(repr=False)
    """All the figures, as `lanewise compare --json` prints them."""


def compare(a: Any, b: Any, *, metric: str | None = None) -> Comparison:
    """Compare B with A. Each is a `Result` or a run folder, or a method's training seeds.

    Those are a list, a pattern, or a folder of run folders. The verdict rests on `metric`: by
    default `success` where both report it, and else `total_reward`.
    """
    if metric not in (None, *METRICS):
        raise InputError(f"--metric is {metric!r}; give {' or '.join(METRICS)}")
    (name_a, runs_a), (name_b, runs_b) = _side(a, "A"), _side(b, "B")
    methods = [[Side(name, run, totals_of(run)) for name, run in own] for own in (runs_a, runs_b)]
    everyone = [*methods[0], *methods[1]]
    differences = {task: _differences(everyone, task) for task in _common_tasks(everyone)}
    tasks = {task: _has_success(everyone, task, differences[task]) for task in differences}
    notes = [note for side in everyone for note in _notes(side, tasks)]
    if len(everyone) == 2:
        found = by_episode(
            replace(everyone[0], name=name_a),
            replace(everyone[1], name=name_b),
            tasks,
            metric,
            notes,
        )
    else:
        found = by_run([name_a, name_b], methods, tasks, metric, notes)
    listed = _listed(differences)
    sentence = found.pop("sentence") + (f" {besides_the_agent(listed)}" if listed else "")
    summary = {
        "a": name_a,
        "b": name_b,
        **found,
        "differences": listed,
        "notes": notes,
        "sentence": sentence,
    }
    return Comparison(found["verdict"], sentence, summary)


def _side(given: Any, letter: str) -> tuple[str, list[tuple[str, Result]]]:
    if isinstance(given, Result):
        return (name := str(given.folder or letter)), [(name, given)]
    if isinstance(given, (list, tuple)) and given:
        return letter, [
            run for n, each in enumerate(given, 1) for run in _side(each, f"{letter}{n}")[1]
        ]
    if not isinstance(given, (str, os.PathLike)):
        raise InputError(
            f"{letter} is {given!r:.60}; give a Result, a run folder or a list of them"
        )
    return os.fspath(given), [(str(folder), load(folder)) for folder in run_folders(given)]


def run_folders(given: str | os.PathLike[str]) -> list[Path]:
    """Return the folder if it is a run, or else the runs in it or that the pattern matches."""
    path = Path(given)
    inside = sorted(path.glob("*")) if path.exists() else sorted(map(Path, glob.glob(str(path))))
    found = [each for each in inside if (each / RUN).is_file()]
    return [path] if (path / RUN).exists() or not found else found


def _common_tasks(sides: list[Side]) -> list[str]:
    scored = [
        [name for name, task in s.result.summary["tasks"].items() if task["scored"]] for s in sides
    ]
    if not (tasks := [name for name in scored[0] if all(name in each for each in scored)]):
        listed = "; ".join(
            f"{side.name} has {', '.join(own) or 'none'}"
            for side, own in zip(sides, scored, strict=True)
        )
        raise InputError(f"the runs have no task with done episodes in common: {listed:.500}")
    return tasks


def _differences(sides: list[Side], task: str) -> list[str]:
    """Describe how the task differs between the first run and the others, besides the agent."""
    known = [(side.name, side.result._run) for side in sides if side.result._run]
    return [
        text
        for name, run in known[1:]
        for text in differences_besides_agent([known[0][1], run], task, [known[0][0], name])
    ]


def _listed(differences: dict[str, list[str]]) -> list[str]:
    """List each difference once, with its task unless it holds for all tasks."""
    listed = [
        text if all(text in each for each in differences.values()) else f"on {task}, {text}"
        for task, own in differences.items()
        for text in own
    ]
    return list(dict.fromkeys(listed))


def _has_success(sides: list[Side], task: str, differences: list[str]) -> bool:
    """Return whether success can be compared.

    A run that never reported it counts as all failures, unless its task differs in a way that could
    explain that.
    """
    reports = [
        side.totals_by_task[task].reported for side in sides if side.totals_by_task[task].done
    ]
    return any(reports) and (all(reports) or not any(map(may_change_success, differences)))


def _notes(side: Side, tasks: dict[str, bool]) -> list[str]:
    notes = []
    for task, own in side.result.summary["tasks"].items():
        where = f"{task} in {side.name}"
        left_out = own["done"] + own["errors"] - own["scored"]
        missing = own.get("stopped_at", own["planned"]) - own["done"] - own["errors"]
        if left_out or missing:
            notes.append(
                f"{where}: {left_out:,} errors and {missing:,} missing episodes are left out."
            )
        if scored := own["scored"] - own["done"]:
            notes.append(f"{where}: {scored:,} errors are scored as failures.")
        if tasks.get(task) and (silent := own["done"] - side.totals_by_task[task].reported):
            notes.append(
                f"{where}: {silent:,} episodes never reported success, and count as failures."
            )
        if task not in tasks:
            notes.append(f"{where} is left out, as not every run has done episodes of it.")
        elif "stopped_at" in own:
            notes.append(f"{where} stopped early, so these tests overstate the evidence.")
    return notes
