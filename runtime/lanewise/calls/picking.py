"""Play a sweep for `--pick-best`: drop the worse half in rounds, and confirm the winner.

The rounds follow from the plan and the number of agents, and no decision is stored. Each round
extends the agents' run folders, and ranks them on the first episodes of the plan, however many a
folder holds. So a second call finds its way by the records.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from msgspec import structs

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run
from lanewise.experiment.identity import Identity
from lanewise.plan.task import Task, with_own_arguments
from lanewise.settings import Settings
from lanewise.settings.secrets import masked
from lanewise.settings.seeds import SeedList
from lanewise.statistics.totals import TaskTotals
from lanewise.store.own_files import BEST
from lanewise.store.reading import EPISODES, read_run
from lanewise.store.record import Record
from lanewise.store.summary import HowItRan, Summary
from lanewise.store.sweeps import CONFIRMATION, Best, PickRound
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.errors import InputError, RunError

log = logging.getLogger("lanewise")

PlayNamed = Callable[[str, Run], Awaitable[None]]  # the name is for showing progress

_MOST_HALVINGS = 3
_FEWEST_EPISODES = 4  # of all tasks together, on which an agent may be dropped
_FRESH_SEEDS = 2**30  # far from the small seeds that training uses


def survivors(agents: int) -> int:
    """Return how many agents go on to the next round. Two are left to play every episode."""
    return max(agents // 2, 2)


def round_lengths(agents: int, tasks: Sequence[Task]) -> list[dict[str, int]]:
    """Return each round's length for each task: in episodes, or in seeds if they are listed."""
    lengths = [{task.name: task.settings.episode_count for task in tasks}]
    while agents > 2 and len(lengths) <= _MOST_HALVINGS:
        half = {name: -(-length // 2) for name, length in lengths[0].items()}
        if sum(half.values()) < _FEWEST_EPISODES or half == lengths[0]:
            break
        lengths.insert(0, half)
        agents = survivors(agents)
    return lengths


def _shortened(task: Task, length: int) -> Task:
    """Return the task with only the start of its plan."""
    length = min(length, task.settings.episode_count)
    if (seeds := task.settings.seeds) is None:
        return _with_settings(task, episodes=length)
    first = SeedList(seeds[number] for number in range(length))
    return _with_settings(task, seeds=first, episodes=None)


def fresh_seeds(settings: Settings, seats: int) -> SeedList:
    """Return as many seeds as the plan has, none of which is in it."""
    wanted = len(settings.seeds) if settings.seeds else -(-settings.episode_count // seats)
    used = set(map(settings.seed_of, range(wanted)))
    start = _FRESH_SEEDS + derived_seed(0, settings.seed_of(0)) % (_FRESH_SEEDS // 2)
    return SeedList(islice((seed for seed in count(start) if seed not in used), wanted))


def _with_settings(task: Task, **changes: object) -> Task:
    """Return the task with other settings, which must not be any that it was built from."""
    return replace(task, settings=replace(task.settings, **changes))  # type: ignore[arg-type]


def check_can_pick(plans: Mapping[str, Sequence[Task]]) -> None:
    """Raise `InputError` unless every agent is to play all of the same episodes."""
    if any(t.settings.until_width or t.settings.against for own in plans.values() for t in own):
        raise InputError("--pick-best decides when to stop; leave --until-width and --against out")
    if len({tuple((task.name, task.settings.plan) for task in own) for own in plans.values()}) > 1:
        raise InputError(
            "these checkpoints' recipes ask for different episodes, so --pick-best cannot rank "
            "them; give --episodes and --seed"
        )


class Picking:
    """One call of `--pick-best`. `play` does all of it."""

    def __init__(
        self,
        folder: Path,
        agents: Mapping[str, str],
        plans: Mapping[str, Sequence[Task]],
        outputs: Sequence[str],
        leave_out: Callable[[str, InputError], None],
    ) -> None:
        """`agents` are by their folders' names. Those without a plan could not be played."""
        self.summaries: dict[str, Summary] = {}  # of the episodes that each agent was ranked on
        self._folder = folder
        self._agents = agents
        self._plans = plans
        self._outputs = outputs
        self._leave_out = leave_out
        self._latest: dict[str, dict[str, TaskTotals]] = {}
        self._digests: dict[str, int] = {}  # of the episodes that each agent was ranked on, as one
        self._said: dict[str, set[str]] = {name: set() for name in agents}

    def _tasks_of(self, name: str) -> list[Task]:
        return list(map(with_own_arguments, self._plans[name]))

    async def play(self, play: PlayNamed) -> Best:
        left = list(self._plans)
        rounds: list[PickRound] = []
        all_lengths = round_lengths(len(left), self._tasks_of(left[0]))
        for number, lengths in enumerate(all_lengths, 1):
            log.info("round %d of %d, with %d agents", number, len(all_lengths), len(left))
            for name in left:
                await self._play_round(play, name, lengths)
            totals = {name: self._latest[name] for name in left if name in self._latest}
            if not totals:
                raise InputError("none of the agents can be played, so there is no best")
            from lanewise.statistics.ranking import ranking  # only after the first step

            order = ranking(totals)
            if not all(each.done for each in totals[order[0]].values()):
                raise RunError(
                    "no agent has finished an episode of every task, so there is no best; "
                    f"`lanewise show {self._folder / order[0]}` gives the errors"
                )
            rounds.append(PickRound({k: v.wanted for k, v in totals[order[0]].items()}, order))
            # In the sweep's order, which is what breaks ties.
            left = [name for name in left if name in order[: survivors(len(order))]]
        return await self._confirm(play, rounds)

    async def _play_round(self, play: PlayNamed, name: str, lengths: Mapping[str, int]) -> None:
        """Play an agent's episodes up to these lengths, and add up just those."""
        tasks, earlier = self._tasks_of(name), self._latest.get(name)
        is_anew = tasks[0].settings.overwrite and not earlier
        held = {} if is_anew else _lengths_in(self._folder / name)
        changes = {"overwrite": is_anew}
        # What cannot be identified is still the same as in the round before.
        if earlier and any(Identity.of(each.entry).unidentified for each in earlier.values()):
            changes["resume"] = True
        for index, task in enumerate(tasks):
            length = max(lengths[task.name], held.get(task.name, 0))
            tasks[index] = _with_settings(_shortened(task, length), **changes)
        totals: dict[str, TaskTotals] = {}
        self._digests[name] = 0

        def add(record: Record) -> None:
            if record.task not in totals:
                own, entry = run.tasks[record.task].task.settings, run.totals[record.task].entry
                episodes = lengths[record.task] * (entry.seats if own.seeds else 1)
                totals[record.task] = TaskTotals(
                    structs.replace(entry, episodes=episodes), own.on_error == "score"
                )
            if record.episode < totals[record.task].wanted:
                totals[record.task].add(record)
                self._digests[name] += _digest_in_place(record)

        run = Run(tasks, _RoundRecorder(self._said[name], self._folder, add), outputs=self._outputs)
        try:
            await play(name, run)
        except InputError as error:
            if held:  # to go on without it could change an earlier choice
                raise InputError(f"{name}: {error}") from None
            return self._leave_out(name, error)
        self._latest[name] = {task.name: totals[task.name] for task in tasks}
        from lanewise.statistics.summary import summarise  # only after the first step

        self.summaries[name] = summarise(self._latest[name], HowItRan())

    async def _confirm(self, play: PlayNamed, rounds: list[PickRound]) -> Best:
        from lanewise.scoring import digest_of

        order = list(dict.fromkeys(name for each in reversed(rounds) for name in each.ranking))
        winner, tasks = order[0], []
        log.info("confirming %s on fresh seeds", winner)
        for task in self._tasks_of(winner):
            seeds = fresh_seeds(task.settings, self._latest[winner][task.name].seats)
            out = str(self._folder / winner / CONFIRMATION)
            tasks.append(
                _with_settings(task, seeds=seeds, seed=None, episodes=None, out=out, trace=None)
            )
        unmatched = self._digests[winner]

        def match(record: Record) -> None:
            nonlocal unmatched
            unmatched -= _digest_in_place(record)

        run = Run(
            tasks, _RoundRecorder(self._said[winner], self._folder, match), outputs=self._outputs
        )
        await play(f"{winner}, on fresh seeds", run)
        assert run.summary is not None
        self.summaries = {name: self.summaries[name] for name in order}
        everything = [run.totals, *self._latest.values()]
        best = Best(
            best=winner,
            agent=masked(self._agents[winner]),
            episodes_played=sum(each.wanted for own in everything for each in own.values()),
            episodes_of_full_sweep=len(order) * sum(rounds[-1].episodes.values()),
            ranking=order,
            rounds=rounds,
            left_out=[name for name in self._agents if name not in order],
            fresh_seeds={task.name: str(task.settings.seeds) for task in tasks},
            confirmation=run.summary,
            runs={name: digest_of(self._latest[name]) for name in order},
            same_episodes=not unmatched,
        )
        best.write(self._folder)
        return best


class _RoundRecorder(Recorder):
    """Says nothing twice of an agent, and removes `best.json` once new records outdate it."""

    def __init__(self, said: set[str], sweep: Path, on_counted: Callable[[Record], None]) -> None:
        super().__init__(on_counted)
        self._said = said
        self._best: Path | None = sweep / BEST

    def write(self, records: list[Record]) -> None:
        if records and self._best is not None:
            self._best.unlink(missing_ok=True)
            self._best = None
        super().write(records)

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            super().say(text)


def _digest_in_place(record: Record) -> int:
    """Return a number for what happened in an episode. Equal runs have equal sums of them."""
    return hash((record.task, record.episode, record.digest))


def _lengths_in(folder: Path) -> dict[str, int]:
    """Return the length of each task's plan in a folder that has records, as a round gives it."""
    if not ((folder / EPISODES).is_file() and (folder / EPISODES).stat().st_size):
        return {}
    return {
        entry.name: entry.episodes // (entry.seats if entry.seeds else 1)
        for entry in read_run(folder).tasks
    }
