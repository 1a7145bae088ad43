"""Work out a run's summary from its tasks' totals."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from lanewise.settings.gates import COUNTS, ENDS, METRIC, Requirement, requirements
from lanewise.statistics.differences import difference
from lanewise.statistics.doubts import doubts_of
from lanewise.statistics.intervals import (
    mean_across_tasks,
    mean_of_rates,
    mean_of_sample,
    mean_with_interval,
    wilson_interval,
)
from lanewise.statistics.metrics import REWARD, SUCCESS, Sample, label_of, normalised
from lanewise.statistics.totals import TaskTotals
from lanewise.store.record import json_safe
from lanewise.store.schema import Entry, RunFile
from lanewise.store.summary import (
    FORMAT,
    FromFirst,
    Gap,
    Gate,
    HowItRan,
    Mean,
    MetricSummary,
    Overall,
    RewardSummary,
    SuccessRate,
    Summary,
    TaskSummary,
)

Figure = TypeVar("Figure", SuccessRate, RewardSummary, MetricSummary)


@dataclass(frozen=True)
class Side:
    """A run as a comparison, a table or a report needs it: its totals, without its records."""

    name: str
    summary: Summary
    run: RunFile
    totals_by_task: dict[str, TaskTotals]
    folder: Path | None = None


def summarise(totals_by_task: Mapping[str, TaskTotals], how_it_ran: HowItRan) -> Summary:
    from_first = _from_first(totals_by_task)
    tasks = {name: _task(own, from_first.get(name)) for name, own in totals_by_task.items()}
    return Summary(
        format=FORMAT,
        tasks=tasks,
        overall=_overall(totals_by_task) if len(tasks) > 1 else None,
        partial=any(task.missing > 0 for task in tasks.values()),
        steps=sum(totals.steps for totals in totals_by_task.values()),
        seconds=how_it_ran.seconds,
        time=how_it_ran.time,
        advice=how_it_ran.advice,
        placement=how_it_ran.placement,
        batches=how_it_ran.batches,
        warnings=list(dict.fromkeys([*how_it_ran.warnings, *doubts_of(totals_by_task, tasks)])),
    )


def _task(totals: TaskTotals, from_first: FromFirst | None) -> TaskSummary:
    entry, rewards = totals.entry, totals.sample(REWARD)
    seeds = rewards.episodes // totals.seats if totals.seats > 1 else None
    stop, success = entry.stop, None
    if totals.has_success:
        # The games of one seed are one sample, whose variance is at most a single game's.
        scored = totals.scored
        samples = scored if seeds is None else len(np.unique(seeds))
        interval = wilson_interval(totals.successes * samples / scored, samples)
        success = SuccessRate(rate=totals.successes / scored, ci95=interval, measured=scored)
    task = TaskSummary(
        planned=entry.episodes,
        done=totals.done,
        errors=totals.errors,
        scored=totals.scored,
        repeats=entry.repeats,
        total_reward=_at_stop(_rewards(rewards, seeds), REWARD, entry),
        success=success and _at_stop(success, SUCCESS, entry),
        metrics={k: _at_stop(_metric(totals, k), METRIC + k, entry) for k in totals.metric_keys},
        games=totals.games if totals.seats > 1 else {},
        faults=totals.faults,
        condition=entry.condition,
        base_task=entry.base_task,
        stopped_at=stop.at if stop else None,
        stopped_by=stop.reason if stop else None,
        decided_on=entry.decide_on if stop and entry.decide_on != SUCCESS else None,
        gap_ci95=(stop and stop.gap) or None,
        differences=stop.differences if stop else [],
        reference=entry.reference,
        from_first=from_first,
    )
    if entry.sample:
        from lanewise.statistics.sensitivity import sensitivity

        measure = SUCCESS if totals.has_success else REWARD
        effects, region = sensitivity(entry.sample, totals.sample(measure), measure)
        task = structs.replace(task, sensitivity=effects, worst_region=region)
    gates = [_gate(rule, task, totals) for rule in requirements(entry.require)]
    return structs.replace(task, gates=[*gates, _no_worse(entry)] if entry.no_worse_by else gates)


def _at_stop(figure: Figure, measure: str, entry: Entry) -> Figure:
    """Give the measure that stopped the task the interval which holds whenever it is stopped."""
    if not (entry.stop and entry.stop.ci95 and measure == (entry.decide_on or SUCCESS)):
        return figure
    if isinstance(figure, SuccessRate):
        return structs.replace(figure, ci95=entry.stop.ci95)
    return structs.replace(figure, ci95=entry.stop.ci95, all_equal=False)


def _no_worse(entry: Entry) -> Gate:
    """Return the gate of `--no-worse-by`, which fails unless the task was stopped in its favour."""
    verdict = entry.stop.reason if entry.stop else "not shown"
    rule = f"{label_of(entry.decide_on or SUCCESS)} no worse by more than {entry.no_worse_by:g}"
    return Gate(rule=rule, value=None, passed=verdict in ("better", "no_worse"), verdict=verdict)


def _rewards(rewards: Sample, seeds: Any) -> RewardSummary:
    """Return the mean, and what it hides: the middle, and the lowest tenth, rounded up."""
    median = p5 = worst = None
    if len(rewards):
        ordered = np.sort(rewards.values)
        with np.errstate(over="ignore", invalid="ignore"):
            worst = json_safe(ordered[: -(-len(ordered) // 10)].mean())
            p5, median = json_safe(np.percentile(ordered, [5, 50], overwrite_input=True))
    mean = mean_with_interval(rewards.values, seeds)
    return RewardSummary(**structs.asdict(mean), median=median, p5=p5, worst_tenth=worst)


def _metric(totals: TaskTotals, key: str) -> MetricSummary:
    sample, no_number = totals.sample(METRIC + key), totals.metrics[key].no_number
    mean = mean_of_sample(sample)
    return MetricSummary(**structs.asdict(mean), measured=len(sample), no_number=no_number)


def _gate(rule: Requirement, task: TaskSummary, totals: TaskTotals) -> Gate:
    """Check a rule, which fails on what it could not measure.

    If episodes lack a value, the rule must hold whatever they would have scored.
    """
    value, lacking, extremes = _measured(rule.measure, task)
    if value is not None and rule.percentile is not None:
        value, extremes = _percentile(totals.sample(rule.measure).values, rule.percentile, lacking)
    elif value is not None and rule.figure:
        value, extremes = _end(rule.measure, ENDS.index(rule.figure), task, totals.seats, extremes)
    passed = value is not None and rule.holds(value)
    if passed and lacking and not all(map(rule.holds, extremes)):
        return Gate(rule=rule.text, value=value, passed=False, unmeasured=lacking)
    return Gate(rule=rule.text, value=value, passed=passed)


def _measured(name: str, task: TaskSummary) -> tuple[float | None, int, tuple[float, float]]:
    """Return a value, how many episodes it leaves out, and its extremes if they were counted."""
    wanted, unbounded = task.wanted, (-math.inf, math.inf)
    if name == "errors":
        return task.errors, task.missing, (task.errors, wanted - task.done)
    if name == REWARD:
        return task.total_reward.mean, wanted - (task.scored if task.done else 0), unbounded
    if name == SUCCESS and (success := task.success):
        lacking = wanted - success.measured
        return success.rate, lacking, (success.wins / wanted, (success.wins + lacking) / wanted)
    key = name.removeprefix(METRIC)
    metric = task.metrics.get(key) if key != name else None
    if not metric or metric.no_number:  # which may hide an infinite cost
        return None, wanted, unbounded
    # Only a success has `steps_to_success`, so a failure does not lack it.
    return metric.mean, wanted - (task.done if key in COUNTS else metric.measured), unbounded


def _percentile(values: Any, percent: float, lacking: int) -> tuple[float, tuple[float, float]]:
    """Return a percentile, and what it is if the lacking values are all lowest, or highest."""
    ordered, extremes = np.sort(values), []
    place = percent / 100 * (len(values) + lacking - 1)
    for own in (place - lacking, place):  # among the values that there are
        below, above = -math.inf, math.inf
        extremes.append(float(np.interp(own, np.arange(len(values)), ordered, below, above)))
    return float(np.percentile(ordered, percent)), (extremes[0], extremes[1])


def _end(
    measure: str, end: int, task: TaskSummary, seats: int, of_mean: tuple[float, float]
) -> tuple[float | None, tuple[float, float]]:
    """Return an end of the measure's interval, and its extremes, given those of the mean."""
    if measure == SUCCESS and task.success:
        seeds = task.wanted / seats
        low, high = (wilson_interval(rate * seeds, seeds)[end] for rate in of_mean)
        return task.success.ci95[end], (low, high)
    own = task.total_reward if measure == REWARD else task.metrics[measure.removeprefix(METRIC)]
    if own.all_equal:  # a perfect agent must not fail where one with a single slip would pass
        return own.mean, of_mean
    return own.ci95[end] if own.ci95 else None, of_mean


