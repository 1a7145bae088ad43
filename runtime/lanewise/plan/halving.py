"""Which episodes `--pick-best` plays in each round, and to confirm its choice.

All of it follows from the plan and the number of agents. docs/suites.md specifies it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice

from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise.settings.seeds import SeedList
from lanewise_lanes.batch.seeds import derived_seed

_MOST_HALVINGS = 3
_FEWEST_EPISODES = 4  # of all tasks together, on which an agent may be dropped
_FRESH_SEEDS = 2**30  # far from the small seeds that training uses


def survivors(agents: int) -> int:
    """Return how many agents go on to the next round. Two are left to play every episode."""
    return max(agents // 2, 2)


def rounds(agents: int, tasks: Sequence[Task]) -> list[dict[str, int]]:
    """Return each round's length for each task: in episodes, or in seeds if they are listed."""
    lengths = [{task.name: task.settings.episode_count for task in tasks}]
    while agents > 2 and len(lengths) <= _MOST_HALVINGS:
        half = {name: -(-length // 2) for name, length in lengths[0].items()}
        if sum(half.values()) < _FEWEST_EPISODES or half == lengths[0]:
            break
        lengths.insert(0, half)
        agents = survivors(agents)
    return lengths


def shortened(task: Task, length: int) -> Task:
    """Return the task with only the start of its plan."""
    length = min(length, task.settings.episode_count)
    if (seeds := task.settings.seeds) is None:
        return with_settings(task, episodes=length)
    first = SeedList(seeds[number] for number in range(length))
    return with_settings(task, seeds=first, episodes=None)


def fresh_seeds(settings: Settings, seats: int) -> SeedList:
    """Return as many seeds as the plan has, none of which is in it."""
    wanted = len(settings.seeds) if settings.seeds else -(-settings.episode_count // seats)
    used = set(map(settings.seed_of, range(wanted)))
    start = _FRESH_SEEDS + derived_seed(0, settings.seed_of(0)) % (_FRESH_SEEDS // 2)
    return SeedList(islice((seed for seed in count(start) if seed not in used), wanted))


def with_settings(task: Task, **changes: object) -> Task:
    """Return the task with other settings, which must not be any that it was built from."""
    return replace(task, settings=replace(task.settings, **changes))  # type: ignore[arg-type]
