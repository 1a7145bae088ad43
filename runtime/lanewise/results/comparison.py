"""Is B better than A?"""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.plan.experiment import differences
from lanewise.results import bootstrap
from lanewise.results.differences import (
    holm,
    paired,
    probability_of_improvement,
    samples_to_tell,
    unpaired,
)
from lanewise.results.reading import RUN, Result, load, read_run
from lanewise.results.record import Record
from lanewise.results.sequential import ALPHA
from lanewise.results.summary import normalised
from lanewise_lanes.errors import InputError

METRICS = ("success", "total_reward")
_SEEDS_NAMED = 5
_FEWEST_RUNS = 3
_OF_THE_TASK = (
    "env",
    "env_arg",
    "env file",
    "max_steps",
    "options",
    "reset",
    "opponent",
    "success",
)


@dataclass(frozen=True)
class Comparison:
    verdict: str
    """Of B: `better`, `worse`, `mixed` (each on some tasks) or `not shown`."""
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
    everyone = [*runs_a, *runs_b]
    tasks = _common_tasks(everyone)
    notes = _notes(everyone, tasks)
    if len(everyone) == 2:
        found = _by_episode(runs_a[0][1], runs_b[0][1], tasks, metric, notes)
    else:
        found = _by_run(
            [run for _, run in runs_a], [run for _, run in runs_b], tasks, metric, notes
        )
    sentence = found.pop("sentence").format(a=name_a, b=name_b, **found.pop("words", {}))
    summary = {"a": name_a, "b": name_b, **found, "notes": notes, "sentence": sentence}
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
    """The folder itself, or those in it, or those that the pattern matches."""
    path = Path(given)
    inside = sorted(path.glob("*")) if path.exists() else sorted(map(Path, glob.glob(str(path))))
    found = [each for each in inside if (each / RUN).is_file()]
    return [path] if (path / RUN).exists() or not found else found


def _common_tasks(runs: list[tuple[str, Result]]) -> list[str]:
    scored = [[n for n, task in run.summary["tasks"].items() if task["done"]] for _, run in runs]
    if not (tasks := [name for name in scored[0] if all(name in each for each in scored)]):
        listed = "; ".join(
            f"{name} has {', '.join(own) or 'none'}"
            for (name, _), own in zip(runs, scored, strict=True)
        )
        raise InputError(f"the runs have no task with done episodes in common: {listed:.500}")
    return tasks


def _notes(runs: list[tuple[str, Result]], tasks: list[str]) -> list[str]:
    notes = []
    first: dict[str, Any] = {}
    for name, run in runs:
        entries = (
            {t["name"]: t for t in read_run(run.folder)["tasks"]}
            if run.folder and run.folder.exists()
            else {}
        )
        for task, own in run.summary["tasks"].items():
            missing = own.get("stopped_at", own["planned"]) - own["done"] - own["errors"]
            if own["errors"] or missing:
                notes.append(
                    f"{task} in {name}: {own['errors']:,} errors and {missing:,} missing "
                    "episodes are left out."
                )
            if task not in tasks:
                notes.append(
                    f"{task} in {name} is left out, as not every run has done episodes of it."
                )
            elif "stopped_at" in own:
                notes.append(f"{task} in {name} stopped early, which makes these tests too bold.")
            if task in entries:
                changed = differences(first.setdefault(task, entries[task]), entries[task])
                if settings := [each for each in changed if each.startswith(_OF_THE_TASK)]:
                    notes.append(
                        f"{task} in {name} is not the same task: {', '.join(settings)} differ."
                    )
    return notes


def _by_episode(
    a: Result, b: Result, tasks: list[str], metric: str | None, notes: list[str]
) -> dict[str, Any]:
    done_a, done_b = _done(a), _done(b)
    found = {task: _task(task, done_a[task], done_b[task], metric, notes) for task in tasks}
    deciding = {task: own[own["metric"]] for task, own in found.items()}
    for (task, test), p in zip(
        deciding.items(), holm([t["p"] for t in deciding.values()]), strict=True
    ):
        shown = "better" if test["difference"] > 0 else "worse"
        found[task].update(p_holm=p, verdict=shown if p <= ALPHA else "not shown")
    better, worse = ([t for t in tasks if found[t]["verdict"] == v] for v in ("better", "worse"))
    words, more = {"better": ", ".join(better), "worse": ", ".join(worse)}, None
    if better and worse:
        verdict, sentence = "mixed", "{b} is better than {a} on {better}, and worse on {worse}."
    elif better or worse:
        verdict = "better" if better else "worse"
        rest = " No difference is shown on the other tasks." * (len(better + worse) < len(tasks))
        sentence = f"{{b}} is {verdict} than {{a}} on {{{verdict}}}.{rest}"
    else:
        verdict, sentence = "not shown", "A difference between {a} and {b} is not shown"
        counts = [
            (samples_to_tell(test, len(tasks)), found[t]["seats"]) for t, test in deciding.items()
        ]
        if more := min((count * seats for count, seats in counts if count), default=None):
            rough = float(f"{more:.2g}")
            sentence += f"; if the gap is real, about {rough:,.0f} more episodes each would tell."
        else:
            sentence += "; their scores are equal."
    return {
        "verdict": verdict,
        "more_episodes": more,
        "tasks": found,
        "sentence": sentence,
        "words": words,
    }


