"""Play a sweep: several agents on the same episodes, each into a run folder of its own."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run
from lanewise.experiment.folder import new_folder
from lanewise.experiment.recipes import RecipeError
from lanewise.plan.suite import given_settings, make_tasks, run_name
from lanewise.plan.sweep import agent_text
from lanewise.plan.task import Task
from lanewise.results import Result, load
from lanewise.settings.secrets import Secrets
from lanewise.store.live import holding
from lanewise.store.own_files import claim_for_sweep
from lanewise.store.summary import Summary
from lanewise.store.sweeps import write_sweep
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import UnclaimedError
from lanewise_lanes.loading.isolation import copy_containers

if TYPE_CHECKING:
    from lanewise.reports.wording import Rows
    from lanewise.store.sweeps import Best

log = logging.getLogger("lanewise")


_ERRORS_IN_RANKING = "In the ranking, each error counts as a failure with the lowest reward."


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` found. It stands for its folder wherever a path is taken."""

    best: str
    """The name of the agent that ranks first, which is also that of its run folder."""
    folder: Path
    failed: dict[str, str]
    """The error of each agent that could not be played."""
    results: dict[str, Result] = field(repr=False)
    """Each agent's run, best first."""
    confirmation: Result | None = field(repr=False)
    """With `pick_best`, the winner's run on fresh seeds. This is the score to report."""
    _html: str = field(repr=False, compare=False)

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def _repr_html_(self) -> str:
        return self._html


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
        self.plans: dict[str, list[Task]] = {}
        self.failed: dict[str, InputError] = {}
        self._plan(self._given.get("out"), self._given.get("trace"))
        first = next(iter(self.plans.values()))
        self.name, self.settings = run_name(env, first), first[0].settings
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
                self.plans[name] = make_tasks(self._env, agent, own)
            except (RecipeError, UnclaimedError) as error:
                self.failed[name] = error
        if not self.plans:
            raise next(iter(self.failed.values()))
        envs = dict.fromkeys(tasks[0].name for tasks in self.plans.values())
        if len(envs) > 1:
            raise InputError(
                f"these checkpoints are for different environments ({', '.join(envs):.200}), so "
                "they cannot be ranked; sweep each environment by itself, or list them in a suite"
            )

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
        totals = {name: self._runs[name].totals for name in played}
        return {name: played[name] for name in ranking(totals)} if played else {}

    def has_errors(self) -> bool:
        """Return whether an episode that counts in the ranking ended as an error."""
        return any(own.errors for own in self.summaries().values())

    def ranking_table(self) -> tuple[Rows, list[str]]:
        """Return the ranking's rows, and the lines that go below them."""
        from lanewise.reports.wording import picking_rows, ranking_rows

        summaries = self.summaries()
        on_errors = [_ERRORS_IN_RANKING] if self.has_errors() else []
        if self.best is not None:
            return picking_rows(summaries), [*on_errors, *self.best.remarks()]
        lines = ["The top score is partly luck; confirm it with another --seed.", *on_errors]
        if any(len(each.tasks) > 1 for each in summaries.values()):
            lines.append(
                "These are means over the tasks; `lanewise table` gives each task's score."
            )
        return ranking_rows(summaries), lines

    def result(self) -> SweepResult:
        """Read what was played back from the folders."""
        from lanewise.reports.notebook import tables_html
        from lanewise.store.sweeps import CONFIRMATION

        hide = Secrets([self._given]).hide
        failed = {name: hide(str(error)) for name, error in self.failed.items()}
        results = {name: load(self.folder / name) for name in self.summaries()}
        if not results:
            name, why = next(iter(failed.items()))
            raise InputError(f"none of the agents can be played; {name}: {why}")
        best, (rows, lines) = next(iter(results)), self.ranking_table()
        lines = [
            *(f"{name} could not be played: {why:.500}" for name, why in failed.items()),
            *lines,
        ]
        html, confirmation = tables_html([rows], lines), None
        if self.best is not None:
            confirmation = load(self.folder / best / CONFIRMATION)
            html += confirmation._repr_html_()
        return SweepResult(best, self.folder, failed, results, confirmation, html)