def base_of(name: str, totals: TaskTotals) -> str:
    """Return the name of the task that this is a condition of, or else its own."""
    return totals.entry.base_task or name


def _from_first(totals_by_task: Mapping[str, TaskTotals]) -> dict[str, FromFirst]:
    """Return the paired differences of each condition, other than the first of its task."""
    firsts: dict[str, str] = {}
    found = {}
    for name, own in totals_by_task.items():
        if own.entry.condition and firsts.setdefault(base_of(name, own), name) != name:
            first = totals_by_task[first_name := firsts[base_of(name, own)]]
            has_success = first.has_success and own.has_success
            found[name] = FromFirst(
                task=first_name,
                total_reward=gap_between(first, own, REWARD),
                success=gap_between(first, own, SUCCESS) if has_success else None,
                metrics={key: gap_between(first, own, METRIC + key) for key in own.metric_keys},
            )
    return found


def gap_between(first: TaskTotals, own: TaskTotals, measure: str) -> Gap | None:
    """Return how a condition differs from the first, on the same seeds."""
    if not (test := difference(first.sample(measure), own.sample(measure), is_paired=True)):
        return None
    gap, interval, p = json_safe([test.difference, test.ci95, test.p])
    return Gap(difference=gap, ci95=interval, all_equal=test.all_equal, p=p, samples=test.samples)


