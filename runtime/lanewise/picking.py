"""Play a sweep for `--pick-best`: drop the worse half in rounds, and confirm the winner.

No decision is stored. Each round extends the agents' run folders, and ranks them on the first
episodes of the plan, however many a folder holds. So a second call finds its way by the records.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run
from lanewise.experiment.identity import Identity
from lanewise.plan import halving
from lanewise.plan.task import Task
from lanewise.settings.secrets import masked
from lanewise.statistics.ranking import ranking
from lanewise.statistics.summary import summarise
from lanewise.statistics.totals import TaskTotals
from lanewise.store.best import BEST, CONFIRMATION, Best, Round, digest_of
from lanewise.store.reading import EPISODES, read_run
from lanewise.store.record import Record
from lanewise_lanes.errors import InputError, RunError

log = logging.getLogger("lanewise")

Play = Callable[[Run], Awaitable[None]]


def check_can_pick(plans: Mapping[str, Sequence[Task]]) -> None:
    """Raise `InputError` unless every agent is to play all of the same episodes."""
    if "" in plans:
        raise InputError(
            "--pick-best chooses among a sweep; give --agent several times, or a quoted pattern"
        )
    if any(t.settings.until_width or t.settings.against for own in plans.values() for t in own):
        raise InputError("--pick-best decides when to stop; leave --until-width and --against out")
    if len({tuple((task.name, task.settings.plan) for task in own) for own in plans.values()}) > 1:
        raise InputError(
            "these checkpoints' recipes ask for different episodes, so --pick-best cannot rank "
            "them; give --episodes and --seed"
        )


class Picking:
    """One call of `--pick-best`. `play` does all of it, and sets `best`."""

    def __init__(
        self,
        folder: Path,
        agents: Mapping[str, str],
        tasks_of: Callable[[str], list[Task]],
        outputs: Sequence[str],
        leave_out: Callable[[str, InputError], None],
    ) -> None:
        """`agents` are by their folders' names, and `tasks_of` plans one's whole run anew."""
        self.best: Best | None = None
        self.summaries: dict[str, Any] = {}  # of the episodes that each agent was ranked on
        self.current: tuple[str, Run] | None = None
        self._folder = folder
        self._agents = agents
        self._tasks_of = tasks_of
        self._outputs = outputs
        self._leave_out = leave_out
        self._latest: dict[str, dict[str, TaskTotals]] = {}
        self._digests: dict[str, int] = {}  # of the episodes that each agent was ranked on, as one
        self._said: dict[str, set[str]] = {name: set() for name in agents}

    async def play(self, play: Play, left: list[str]) -> None:
        """Choose among the agents named in `left`."""
        rounds: list[Round] = []
        all_lengths = halving.rounds(len(left), self._tasks_of(left[0]))
        for number, lengths in enumerate(all_lengths, 1):
            log.info("round %d of %d, with %d agents", number, len(all_lengths), len(left))
            for name in left:
                await self._play_round(play, name, lengths)
            totals = {name: self._latest[name] for name in left if name in self._latest}
            if not totals:
                raise InputError("none of the agents can be played, so there is no best")
            order = ranking(totals)
            if not all(each.done for each in totals[order[0]].values()):
                raise RunError(
                    "no agent has finished an episode of every task, so there is no best; "
                    f"`lanewise show {self._folder / order[0]}` gives the errors"
                )
            rounds.append(Round({k: v.wanted for k, v in totals[order[0]].items()}, order))
            # In the sweep's order, which is what breaks ties.
            left = [name for name in left if name in order[: halving.survivors(len(order))]]
        await self._confirm(play, rounds)

    async def _play_round(self, play: Play, name: str, lengths: Mapping[str, int]) -> None:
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
            tasks[index] = halving.with_settings(halving.shortened(task, length), **changes)
        totals: dict[str, TaskTotals] = {}
        self._digests[name] = 0

        def count(record: Record) -> None:
            if record.task not in totals:
                own, entry = run.tasks[record.task].task.settings, run.totals[record.task].entry
                episodes = lengths[record.task] * (entry["seats"] if own.seeds else 1)
                totals[record.task] = TaskTotals(
                    {**entry, "episodes": episodes}, own.on_error == "score"
                )
            if record.episode < totals[record.task].wanted:
                totals[record.task].add(record)
                self._digests[name] += _digest_in_place(record)

        run = Run(tasks, self._recorder(name, count), outputs=self._outputs)
        self.current = name, run
        try:
            await play(run)
        except InputError as error:
            if held:  # to go on without it could change an earlier choice
                raise InputError(f"{name}: {error}") from None
            return self._leave_out(name, error)
        self._latest[name] = {task.name: totals[task.name] for task in tasks}
        self.summaries[name] = summarise(self._latest[name], {})

    async def _confirm(self, play: Play, rounds: list[Round]) -> None:
        order = list(dict.fromkeys(name for each in reversed(rounds) for name in each.ranking))
        winner, tasks = order[0], []
        log.info("confirming %s on fresh seeds", winner)
        for task in self._tasks_of(winner):
            seeds = halving.fresh_seeds(task.settings, self._latest[winner][task.name].seats)
            out = str(self._folder / winner / CONFIRMATION)
            tasks.append(
                halving.with_settings(
                    task, seeds=seeds, seed=None, episodes=None, out=out, trace=None
                )
            )
        unmatched = self._digests[winner]

        def match(record: Record) -> None:
            nonlocal unmatched
            unmatched -= _digest_in_place(record)

        run = Run(tasks, self._recorder(winner, match), outputs=self._outputs)
        self.current = f"{winner}, on fresh seeds", run
        await play(run)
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
        self.best = best

    def _recorder(self, name: str, on_counted: Callable[[Record], None] | None = None) -> Recorder:
        return _RoundRecorder(self._said[name], self._folder / BEST, on_counted)


class _RoundRecorder(Recorder):
    """Says nothing twice of an agent, and removes `best.json` once new records outdate it."""

    def __init__(
        self, said: set[str], best: Path, on_counted: Callable[[Record], None] | None
    ) -> None:
        super().__init__(on_counted)
        self._said = said
        self._best: Path | None = best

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
        entry["name"]: entry["episodes"] // (entry.get("seats", 1) if entry.get("seeds") else 1)
        for entry in read_run(folder)["tasks"]
    }
