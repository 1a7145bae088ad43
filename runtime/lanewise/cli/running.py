"""The `lanewise run` command."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag, junit_flag
from lanewise.cli.progress import progress
from lanewise.cli.tables import print_standings, print_summary, print_table
from lanewise.concurrency import block_on
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run, run_on_new_lanes
from lanewise.plan.suite import is_suite, make_tasks, run_name
from lanewise.plan.sweep import sweep_of
from lanewise.plan.task import Task
from lanewise.settings import Settings
from lanewise.settings.secrets import MASK, masked
from lanewise.store.own_files import BEST, SEARCH, check_output
from lanewise.store.summary import Summary
from lanewise.text import printable
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.value_classes import value_class

if TYPE_CHECKING:
    from lanewise.calls.sweeps import SweepRun


@click.command()
@click.argument("suite", required=False, metavar="[SUITE.toml]")
@click.option(
    "--env",
    metavar="ENV",
    help="A Gymnasium id, module:EnvId, module:factory, file.py:factory, or SCHEME:NAME for a "
    "plug-in that `lanewise doctor` lists. A checkpoint with a recipe needs none.",
)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="AGENT",
    help="random, first-legal, module:name, file.py:name, a checkpoint, hf://OWNER/REPO, or a "
    "server's address. Several addresses are replicas; other agents, or a pattern, are a sweep. "
    "A pattern may name {method}, {env}, {run} and {step}.",
)
@click.option("--task", multiple=True, metavar="GLOB", help="Play only these tasks of the suite.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and play nothing.")
@click.option(
    "--pick-best",
    is_flag=True,
    help="In a sweep, drop the worse half in rounds, and score the winner on fresh seeds.",
)
@flags_of(Settings)
@junit_flag
@json_flag
def run(
    suite: str | None,
    env: str | None,
    agents: tuple[str, ...],
    dry_run: bool,
    pick_best: bool,
    junit: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Score an agent on an environment or a suite, and write a run folder."""
    with terminal.command() as results:
        if (suite and (env or not is_suite(suite))) or not (suite or env or agents):
            raise InputError(
                "give either a suite's .toml file or --env, or only a checkpoint as --agent; quote "
                "a pattern for --agent, so that the shell does not expand it"
            )
        source, output = suite or env, _Printing(results, as_json, junit)
        if named := sweep_of(agents, source):
            from lanewise.calls.sweeps import SweepRun

            sweep = SweepRun(source, named, options, pick_best)
            if dry_run:
                return _print_sweep_plan(sweep, results)
            sys.exit(_play_sweep(sweep, output))
        agent = agents if len(agents) > 1 else next(iter(agents), None)
        tasks = make_tasks(source, agent, copy_containers(options))
        if pick_best:
            raise InputError(
                "--pick-best chooses among a sweep; give --agent several times, or a quoted pattern"
            )
        if dry_run:
            return _print_plan(tasks, results)
        play = _play_search if tasks[0].settings.search else _play_one
        sys.exit(play(tasks, run_name(source, tasks), output))


@value_class
class _Printing:
    """Where the results go, and in which form."""

    results: TextIO
    as_json: bool
    junit: Path | None

    def files(self, out: str | None) -> list[str]:
        """Return the files that are written to, once it is sure that none is the run's own."""
        if self.junit is None:
            return files_of(self.results)
        check_output(self.junit, "--junit", out)
        return [str(self.junit), *files_of(self.results)]

    def write_junit(self, summaries: dict[str, Summary], unscored: dict[str, object]) -> None:
        """Write the summaries' cases, and an error for each that is unscored, with its cause."""
        if self.junit is None:
            return
        from lanewise.reports import formats

        cases = [
            case
            for name, summary in summaries.items()
            for case in formats.run_cases(summary, name and f"{name}: ")
        ]
        for name, why in unscored.items():
            cases.append((name, "episodes", ("error", masked(str(why or "It has no score.")))))
        formats.write_junit(cases, self.junit)


def files_of(stream: TextIO) -> list[str]:
    with suppress(OSError):  # a caller's stream may be no file
        return [os.path.realpath(f"/dev/fd/{stream.fileno()}")]
    return []


def _play_one(tasks: list[Task], name: str, output: _Printing) -> int:
    settings = tasks[0].settings
    terminal.use_threads(settings.threads)
    played = Run(tasks, Recorder(new_name=name), outputs=output.files(settings.out))
    status = with_progress(partial(run_on_new_lanes, played), lambda: (name, played))
    if (summary := played.summary) is None:
        output.write_junit({}, {name: None})
        return status
    if output.as_json:
        print(json.dumps(summary.as_dict(), indent=2), file=output.results)
    else:
        print_summary(summary, output.results)
    output.results.flush()
    terminal.say(f"the run folder is {played.recorder.path}")
    if summary.partial:
        say_how_to_resume(None if settings.out else played.recorder.path)
    output.write_junit({"": summary}, {})
    return max(status, _status_of([summary]))


