"""Play a sampled task in parts, where one loading of it cannot serve all of its episodes.

A part is the episodes that share the values which a lane cannot take from a grant, such as an
argument of the agent. It is loaded as a task with those values, and its records are the whole
task's. A search plays each of its rounds in the same way.
"""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import anyio

from lanewise.concurrency import task_group
from lanewise.driver.loading import how_it_is_built
from lanewise.driver.self_check import SelfChecking
from lanewise.driver.task_run import Listener, TaskRun
from lanewise.experiment.names import stored
from lanewise.inference.placement import sameness
from lanewise.plan.search import Search
from lanewise.plan.task import under
from lanewise.settings.ranges import Condition, Ranges
from lanewise.store.record import Record
from lanewise.store.schema import Entry
from lanewise.text import as_settings
from lanewise_lanes.errors import InputError

# The plan is divided a block at a time. One that a rule may stop is not played far ahead.
_BLOCK, _BLOCK_UNDER_A_RULE = 1024, 64


class Part(TaskRun):
    """Some episodes of a task, with settings of their own and the whole task's tally."""

    def __init__(self, whole: TaskRun, fixed: Condition, episodes: Sequence[int]) -> None:
        task = under(whole.task, fixed)
        super().__init__(task, whole.recorder, f"{whole.env_key} {how_it_is_built(task)!r}")
        self.tally, self.totals, self.timings = whole.tally, whole.totals, whole.timings
        self.condition_of, self.in_grants = whole.condition_of, whole.in_grants
        self.terms.probe, self.check = whole.terms.probe, SelfChecking()
        self.listen(self.check, *(e for e in whole.listeners if not isinstance(e, SelfChecking)))
        self.episodes = episodes
        self.has_own_players = any(n.startswith(("agent_arg", "opponent", "device")) for n in fixed)

    def open(self, entry: Entry, only: Sequence[int] | None) -> None:
        whole = self.totals.entry
        if entry.seats != whole.seats:
            raise InputError(
                f"the game has {entry.seats} seats, and {whole.seats} under other conditions; "
                "give that setting to --vary"
            )
        super().open(entry, only)
        self.totals.entry = whole


PlayPart = Callable[[Part, int], Awaitable[None]]  # on at most so many lanes


async def play_in_parts(
    whole: TaskRun, episodes: Iterable[int], lanes: int, play: PlayPart
) -> None:
    """Play those of the episodes that have no record yet."""
    whole.env_key = whole.env_key or uuid.uuid4().hex  # so that lanes keep their environments
    waiting = filter(whole.scheduler.lacks, episodes)
    size = _BLOCK_UNDER_A_RULE if whole.tally.has_rules else _BLOCK

    async def play_each(groups: Iterator[tuple[Condition, list[int]]], most_lanes: int) -> None:
        for fixed, own in groups:
            if whole.totals.is_stopped:
                return
            try:
                await play(part := Part(whole, fixed, own), most_lanes)
            except InputError as error:
                where = f"with {as_settings(stored(fixed))}: " if fixed else ""
                raise InputError(f"{where}{error}") from None
            whole.first_reset = whole.first_reset or part.first_reset

    while not whole.totals.is_stopped and (block := list(islice(waiting, size))):
        groups = _groups(whole, block)
        # Many parts play side by side, each on one lane. A few take all the lanes in turn.
        side_by_side = lanes if len(groups) >= min(4 * lanes, len(block)) else 1
        left = iter(groups)
        async with task_group() as playing:
            for _ in range(side_by_side):
                playing.start_soon(play_each, left, lanes // side_by_side)


def _groups(whole: TaskRun, episodes: list[int]) -> list[tuple[Condition, list[int]]]:
    groups: dict[Any, tuple[Condition, list[int]]] = {}
    for episode in episodes:
        condition = whole.condition_of(episode, whole.scheduler.seed_of(episode))
        fixed = {name: own for name, own in condition.items() if name not in whole.in_grants}
        groups.setdefault(sameness(fixed), (fixed, []))[1].append(episode)
    return list(groups.values())


class Searching(Listener):
    """Chooses the conditions of a task's episodes, a round at a time, from the records so far."""

    found: Condition  # once it is played

    def __init__(self) -> None:
        self.failures = 0
        self._records: dict[int, Record] = {}  # that the search has not been told of

    def on_counted(self, record: Record, is_kept: bool) -> None:
        self._records[record.episode] = record

    async def play(self, whole: TaskRun, lanes: int, play: PlayPart) -> None:
        assert whole.task.sampling is not None
        ranges, entry, drawn = whole.task.sampling.ranges, whole.totals.entry, whole.condition_of
        search = Search(Ranges(entry.sample), whole.scheduler.seed_of(0))
        rounds, start, chosen = search.rounds(), 0, dict[int, Condition]()
        # Only a wave's stand-ins are not chosen.
        whole.condition_of = lambda episode, seed: chosen.get(episode) or drawn(episode, seed)
        while start < entry.episodes:
            points = await anyio.to_thread.run_sync(next, rounds)
            episodes = range(start, entry.episodes)[: len(points)]
            chosen = dict(zip(episodes, map(ranges.at, points), strict=False))
            await play_in_parts(whole, episodes, lanes, play)
            _check_can_fail(whole)
            for record in map(self._records.pop, episodes):
                has_failed = not (record.fault or record.success)
                self.failures += has_failed
                search.add(record.condition or {}, has_failed, _score_of(record))
            start = episodes.stop
        self.found = ranges.at(search.found)


def _score_of(record: Record) -> tuple[float, ...]:
    """Return a low score for a low reward or a late success. An error shows nothing."""
    if record.total_reward is None:
        return (float("inf"),)
    return record.total_reward, -(record.steps_to_success or 0)


def _check_can_fail(whole: TaskRun) -> None:
    if whole.totals.done and not whole.totals.has_success:
        raise InputError(
            f"--search looks for failures, and {whole.task.name} reports no success; say what "
            "counts as one, with --success-reward or --success-key"
        )
