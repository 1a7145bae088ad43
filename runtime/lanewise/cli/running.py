"""The `lanewise run` command."""

from __future__ import annotations

import json
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import click

from lanewise.api import Runtime, block_on
from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag, junit_flag
from lanewise.cli.progress import progress
from lanewise.cli.tables import print_summary, print_table
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run
from lanewise.plan.recipes import RecipeError
from lanewise.plan.suite import is_suite, make_tasks
from lanewise.plan.sweep import sweep_of
from lanewise.plan.task import Task
from lanewise.results import formats, wording
from lanewise.results.folder import new_folder
from lanewise.results.ranking import ranking, ranking_rows
from lanewise.results.reading import REPORT, refuse_run_file
from lanewise.settings import Settings
from lanewise.settings.kinds import Use
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.loading.isolation import copy_containers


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
    "server's address. Several addresses are replicas; other agents, or a pattern, are a sweep.",
)
@click.option("--task", multiple=True, metavar="GLOB", help="Play only these tasks of the suite.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and play nothing.")
@flags_of(Settings)
@junit_flag
@json_flag
def run(
    suite: str | None,
    env: str | None,
    agents: tuple[str, ...],
    dry_run: bool,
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
        source, sweep = suite or env, sweep_of(agents)
        if sweep:
            plans, refused = _plan_sweep(source, sweep, options, options["out"])
        else:
            agent = agents if len(agents) > 1 else next(iter(agents), None)
            plans, refused = {"": make_tasks(source, agent, copy_containers(options))}, {}
        first = next(iter(plans.values()))[0]
        name = (
            Path(suite or env or "").stem
            if is_suite(source)
            else first.noted.get("base_task", first.name)
        )
        if dry_run:
            for key, error in refused.items():
                terminal.say(f"{key}: {error}")
            return _print_plan([task for tasks in plans.values() for task in tasks], results)
        settings = first.settings
        terminal.use_threads(settings.threads)
        given_out = options["out"] or settings.out
        if junit is not None:
            refuse_run_file(junit, "--junit", given_out)
        out = Path(given_out or new_folder(name)) if sweep else None
        if out:
            plans, refused = _plan_sweep(source, sweep, options, out, settings.trace)
        statuses = [terminal.status_of(InputError(f"{k}: {e}")) for k, e in refused.items()]
        runs: dict[str, Run] = {}
        if out and settings.overwrite:
            (out / REPORT).unlink(missing_ok=True)
        outputs = [str(junit)] if junit else []
        with suppress(OSError):  # a caller's stream may be no file
            outputs.append(os.path.realpath(f"/dev/fd/{results.fileno()}"))
        status = _play(name, plans, runs, bool(sweep), outputs)
        summaries = {key: each.summary for key, each in runs.items() if each.summary}
        if summaries:
            order = ranking({key: runs[key].totals for key in summaries}) if sweep else [""]
            summaries = {key: summaries[key] for key in order}
            _print(summaries, bool(sweep), as_json, results)
            out = out or runs[""].recorder.path
            terminal.say(f"the run folder{'s are in' if sweep else ' is'} {out}")
            if len(summaries) < len(plans) or any(each["partial"] for each in summaries.values()):
                terminal.say(f"to resume, run: {_resume_command(None if given_out else out)}")
            if junit is not None:
                cases = [
                    c
                    for key, each in summaries.items()
                    for c in formats.run_cases(each, key and f"{key}: ")
                ]
                formats.write_junit(cases, junit)
        sys.exit(max([status, *statuses, *map(_status_of, summaries.values())]))


def _plan_sweep(
    source: str | None,
    sweep: dict[str, str],
    options: dict[str, Any],
    out: str | Path | None,
    trace: str | None = None,
) -> tuple[dict[str, list[Task]], dict[str, RecipeError]]:
    """Return each agent's tasks, and the error of each whose recipe cannot be followed."""
    plans, refused = {}, {}
    for key, agent in sweep.items():
        own = {"out": os.path.join(out, key)} if out else {}
        if trace:
            stem, suffix = os.path.splitext(trace)
            own["trace"] = f"{stem}-{key}{suffix}"
        try:
            plans[key] = make_tasks(source, agent, {**copy_containers(options), **own})
        except RecipeError as error:
            refused[key] = error
    if not plans:
        raise next(iter(refused.values()))
    envs = dict.fromkeys(tasks[0].name for tasks in plans.values())
    if len(envs) > 1:
        raise InputError(
            f"these checkpoints are for different environments ({', '.join(envs):.200}), so they "
            "cannot be ranked; sweep each environment by itself, or list them in a suite"
        )
    return plans, refused


def _play(
    name: str,
    plans: dict[str, list[Task]],
    runs: dict[str, Run],
    is_sweep: bool,
    outputs: list[str],
) -> int:
    """Play the runs in order on the same lanes, and return the exit status.

    A sweep goes on past a checkpoint that is bad input.
    """
    statuses = [0]

    async def play_all() -> None:
        async with Runtime(
            **next(iter(plans.values()))[0].settings.values_for(Use.RUNTIME)
        ) as runtime:
            for key, tasks in plans.items():
                runs[key] = Run(tasks, Recorder(new_name=name), outputs=outputs)
                try:
                    await runtime._run(runs[key])
                except InputError as error:
                    if not is_sweep:
                        raise
                    statuses.append(terminal.status_of(InputError(f"{key}: {error}")))

    def current() -> tuple[str, Run] | None:
        return next(((key or name, each) for key, each in reversed(runs.copy().items())), None)

    try:
        with progress(current) as tick:
            block_on(play_all, tick)
    except InputError:
        raise
    except (LanewiseError, KeyboardInterrupt) as error:
        statuses.append(terminal.status_of(error))
    return max(statuses)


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
        if any(task["errors"] for each in summaries.values() for task in each["tasks"].values()):
            lines.append("In the ranking, each error counts as a failure with the lowest reward.")
        print_table(ranking_rows(summaries), lines, results)
    else:
        print_summary(summaries[""], results)
    results.flush()


def _print_plan(tasks: list[Task], results: TextIO) -> None:
    rows = [["Task", "Environment", "Agent", "Episodes", "First seeds", "Step limit"]]
    for task in tasks:
        settings, agent = task.settings, task.player.agent
        count = settings.episode_count
        seeds = ", ".join(str(settings.seed_of(episode)) for episode in range(min(count, 3)))
        texts = task.name, task.env, agent if isinstance(agent, str) else " ".join(agent)
        rows.append(
            [
                *map(wording.printable, texts),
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


def _resume_command(out: Path | None) -> str:
    arguments = [each for each in terminal.arguments() if each != "--overwrite"]
    return shlex.join(["lanewise", *arguments, *(["--out", str(out)] if out else [])])
