"""Play a sweep: several agents on the same episodes, each into a run folder of its own."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run
from lanewise.experiment.folder import new_folder
from lanewise.experiment.recipes import RecipeError
from lanewise.plan.patterns import Trained
from lanewise.plan.suite import given_settings, is_picked, make_tasks, run_name
from lanewise.plan.sweep import agent_text
from lanewise.plan.task import Task
from lanewise.settings.secrets import Secrets
from lanewise.store.live import holding
from lanewise.store.own_files import claim_for_sweep
from lanewise.store.summary import Summary
from lanewise.store.sweeps import write_sweep
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import UnclaimedError
from lanewise_lanes.loading.isolation import copy_containers

if TYPE_CHECKING:
    from lanewise.calls.loading import Standings, SweepResult
    from lanewise.store.sweeps import Best

log = logging.getLogger("lanewise")


class SweepRun:
    """One sweep. An agent that is bad input is left out, and the others go on.

    Making it only plans. To play it, call `choose_folder`, and then `play` inside `opened`.
    """

    def __init__(
        self, env: Any, agents: Mapping[str, Any], given: Mapping[str, Any], pick_best: bool
    ) -> None:
        """`agents` are by the names of their folders, and `given` are the user's settings."""
        self._env, self._agents, self._given = env, agents, given_settings(given)
        self.pick_best = pick_best
        self._is_of_methods = any(
            isinstance(each, Trained) and each.origin.keys() - {"step"} for each in agents.values()
        )
        if pick_best and self._is_of_methods:
            raise InputError(
                "--pick-best chooses one agent, which is no fair sample of its method; leave it "
                "out, or write * in place of {method}, {env} and {run}"
            )
        self.plans: dict[str, list[Task]] = {}
        self.failed: dict[str, InputError] = {}
        self._plan(self._given.get("out"), self._given.get("trace"))
        first = next(iter(self.plans.values()))
        self.name, self.settings = run_name(env, first), first[0].settings
        if self.settings.search:
            raise InputError("--search gives no score to rank agents by; search with each alone")
        self.out = self._given.get("out") or self.settings.out  # as the user or the suite gave it
        self.folder = Path(self.out or "")
        self.best: Best | None = None
        self.current: tuple[str, Run] | None = None  # the run in play, and what to call it
        self._runs: dict[str, Run] = {}
        self._picked_from: dict[str, Summary] = {}
        if pick_best:
            from lanewise.calls.picking import check_can_pick

            check_can_pick(self.plans)

    @property
    def tasks(self) -> list[Task]:
        return [task for own in self.plans.values() for task in own]

    def choose_folder(self) -> None:
        """Make a new folder if none is named, and give each agent its own place in it."""
        self.folder = Path(self.out or new_folder(self.name))
        if "out" not in self._given or (self.settings.trace and "trace" not in self._given):
            self._plan(self.folder, self.settings.trace)

    def _plan(self, out: Any, trace: Any) -> None:
        self.plans, self.failed = {}, {}
        for name, agent in self._agents.items():
            own = copy_containers(self._given)
            if isinstance(out, (str, os.PathLike)) and out:
                own["out"] = os.path.join(out, name)
            if isinstance(trace, (str, os.PathLike)) and trace:
                stem, suffix = os.path.splitext(trace)
                own["trace"] = f"{stem}-{name}{suffix}"
            try:
                if tasks := make_tasks(self._env, agent, own):
                    self.plans[name] = tasks
            except (RecipeError, UnclaimedError) as error:
                self.failed[name] = error
        if self.failed and not self.plans:
            raise next(iter(self.failed.values()))
        self._refuse_unmatched_tasks()
        self._refuse_merged_tasks()
        # Those that `--task` leaves nothing to play are no part of the sweep.
        self._agents = {
            k: v for k, v in self._agents.items() if k in self.plans or k in self.failed
        }
        envs = dict.fromkeys(tasks[0].name for tasks in self.plans.values())
        if len(envs) > 1 and not self._is_of_methods:
            raise InputError(
                f"these checkpoints are for different environments ({', '.join(envs):.200}), so "
                "they cannot be ranked; sweep each environment by itself, list them in a suite, "
                "or write {method} and {env} in the pattern"
            )

    def _refuse_merged_tasks(self) -> None:
        """Two values of `{env}` whose recipes name one environment would count as more seeds."""
        envs: dict[tuple[str, str], str] = {}
        for task in self.tasks:
            origin = task.noted.get("origin", {})
            env = origin.get("env")
            if (other := envs.setdefault((origin.get("method"), task.name), env)) != env:
                raise InputError(
                    f"{{env}} is {other} and {env}, but both would be the task {task.name}; list "
                    "them in a suite, each with that as its name"
                )

    def _refuse_unmatched_tasks(self) -> None:
        """A checkpoint that plays only some of a suite's tasks cannot tell a mistaken `--task`."""
        if not any(isinstance(each, Trained) and each.places for each in self._agents.values()):
            return
        patterns = self._given.get("task", ())
        bases = {task.name: task.noted.get("base_task", task.name) for task in self.tasks}
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not any(is_picked(pattern, k, v, v.rpartition("/")[2]) for k, v in bases.items()):
                raise InputError(f"no task of {self._env} with a checkpoint matches {pattern!r}")

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Write `sweep.json`, and let watchers see that the sweep goes on."""
        claim_for_sweep(self.folder, self.settings.overwrite)
        write_sweep(self.folder, self._texts(), {})
        for name, error in self.failed.copy().items():
            self._leave_out(name, error)
        with holding(self.folder):
            yield

    async def play(self, play: Play, outputs: Sequence[str]) -> None:
        """Play every agent, or the rounds that pick one. `outputs` are as `Run` takes them."""
        if self.pick_best:
            return await self._pick(play, outputs)
        for name, tasks in self.plans.items():
            run = self._runs[name] = Run(tasks, Recorder(), outputs=outputs)
            self.current = name, run
            try:
                await play(run)
            except InputError as error:
                self._leave_out(name, error)

    async def _pick(self, play: Play, outputs: Sequence[str]) -> None:
        from lanewise.calls.picking import Picking

        async def play_named(name: str, run: Run) -> None:
            self.current = name, run
            await play(run)

        picking = Picking(self.folder, self._texts(), self.plans, outputs, self._leave_out)
        self.best = await picking.play(play_named)
        self._picked_from = picking.summaries

    def _texts(self) -> dict[str, str]:
        return {name: agent_text(agent) for name, agent in self._agents.items()}

    def _leave_out(self, name: str, error: InputError) -> None:
        log.error("error: %s: %s", name, error)
        self.failed[name] = error
        write_sweep(self.folder, self._texts(), self.failed)

    def summaries(self) -> dict[str, Summary]:
        """Return the summary of the episodes that each agent is ranked on, best first."""
        if self.pick_best:
            return self._picked_from
        from lanewise.statistics.ranking import ranking

        played = {name: run.summary for name, run in self._runs.items() if run.summary}
        if self._is_of_methods:  # its checkpoints are not ranked
            return played
        totals = {name: self._runs[name].totals for name in played}
        return {name: played[name] for name in ranking(totals)} if played else {}

    def has_errors(self) -> bool:
        """Return whether an episode that counts in the ranking ended as an error."""
        return any(own.errors for own in self.summaries().values())

    def standings(self) -> Standings:
        from lanewise.calls.loading import ranked, read_standings

        if self._is_of_methods:
            return read_standings(self.folder, list(self.summaries()))
        return ranked(self.summaries(), self.best)

    def result(self) -> SweepResult:
        """Read what was played back from the folders."""
        from lanewise.calls.loading import sweep_result

        hide = Secrets([self._given]).hide
        failed = {name: hide(str(error)) for name, error in self.failed.items()}
        if not self.summaries():
            name, why = next(iter(failed.items()))
            raise InputError(f"none of the agents can be played; {name}: {why}")
        return sweep_result(self.folder, self.standings(), failed)
