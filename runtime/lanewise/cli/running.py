"""The `lanewise run` command."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import click

from lanewise.cli import terminal
from lanewise.cli.flags import flags_of, json_flag, junit_flag
from lanewise.picking import check_can_pick
from lanewise.cli.playing import Playing, SweepFolder
from lanewise.cli.tables import print_table
from lanewise.experiment.recipes import RecipeError
from lanewise.plan import halving
from lanewise.plan.suite import is_suite, make_tasks
from lanewise.plan.sweep import sweep_of
from lanewise.plan.task import Task
from lanewise.reports import wording
from lanewise.settings import Settings
from lanewise.settings.secrets import masked
from lanewise.store.folder import new_folder
from lanewise.store.live import holding
from lanewise.store.own_files import check_output
from lanewise_lanes.errors import InputError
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
        source, sweep = suite or env, sweep_of(agents)
        if sweep:
            plans, refused = _plan_sweep(source, sweep, options, options["out"])
        else:
            agent = agents if len(agents) > 1 else next(iter(agents), None)
            plans, refused = {"": make_tasks(source, agent, copy_containers(options))}, {}
        first = next(iter(plans.values()))[0]
        name = first.noted.get("base_task", first.name)
        name = Path(suite or env or "").stem if is_suite(source) else name
        if pick_best:
            check_can_pick(plans)
        if dry_run:
            for key, error in refused.items():
                terminal.say(f"{key}: {error}")
            _print_plan([task for tasks in plans.values() for task in tasks], results)
            return _print_rounds(plans, results) if pick_best else None
        settings = first.settings
        terminal.use_threads(settings.threads)
        given_out = options["out"] or settings.out
        if junit is not None:
            check_output(junit, "--junit", given_out)
        outputs = [str(junit)] if junit else []
        with suppress(OSError):  # a caller's stream may be no file
            outputs.append(os.path.realpath(f"/dev/fd/{results.fileno()}"))
        playing = Playing(name, settings, outputs, results, as_json, junit, bool(given_out))
        if not sweep:
            sys.exit(playing.play_all(plans, None))
        out = Path(given_out or new_folder(name))
        plans, refused = _plan_sweep(source, sweep, options, out, settings.trace)
        folder = SweepFolder(out, sweep, refused, settings.overwrite)
        click.get_current_context().with_resource(holding(out))
        status = (playing.pick_best if pick_best else playing.play_all)(plans, folder)
        sys.exit(max(status, terminal.BAD_INPUT if folder.failed else 0))


def _plan_sweep(
    source: str | None,
    sweep: dict[str, str],
    options: dict[str, Any],
    out: str | Path | None,
    trace: str | None = None,
) -> tuple[dict[str, list[Task]], dict[str, RecipeError]]:
    """Return each agent's tasks, and the error of each whose recipe cannot be followed."""
    plans, refused = {}, {}
    for key in sweep:
        own = {"out": os.path.join(out, key)} if out else {}
        if trace:
            stem, suffix = os.path.splitext(trace)
            own["trace"] = f"{stem}-{key}{suffix}"
        try:
            plans[key] = make_tasks(source, sweep[key], {**copy_containers(options), **own})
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


def _print_plan(tasks: list[Task], results: TextIO) -> None:
    rows = [["Task", "Environment", "Agent", "Episodes", "First seeds", "Step limit"]]
    for task in tasks:
        settings, agent = task.settings, task.player.agent
        count = settings.episode_count
        seeds = ", ".join(str(settings.seed_of(episode)) for episode in range(min(count, 3)))
        texts = task.name, task.env, agent if isinstance(agent, str) else " ".join(agent)
        rows.append(
            [
                *map(wording.printable, masked(texts)),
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


def _print_rounds(plans: dict[str, list[Task]], results: TextIO) -> None:
    rows, agents = [["With --pick-best", "Agents", "Episodes of each, so far"]], len(plans)
    for number, lengths in enumerate(halving.rounds(agents, next(iter(plans.values()))), 1):
        rows.append([f"round {number}", f"{agents:,}", f"{sum(lengths.values()):,}"])
        agents = halving.survivors(agents)
    print_table([*rows, ["fresh seeds", "1", rows[-1][2]]], [], results)
