"""The result of a comparison, as `lanewise compare --json` prints it."""

from __future__ import annotations

from typing import Any

from msgspec import UNSET, UnsetType, field

from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.store.summary import Figures, Interval, Mean

ALL_TASKS = "all tasks"


class Contrast(Figures, frozen=True, kw_only=True):
    """The test of one measure of one task, B against A."""

    a: float
    b: float
    difference: float
    samples: int
    probability_of_improvement: float
    ci95: Interval | None
    all_equal: bool = False
    p: float
    spread: float
    better: int | None = None  # pairs in which B is, if the test is paired
    worse: int | None = None


class ChangedSeed(Figures, frozen=True, kw_only=True):
    seed: int
    episode: int
    a: float
    b: float


class TaskCompared(Figures, frozen=True, kw_only=True):
    """Two runs on one task. The verdict rests on `metric`."""

    paired: bool
    episodes: list[int]
    success: Contrast | None
    seats: int
    metric: str
    lower_is_better: bool
    total_reward: Contrast | None
    deciding: Contrast  # the test of `metric`, under whose name JSON has it
    changed_most: list[ChangedSeed]
    p_holm: float
    verdict: str
    errors_could_explain: bool

    @property
    def tests(self) -> dict[str, Contrast]:
        """Each test that was made, by its measure."""
        tests = {SUCCESS: self.success, REWARD: self.total_reward, self.metric: self.deciding}
        return {measure: test for measure, test in tests.items() if test}

    @property
    def lead(self) -> float:
        """By how much B's mean is the better one."""
        return -self.deciding.difference if self.lower_is_better else self.deciding.difference

    def as_dict(self) -> dict[str, Any]:
        fields = super().as_dict().items()
        return {self.metric if name == "deciding" else name: value for name, value in fields}


class InterquartileMean(Figures, frozen=True, kw_only=True):
    iqm: float
    ci95: Interval | None
    all_equal: bool = False


class MethodMeans(Figures, frozen=True, kw_only=True):
    a: Mean
    b: Mean
    difference: Mean


class MethodsOnTask(Figures, frozen=True, kw_only=True):
    """Two methods' means over their trainings."""

    runs: list[int]
    a: Mean
    b: Mean
    difference: Mean
    probability_of_improvement: float
    improvement_ci95: Interval | None


class MethodsCompared(Figures, frozen=True, kw_only=True):
    """Two methods, each by several training seeds."""

    metric: str
    lower_is_better: bool
    normalised: bool
    tasks: list[str]
    runs: list[int]
    counted: list[list[str]]  # the names of A's runs, and of B's
    means: MethodMeans
    a: InterquartileMean
    b: InterquartileMean
    difference: InterquartileMean
    errors_could_explain: bool
    probability_of_improvement: float
    improvement_ci95: Interval | None
    by_task: dict[str, MethodsOnTask]
    bootstrap: bool


class Compared(Figures, frozen=True, kw_only=True):
    """B against A. Two runs have `more_episodes` and `tasks`, and two methods have `methods`."""

    a: str
    b: str
    verdict: str
    more_episodes: int | UnsetType | None = UNSET
    tasks: dict[str, TaskCompared] = field(default_factory=dict)
    methods: MethodsCompared | None = None
    differences: list[str]
    unmeasured: dict[str, str]  # why a task, or ALL_TASKS, could not have shown that B is worse
    notes: list[str]
    sentence: str

    def as_dict(self) -> dict[str, Any]:
        whole = super().as_dict()
        if self.tasks:
            whole["tasks"] = {name: task.as_dict() for name, task in self.tasks.items()}
        return whole