def _done(run: Result) -> dict[str, dict[tuple[int, int | None], Record]]:
    by_task: dict[str, dict[tuple[int, int | None], Record]] = defaultdict(dict)
    for record in run.episodes:
        if record.fault is None:
            by_task[record.task][record.seed, record.seat] = record
    return by_task


def _task(
    task: str, a: dict[Any, Record], b: dict[Any, Record], metric: str | None, notes: list[str]
) -> dict[str, Any]:
    shared = [key for key in a if key in b]
    is_paired = 2 * len(shared) >= min(len(a), len(b))
    if not is_paired:
        notes.append(f"{task} was run on different seeds, so it is compared unpaired.")
    elif alone := len(a) + len(b) - 2 * len(shared):
        notes.append(
            f"{task}: {alone:,} episodes have no partner with their seed, and are left out."
        )
    sides = [[side[key] for key in (shared if is_paired else side)] for side in (a, b)]
    found: dict[str, Any] = {"paired": is_paired, "episodes": list(map(len, sides))}
    found["seats"] = 1 + max(record.seat or 0 for record in sides[0])
    for name in METRICS:
        found[name] = None
        if all(getattr(record, name) is not None for side in sides for record in side):
            values = [np.array(list(_by_seed(side, name).values())) for side in sides]
            found[name] = (paired if is_paired else unpaired)(
                values[0], values[1], name == "success"
            )
    found["metric"] = metric or ("success" if found["success"] else "total_reward")
    if found[found["metric"]] is None:
        raise InputError(f"not every episode of {task} reports success; use --metric total_reward")
    pairs = (
        sorted(zip(*sides, strict=True), key=_change, reverse=True)[:_SEEDS_NAMED]
        if is_paired
        else []
    )
    found["changed_most"] = [
        {"seed": one.seed, "episode": other.episode, "a": one.total_reward, "b": other.total_reward}
        for one, other in pairs
        if any(_change((one, other)))
    ]
    return found


def _change(pair: Sequence[Record]) -> tuple[bool, float]:
    return pair[0].success != pair[1].success, abs(
        (pair[1].total_reward or 0) - (pair[0].total_reward or 0)
    )


def _by_seed(records: list[Record], name: str) -> dict[int, float]:
    values = defaultdict(list)
    for record in records:
        values[record.seed].append(float(getattr(record, name)))
    return {seed: sum(own) / len(own) for seed, own in values.items()}


def _by_run(
    a: list[Result], b: list[Result], tasks: list[str], metric: str | None, notes: list[str]
) -> dict[str, Any]:
    """A run's score on a task is one number, however many episodes it rests on."""
    summaries = [
        [[run.summary["tasks"][task] for task in tasks] for run in side] for side in (a, b)
    ]
    every = [task for side in summaries for run in side for task in run]
    has_success = all(task["success"] for task in every)
    metric = metric or ("success" if has_success else "total_reward")
    if metric == "success" and not has_success:
        raise InputError("not every task reports success; use --metric total_reward")
    is_normalised = metric != "success" and all("reference" in task for task in every)
    if metric != "success" and not is_normalised and len(tasks) > 1:
        notes.append("Not every task has reference scores, so those with large rewards weigh more.")

    def score(task: dict[str, Any]) -> float:
        if metric == "success":
            return float(task["success"]["rate"])
        return float(
            normalised(task["total_reward"]["mean"], task["reference"] if is_normalised else None)
        )

    scores = [np.array([list(map(score, run)) for run in side]) for side in summaries]
    rng = np.random.default_rng(0)
    draws = [bootstrap.resampled_interquartile_means(side, rng) for side in scores]
    means = [float(bootstrap.interquartile_mean(side)) for side in scores]
    low, high = bootstrap.interval(draws[1] - draws[0])
    verdict = "better" if low > 0 else "worse" if high < 0 else "not shown"
    sentence = f"{{b}} is {verdict} than {{a}}, by the interquartile mean over runs and tasks."
    if verdict == "not shown" or min(len(a), len(b)) < _FEWEST_RUNS:
        verdict = "not shown"
        sentence = "A difference between {a} and {b} is not shown; more training seeds would tell"
        sentence += (
            f", and each needs at least {_FEWEST_RUNS}."
            if min(len(a), len(b)) < _FEWEST_RUNS
            else "."
        )
    chances = [
        probability_of_improvement(*columns)
        for columns in zip(scores[0].T, scores[1].T, strict=True)
    ]
    methods = {
        "metric": metric,
        "normalised": is_normalised,
        "tasks": tasks,
        "runs": [len(a), len(b)],
        "a": {"iqm": means[0], "ci95": bootstrap.interval(draws[0])},
        "b": {"iqm": means[1], "ci95": bootstrap.interval(draws[1])},
        "difference": {"iqm": means[1] - means[0], "ci95": [low, high]},
        "probability_of_improvement": float(np.mean(chances)),
    }
    return {"verdict": verdict, "methods": methods, "sentence": sentence}
