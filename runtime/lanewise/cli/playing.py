"""Play what `lanewise run` has planned, and print the results."""

from __future__ import annotations

import json
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from lanewise.api import Runtime, block_on
from lanewise.cli import terminal
from lanewise.picking import Picking, Play
from lanewise.cli.progress import progress
from lanewise.cli.tables import print_summary, print_table
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run
from lanewise.plan.task import Task, with_own_arguments
from lanewise.reports import formats
from lanewise.settings import Settings
from lanewise.settings.kinds import Use
from lanewise.settings.secrets import MASK, masked
from lanewise.statistics.ranking import picking_rows, ranking, ranking_rows
from lanewise.store.best import BEST
from lanewise.store.own_files import claim_for_sweep
from lanewise.store.sweep_file import write_sweep
from lanewise_lanes.errors import InputError, LanewiseError

_ERRORS_IN_RANKING = "In the ranking, each error counts as a failure with the lowest reward."


class SweepFolder:
    """Keeps `sweep.json` up to date with the agents that are bad input. The sweep goes on."""

    def __init__(
        self, path: Path, agents: dict[str, str], refused: Mapping[str, InputError], is_anew: bool
    ) -> None:
        self.path, self.agents = path, agents
        self.failed: dict[str, InputError] = {}
        claim_for_sweep(path, is_anew)
        write_sweep(path, agents, {})
        for key, error in refused.items():
            self.leave_out(key, error)

    def leave_out(self, key: str, error: InputError) -> None:
        terminal.say(f"error: {key}: {error}")
        self.failed[key] = error
        write_sweep(self.path, self.agents, self.failed)


@dataclass(frozen=True)
class Playing:
    """Plays what is planned, prints the results, and returns the exit status."""

    name: str
    settings: Settings
    outputs: list[str]
    results: TextIO
    as_json: bool
    junit: Path | None
    has_out: bool

    def play_all(self, plans: dict[str, list[Task]], sweep: SweepFolder | None) -> int:
        runs: dict[str, Run] = {}

        async def play_each(play: Play) -> None:
            for key, tasks in plans.items():
                runs[key] = Run(tasks, Recorder(new_name=self.name), outputs=self.outputs)
                try:
                    await play(runs[key])
                except InputError as error:
                    if sweep is None:
                        raise
                    sweep.leave_out(key, error)

        def current() -> tuple[str, Run] | None:
            latest = reversed(runs.copy().items())
            return next(((key or self.name, each) for key, each in latest), None)

        status = self._on_lanes(plans, play_each, current)
        summaries = {key: each.summary for key, each in runs.items() if each.summary}
        if summaries:
            order = ranking({key: runs[key].totals for key in summaries}) if sweep else [""]
            summaries = {key: summaries[key] for key in order}
            _print(summaries, bool(sweep), self.as_json, self.results)
            out = sweep.path if sweep else runs[""].recorder.path
            terminal.say(f"the run folder{'s are in' if sweep else ' is'} {out}")
            if len(summaries) < len(plans) or any(each["partial"] for each in summaries.values()):
                self._say_how_to_resume(out)
        self._write_junit(summaries, sweep, [*plans, *(sweep.failed if sweep else ())])
        return max([status, *map(_status_of, summaries.values())])

    def pick_best(self, plans: dict[str, list[Task]], sweep: SweepFolder) -> int:
        """Pick the best agent. Gates are judged on its confirmation alone."""

        def tasks_of(key: str) -> list[Task]:
            return list(map(with_own_arguments, plans[key]))

        picking = Picking(sweep.path, sweep.agents, tasks_of, self.outputs, sweep.leave_out)
        work = partial(picking.play, left=list(plans))
        status = self._on_lanes(plans, work, lambda: picking.current)
        if (best := picking.best) is None:
            self._say_how_to_resume(sweep.path)
            self._write_junit({}, sweep, ["the best agent", *sweep.failed])
            return status
        has_errors = _has_errors(picking.summaries)
        if self.as_json:
            print(best.as_json(), file=self.results)
        else:
            lines = [*[_ERRORS_IN_RANKING] * has_errors, *best.remarks(), ""]
            print_table(picking_rows(picking.summaries), lines, self.results)
            print_summary(best.confirmation, self.results)
        self.results.flush()
        terminal.say(f"the run folders and {BEST} are in {sweep.path}")
        self._write_junit({best.best: best.confirmation}, sweep, list(sweep.failed))
        return max(status, _status_of(best.confirmation), terminal.SOME_ERRORS * has_errors)

    def _on_lanes(
        self,
        plans: dict[str, list[Task]],
        work: Callable[[Play], Awaitable[None]],
        current: Callable[[], tuple[str, Run] | None],
    ) -> int:
        """Do the work, with all its runs on the same lanes and files. Return the exit status."""
        tasks = [task for own in plans.values() for task in own]

        async def with_runtime() -> None:
            async with (
                Runtime(**self.settings.values_for(Use.RUNTIME)) as runtime,
                runtime._one_snapshot(tasks, self.outputs) as play,
            ):
                await work(play)

        try:
            with progress(current) as tick:
                block_on(with_runtime, tick)
        except InputError:
            raise
        except (LanewiseError, KeyboardInterrupt) as error:
            return terminal.status_of(error)
        return 0

    def _say_how_to_resume(self, out: Path | None) -> None:
        arguments = [each for each in terminal.arguments() if each != "--overwrite"]
        arguments += [] if self.has_out or out is None else ["--out", str(out)]
        command = shlex.join(["lanewise", *arguments])
        filled = f" (with each {MASK} filled in)" if MASK in command else ""
        terminal.say(f"to resume{filled}, run: {command}")

    def _write_junit(
        self, summaries: dict[str, Any], sweep: SweepFolder | None, wanted: list[str]
    ) -> None:
        """Write the summaries' cases, and an error for each agent in `wanted` that has none."""
        if self.junit is None:
            return
        cases = [
            case
            for key, summary in summaries.items()
            for case in formats.run_cases(summary, key and f"{key}: ")
        ]
        for key in dict.fromkeys(wanted):
            if key not in summaries:
                why = masked(str(sweep.failed[key])) if sweep and key in sweep.failed else None
                cases.append((key or self.name, "episodes", ("error", why or "It has no score.")))
        formats.write_junit(cases, self.junit)


def _has_errors(summaries: dict[str, Any]) -> bool:
    return any(task["errors"] for each in summaries.values() for task in each["tasks"].values())


def _status_of(summary: dict[str, Any]) -> int:
    tasks = summary["tasks"].values()
    if not all(gate["passed"] for task in tasks for gate in task.get("gates", ())):
        return terminal.CHECK_FAILED
    return terminal.SOME_ERRORS if any(task["errors"] for task in tasks) else 0


def _print(summaries: dict[str, Any], is_sweep: bool, as_json: bool, results: TextIO) -> None:
    if as_json:
        print(json.dumps(summaries if is_sweep else summaries[""], indent=2), file=results)
    elif is_sweep:
        lines = ["The top score is partly luck; confirm it with another --seed."]
        lines += [_ERRORS_IN_RANKING] * _has_errors(summaries)
        if any(len(each["tasks"]) > 1 for each in summaries.values()):
            lines.append(
                "These are means over the tasks; `lanewise table` gives each task's score."
            )
        print_table(ranking_rows(summaries), lines, results)
    else:
        print_summary(summaries[""], results)
    results.flush()