def _play_search(tasks: list[Task], name: str, output: _Printing) -> int:
    from lanewise.calls.searching import SearchRun
    from lanewise.reports.sampled import search_lines

    settings = tasks[0].settings
    if output.junit:
        raise InputError("--search gives no score to pass or fail; leave --junit out")
    terminal.use_threads(settings.threads)
    run = SearchRun(tasks, name, outputs=output.files(settings.out))
    status = with_progress(partial(run.play, run_on_new_lanes), lambda: run.current)
    if (folder := run.search.recorder.path) is None:
        return status
    if run.result is None or (searched := run.result._searched) is None:
        say_how_to_resume(None if settings.out else folder)
        return status
    if output.as_json:
        print(json.dumps(searched.as_dict(), indent=2), file=output.results)
    else:
        print_table([], search_lines(searched, folder), output.results)
    output.results.flush()
    terminal.say(f"{SEARCH} and the run on fresh seeds are in {folder}")
    has_errors = run.result._summary.errors or any(t.errors for t in run.search.totals.values())
    return terminal.SOME_ERRORS if has_errors else 0


def _play_sweep(sweep: SweepRun, output: _Printing) -> int:
    from lanewise.api import sweep_on_new_lanes

    terminal.use_threads(sweep.settings.threads)
    files = output.files(sweep.out)
    sweep.choose_folder()
    status = with_progress(partial(sweep_on_new_lanes, sweep, files), lambda: sweep.current)
    earned = _print_pick(sweep, output) if sweep.pick_best else _print_ranking(sweep, output)
    return max(status, earned, terminal.BAD_INPUT if sweep.failed else 0)


def _print_ranking(sweep: SweepRun, output: _Printing) -> int:
    if summaries := sweep.summaries():
        if output.as_json:
            by_agent = {name: own.as_dict() for name, own in summaries.items()}
            print(json.dumps(by_agent, indent=2), file=output.results)
        else:
            print_standings(sweep.standings(), output.results)
        output.results.flush()
        terminal.say(f"the run folders are in {sweep.folder}")
        if len(summaries) < len(sweep.plans) or any(own.partial for own in summaries.values()):
            say_how_to_resume(None if sweep.out else sweep.folder)
    unscored = [name for name in [*sweep.plans, *sweep.failed] if name not in summaries]
    output.write_junit(summaries, {name: sweep.failed.get(name) for name in unscored})
    return _status_of(summaries.values())


def _print_pick(sweep: SweepRun, output: _Printing) -> int:
    """Print the choice, and return its status. Gates are judged on the confirmation alone."""
    if (best := sweep.best) is None:
        say_how_to_resume(None if sweep.out else sweep.folder)
        output.write_junit({}, {"the best agent": None, **sweep.failed})
        return 0
    if output.as_json:
        print(best.as_json(), file=output.results)
    else:
        print_standings(sweep.standings(), output.results)
    output.results.flush()
    terminal.say(f"the run folders and {BEST} are in {sweep.folder}")
    output.write_junit({best.best: best.confirmation}, dict(sweep.failed))
    return max(_status_of([best.confirmation]), terminal.SOME_ERRORS if sweep.has_errors() else 0)


def with_progress(
    work: Callable[[], Awaitable[None]], current: Callable[[], tuple[str, Run] | None]
) -> int:
    """Do the work. Return 0, or the exit status of what ended it early."""
    try:
        with progress(current) as tick:
            block_on(work, tick)
    except InputError:
        raise
    except (LanewiseError, KeyboardInterrupt) as error:
        return terminal.status_of(error)
    return 0


def _status_of(summaries: Collection[Summary]) -> int:
    if not all(gate.passed for summary in summaries for gate in summary.gates):
        return terminal.CHECK_FAILED
    return terminal.SOME_ERRORS if any(summary.errors for summary in summaries) else 0


def say_how_to_resume(new_folder: Path | None) -> None:
    arguments = [each for each in terminal.arguments() if each != "--overwrite"]
    arguments += ["--out", str(new_folder)] if new_folder else []
    command = shlex.join(["lanewise", *arguments])
    filled = f" (with each {MASK} filled in)" if MASK in command else ""
    terminal.say(f"to resume{filled}, run: {command}")


def _print_plan(tasks: list[Task], results: TextIO) -> None:
    rows = [["Task", "Environment", "Agent", "Episodes", "First seeds", "Step limit"]]
    for task in tasks:
        settings, agent = task.settings, task.player.agent
        count = settings.episode_count
        seeds = ", ".join(str(settings.seed_of(episode)) for episode in range(min(count, 3)))
        texts = task.name, task.env, agent if isinstance(agent, str) else " ".join(agent)
        rows.append(
            [
                *map(printable, masked(texts)),
                f"{count:,}",
                seeds,
                str(settings.max_steps or "its own"),
            ]
        )
    for remark in dict.fromkeys(each for task in tasks for each in task.needs.notes):
        terminal.say(remark)
    total = sum(task.settings.episode_count for task in tasks)
    print_table(
        rows, [f"{total:,} episodes in all. A game plays each seed from every seat."], results
    )


def _print_sweep_plan(sweep: SweepRun, results: TextIO) -> None:
    from lanewise.calls.picking import round_lengths, survivors

    for name, error in sweep.failed.items():
        terminal.say(f"{name}: {error}")
    _print_plan(sweep.tasks, results)
    if not sweep.pick_best:
        return
    rows, agents = [["With --pick-best", "Agents", "Episodes of each, so far"]], len(sweep.plans)
    for number, lengths in enumerate(round_lengths(agents, next(iter(sweep.plans.values()))), 1):
        rows.append([f"round {number}", f"{agents:,}", f"{sum(lengths.values()):,}"])
        agents = survivors(agents)
    print_table([*rows, ["fresh seeds", "1", rows[-1][2]]], [], results)