def across_tasks(
    totals_by_task: Mapping[str, TaskTotals], measure: str, may_normalise: bool = True
) -> Mean | None:
    """Return a measure's `mean` over the tasks, and its `ci95`, or None if a task has no values.

    Each task weighs the same. Its conditions share that weight, and their episodes with one seed
    are one sample. Rewards are normalised if every task has reference scores.
    """
    is_normalised = may_normalise and measure == REWARD and has_references(totals_by_task.values())
    bases = defaultdict(list)
    for name, totals in totals_by_task.items():
        sample = totals.sample(measure)
        if not len(sample):
            return None
        values = normalised(sample.values, totals.entry.reference if is_normalised else None)
        bases[base_of(name, totals)].append((sample.seeds, values))
    tasks = list(map(_as_one_task, bases.values()))
    found = mean_of_rates(tasks) if measure == SUCCESS else mean_across_tasks(tasks)
    return None if found.mean is None else found


def has_references(tasks: Iterable[TaskTotals]) -> bool:
    return all(totals.entry.reference for totals in tasks)


def _as_one_task(conditions: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Join the seeds and values of conditions, so that each weighs the same in the mean."""
    if len(conditions) == 1:
        return conditions[0]
    seeds, parts = zip(*conditions, strict=True)
    mean, usual = np.mean([own.mean() for own in parts]), np.mean(list(map(len, parts)))
    values = [mean + (own - own.mean()) * usual / len(own) for own in parts]
    return np.concatenate(seeds), np.concatenate(values)


def _overall(totals_by_task: Mapping[str, TaskTotals]) -> Overall:
    has_success = all(totals.has_success for totals in totals_by_task.values())
    return Overall(
        normalised=has_references(totals_by_task.values()),
        total_reward=across_tasks(totals_by_task, REWARD),
        success=across_tasks(totals_by_task, SUCCESS) if has_success else None,
    )
