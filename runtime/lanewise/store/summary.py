"""The schema of `summary.json`. docs/run-folder.md explains each field.

Fields are written in the order in which they stand here. One that has a default is left out of the
file while it has that value.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from lanewise.settings.gates import METRIC

FORMAT = 1

Interval = list[float]  # the two ends of a 95% interval


class Figures(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A part of a summary or of a comparison."""

    def as_dict(self) -> dict[str, Any]:
        """Return it as JSON has it, and as users read it."""
        return dict(msgspec.to_builtins(self, enc_hook=lambda number: number.item()))  # numpy's


class Mean(Figures, frozen=True, kw_only=True):
    mean: float | None
    ci95: Interval | None
    all_equal: bool = False  # whether that is why there is no interval


class MeanWithSpread(Figures, frozen=True, kw_only=True):
    mean: float | None
    std: float | None
    ci95: Interval | None
    all_equal: bool = False


class RewardSummary(MeanWithSpread, frozen=True, kw_only=True):
    median: float | None
    p5: float | None
    worst_tenth: float | None


class MetricSummary(MeanWithSpread, frozen=True, kw_only=True):
    measured: int
    no_number: int = 0


class SuccessRate(Figures, frozen=True, kw_only=True):
    rate: float
    ci95: Interval
    measured: int

    @property
    def wins(self) -> int:
        return round(self.rate * self.measured)


class GameCounts(Figures, frozen=True, kw_only=True):
    wins: int
    draws: int
    losses: int


class FaultGroup(Figures, frozen=True, kw_only=True):
    """The errors that have one fingerprint. From `code` on, the fields are the first one's."""

    fingerprint: str
    count: int
    episodes: list[int]
    code: str
    source: str
    message: str
    seed: int | None
    step: int


class Gate(Figures, frozen=True, kw_only=True):
    rule: str
    value: int | float | None
    passed: bool
    unmeasured: int = 0  # episodes without a value, if it failed only for those
    verdict: str | None = None  # for --no-worse-by: as `stopped_by`, or `not shown`


class Gap(Figures, frozen=True, kw_only=True):
    """A condition's score less that of its task's first condition."""

    difference: float | None
    ci95: Interval | None
    all_equal: bool = False
    p: float | None
    samples: int


class FromFirst(Figures, frozen=True, kw_only=True):
    task: str  # the first condition
    total_reward: Gap | None
    success: Gap | None
    metrics: dict[str, Gap | None]


class Bend(Figures, frozen=True, kw_only=True):
    """The score in the middle of a range, less the mean of those at its ends."""

    effect: float
    ci95: Interval


class Effect(Figures, frozen=True, kw_only=True):
    """How the score changes `between` two values of a sampled setting."""

    effect: float | None
    ci95: Interval | None
    all_equal: bool = False
    measure: str
    matters: bool | None  # None if nothing can be said
    between: list[Any] = []
    bend: Bend | None = None


class Region(Figures, frozen=True, kw_only=True):
    """Where a sampled task scores lowest. Its score is of episodes that it was not chosen on."""

    where: dict[str, dict[str, Any]]  # each setting's `low` and `high`, or its `values`
    share: float
    episodes: int
    mean: float | None
    ci95: Interval | None
    all_equal: bool = False
    elsewhere: float | None


class TaskSummary(Figures, frozen=True, kw_only=True):
    planned: int
    done: int
    errors: int
    scored: int
    repeats: str
    total_reward: RewardSummary
    success: SuccessRate | None
    metrics: dict[str, MetricSummary]
    games: dict[str, GameCounts] = {}  # when moving `first`, and `second`
    faults: list[FaultGroup]
    condition: dict[str, Any] = {}
    base_task: str | None = None
    stopped_at: int | None = None
    stopped_by: str | None = None
    decided_on: str | None = None  # unless it is success
    gap_ci95: Interval | None = None  # of its mean less that of the run of --against
    differences: list[str] = []
    reference: list[float] | None = None
    gates: list[Gate] = []
    from_first: FromFirst | None = None
    sensitivity: dict[str, Effect] = {}
    worst_region: Region | None = None

    @property
    def wanted(self) -> int:
        """The planned episodes, or those before the early stop if there was one."""
        return self.stopped_at or self.planned

    @property
    def missing(self) -> int:
        return self.wanted - self.done - self.errors

    @property
    def stopped_at_a_gap(self) -> bool:
        """Whether `--against` stopped it."""
        return self.stopped_by in ("better", "worse")

    @property
    def success_mean(self) -> Mean | None:
        return Mean(mean=self.success.rate, ci95=self.success.ci95) if self.success else None

    def gap_in(self, measure: str) -> Gap | None:
        """Return its gap from the first condition, in `success`, `total_reward` or a metric."""
        if self.from_first is None:
            return None
        if measure.startswith(METRIC):
            return self.from_first.metrics.get(measure.removeprefix(METRIC))
        return self.from_first.success if measure == "success" else self.from_first.total_reward


class Overall(Figures, frozen=True, kw_only=True):
    normalised: bool
    total_reward: Mean | None
    success: Mean | None


class Seconds(Figures, frozen=True, kw_only=True):
    startup: float | None
    stepping: float | None


class CallSeconds(Figures, frozen=True, kw_only=True):
    median: float
    p99: float


class BatchSummary(Figures, frozen=True, kw_only=True):
    call_seconds: CallSeconds | None = None
    size: int
    calls: int
    fill: float


class TimeSpent(Figures, frozen=True, kw_only=True):
    """Seconds, added up over the lanes. `agent` includes `agent_outside_lanes`."""

    simulator: float
    resets: float
    agent: float
    transport: float
    waiting: float
    agent_outside_lanes: float
    building: float | None = None
    building_in_resets: float | None = None


class HowItRan(Struct, frozen=True, kw_only=True):
    """The fields of a summary that do not follow from the records."""

    seconds: Seconds = Seconds(startup=None, stepping=None)
    time: TimeSpent | None = None
    advice: str | None = None
    placement: str | None = None
    batches: BatchSummary | None = None
    warnings: list[str] = []
    partial: bool = False  # as it was when the run ended


class Summary(Figures, frozen=True, kw_only=True):
    format: int
    tasks: dict[str, TaskSummary]
    overall: Overall | None = None
    partial: bool
    steps: int
    seconds: Seconds
    time: TimeSpent | None
    advice: str | None
    placement: str | None
    batches: BatchSummary | None
    warnings: list[str]

    @property
    def errors(self) -> int:
        return sum(task.errors for task in self.tasks.values())

    @property
    def gates(self) -> list[Gate]:
        return [gate for task in self.tasks.values() for gate in task.gates]


def read_how_it_ran(path: Path) -> HowItRan | None:
    """Read a stored summary. Return None if it is damaged, or absent, as while a run goes on."""
    with suppress(OSError, ValueError, RecursionError):
        return msgspec.convert(json.loads(path.read_bytes()), HowItRan)
    return None
