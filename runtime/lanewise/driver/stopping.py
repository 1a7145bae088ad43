"""End a task once `--until-width` or `--against` is decided."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from lanewise.driver.task_run import Listener, TaskRun
from lanewise.experiment.identity import differences_besides_agent
from lanewise.scoring import read_side
from lanewise.settings.gates import METRIC
from lanewise.statistics.comparison import why_no_metric
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import SUCCESS, label_of
from lanewise.statistics.sequential import Baseline, StopRule
from lanewise.statistics.summary import Side
from lanewise.store.record import Record
from lanewise.store.schema import Entry, RunFile, Stop
from lanewise.text import besides_the_agent
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Report

Others = dict[tuple[str, bool], Side]  # by folder and `counts`, read once for all of a run's tasks


class Stopping(Listener):
    """Gives a task's records to its `StopRule`, and says why if that could not decide."""

    def __init__(self, run: TaskRun, entry: Entry, others: Others) -> None:
        """Read the run of `--against`, unless `others` has it. The recorder must have its `run`."""
        settings, own_run, baseline = run.task.settings, run.recorder.run, None
        assert own_run is not None
        if settings.against is not None:
            baseline = _read_baseline(settings.against, entry, settings.seed_of(0), own_run, others)
            if baseline.differences:
                besides = besides_the_agent(baseline.differences)
                run.recorder.warn(f"--against {settings.against}: {besides}", lasts=False)
        self._rule = StopRule(entry, baseline, settings.on_error == "score")
        self._has_advised = False

    def stops_at(self, record: Record) -> Stop | None:
        return self._rule.add(record)

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        self._advise(run)

    def _advise(self, run: TaskRun) -> None:
        if not self._has_advised and (why := self._rule.why_slow()):
            self._has_advised = True
            run.recorder.warn(f"{run.task.name} is slow to stop, since {why}", lasts=False)

    def on_close(self, run: TaskRun) -> None:
        self._advise(run)
        if not run.totals.is_stopped and (why := self._rule.why_undecided()):
            run.recorder.warn(f"{run.task.name} could not stop early, since {why}", lasts=False)


def _read_baseline(
    folder: str, entry: Entry, first_seed: int, own_run: RunFile, others: Others
) -> Baseline:
    """Read the task's values from `folder`. `own_run` is the starting run's `run.json`."""
    task, measure, values = entry.name, entry.decide_on or SUCCESS, {}
    if (key := (folder, measure.startswith(METRIC))) not in others:
        others[key] = read_side(Path(folder), counts=key[1])
    other = others[key]
    totals = other.totals_by_task.get(task)
    if totals and (totals.has_success or measure != SUCCESS):
        own = totals.sample(measure)
        if measure != SUCCESS:  # the reward that an error is scored with was not measured
            own = own.take(~np.isin(own.seeds, totals.seeds_without(measure)))
        seats = (own.episodes % own.seats).tolist() if own.seats > 1 else [None] * len(own)
        keys = zip(own.seeds.tolist(), seats, strict=True)
        values = dict(zip(keys, own.values.tolist(), strict=True))
        if not values and measure.startswith(METRIC):
            why = why_no_metric(other, task, measure.removeprefix(METRIC))
            raise InputError(f"--against: in {folder}, {why}")
    elif totals and totals.is_cooperative:
        raise InputError(
            f"--against: the seats of {task} share their reward in {folder}, so it has no win "
            "rate to stop by; add --decide-on total_reward"
        )
    elif totals and totals.done:
        raise InputError(
            f"--against: {folder} has no success or failure for {task}; add --decide-on "
            "total_reward, or a metric"
        )
    if not any(seed == first_seed for seed, _ in values):
        raise InputError(
            f"--against: {folder} has no {label_of(measure)} for {task} with seed {first_seed}; "
            "give a run of the same task and seeds"
        )
    assert totals is not None
    names = [folder, "this run"]
    differences = differences_besides_agent([other.run, own_run], [totals.entry, entry], names)
    return Baseline(values, differences, ALPHA / len(own_run.tasks))
