"""The `lanewise` command."""

from __future__ import annotations

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

from lanewise.checking import StoredRun, same_outcome
from lanewise.cli import terminal
from lanewise.cli.flags import flags_of
from lanewise.cli.progress import progress
from lanewise.cli.tables import print_summary
from lanewise.connections import server
from lanewise.connections.keys import make_keys
from lanewise.data.export import export as export_dataset
from lanewise.driver.evaluation import Evaluation
from lanewise.driver.ledger import Ledger, describe_fault
from lanewise.plan.options import checked
from lanewise.plan.settings import ServerSettings, Settings
from lanewise.plan.task import make_task
from lanewise.pool.replaying import play_replay
from lanewise.pool.replays import holds_replays
from lanewise.results.reading import read_summary
from lanewise.results.record import Record
from lanewise.runtime import block_on, run_on_new_lanes
from lanewise_lanes.errors import InputError, LanewiseError

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print summary.json's content.")
_folder = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="lanewise", prog_name="lanewise")
def main() -> None:
    """Evaluate reinforcement-learning and robot policies."""


@main.command()
@click.option(
    "--env",
    required=True,
    metavar="ENV",
    help="A Gymnasium id, module:EnvId, module:factory, file.py:factory, weiss:[DECK], "
    "envpool:ID or pettingzoo:MODULE.",
)
@click.option(
    "--agent",
    "agents",
    required=True,
    multiple=True,
    metavar="AGENT",
    help="random, first-legal, module:name, file.py:name, a .zip or .onnx checkpoint, or a "
    "server's address. Several addresses are replicas.",
)
@flags_of(Settings)
@_json_flag
def run(env: str, agents: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score an agent on an environment, and write a run folder."""
    with terminal.command() as results:
        task = make_task(env, agents if len(agents) > 1 else agents[0], options)
        terminal.use_threads(task.settings.threads)
        ledger = Ledger(task, write=True)
        try:
            with progress(task.name, ledger) as tick:
                block_on(partial(run_on_new_lanes, Evaluation(task, ledger)), tick)
            status = terminal.SOME_ERRORS if ledger.tally.errors else 0
        except InputError:
            raise
        except (LanewiseError, terminal.Interrupted) as error:
            status = terminal.status_of(error)
        if ledger.summary is not None:
            _print(ledger.summary, as_json, results)
            terminal.say(f"the run folder is {ledger.path}")
            if ledger.summary["partial"]:
                terminal.say(f"to resume, run: {_resume_command(ledger, task.settings)}")
        sys.exit(status)


@main.command()
@_folder
@_json_flag
def show(folder: Path, as_json: bool) -> None:
    """Print the summary of a run folder, finished or not."""
    with terminal.command() as results:
        summary = read_summary(folder)
        for warning in summary["warnings"]:
            terminal.say(warning)
        _print(summary, as_json, results)


@main.command()
@_folder
@click.option("--episode", required=True, type=int, metavar="K", help="Its number, from 0.")
@flags_of(Settings, only=("key", "server_key", "agent_timeout"))
def replay(folder: Path, episode: int, **options: Any) -> None:
    """Play one episode again in this process, where a debugger works.

    DIR is a run folder, or a pool's folder of replays.
    """
    with terminal.command() as results:
        stored: Record | None
        if holds_replays(folder):
            stored, played = play_replay(folder, episode, terminal.use_threads)
        else:
            stored_run = _open(folder, options)
            stored = stored_run.record(episode)
            played = block_on(partial(stored_run.replay, episode))
        if played is None:
            assert stored is not None
            print(
                f"Episode {episode} outlasts its actions. It was: {_outcome(stored)}", file=results
            )
            sys.exit(terminal.CHECK_FAILED)
        if played.fault:
            terminal.say(describe_fault(played, played.fault))
        print(f"Episode {episode} (seed {played.seed}): {_outcome(played)}", file=results)
        if stored is None:
            print("The run has no record of it to compare with.", file=results)
        elif same_outcome(stored, played):
            print(f"The {'fault' if played.fault else 'digest'} matches the record.", file=results)
        else:
            print(f"This differs from the record: {_outcome(stored)}", file=results)
            sys.exit(terminal.CHECK_FAILED)
        sys.exit(terminal.SOME_ERRORS if played.fault else 0)


@main.command()
@_folder
@click.option(
    "--sample",
    default=8,
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Episodes to play again.",
)
@flags_of(Settings, only=("key", "server_key", "agent_timeout", "step_timeout"))
def verify(folder: Path, sample: int, **options: Any) -> None:
    """Play some episodes again, alone and in new environments, and explain any difference."""
    with terminal.command() as results:
        verdict = block_on(partial(_open(folder, options).verify, sample))
        if verdict.finding is None:
            print(f"All {verdict.played} episodes played again match their records.", file=results)
            return
        episodes = ", ".join(str(record.episode) for record in verdict.mismatched)
        print(
            f"{len(verdict.mismatched)} of {verdict.played} episodes played again differ from "
            f"their records ({episodes}).\nFinding: {verdict.finding}",
            file=results,
        )
        sys.exit(terminal.CHECK_FAILED)


@main.command()
@_folder
@click.option("--name", metavar="ID", help="The dataset's id. [default: lanewise/DIR-v0]")
def export(folder: Path, name: str | None) -> None:
    """Write a run's trajectories as a Minari dataset."""
    with terminal.command() as results:
        name, path, count = export_dataset(folder, name)
        print(
            f"Wrote {count:,} episodes to {path}.\nLoad it with minari.load_dataset({name!r}).",
            file=results,
        )


@main.command()
@click.argument("agent")
@click.option(
    "--bind",
    default=server.DEFAULT_ADDRESS,
    show_default=True,
    metavar="ADDRESS",
    help="tcp://HOST:PORT or ipc://PATH. A port of 0 picks a free one.",
)
@flags_of(ServerSettings)
def serve(agent: str, bind: str, **options: Any) -> None:
    """Offer an agent to `lanewise run --agent ADDRESS`, until stopped."""
    with terminal.command():
        terminal.use_threads(checked(ServerSettings, options).threads)
        block_on(partial(server.serve, agent, bind, **options))


@main.command()
@click.argument("name", default="lanewise", type=click.Path(path_type=Path))
def keygen(name: Path) -> None:
    """Write a key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    with terminal.command() as results:
        public, secret = make_keys(name)
        print(f"Public key: {public}\nSecret key: {secret}", file=results)


def _open(folder: Path, options: dict[str, Any]) -> StoredRun:
    stored_run = StoredRun(folder, options)
    terminal.use_threads(stored_run.threads)
    for change in stored_run.changes():
        terminal.say(f"since the run, {change}")
    return stored_run


def _outcome(record: Record) -> str:
    if record.fault:
        return (
            f"{record.fault.code} at step {record.steps}, fingerprint {record.fault.fingerprint}."
        )
    return f"total reward {record.total_reward} in {record.steps} steps, digest {record.digest}."


def _print(summary: dict[str, Any], as_json: bool, results: TextIO) -> None:
    if as_json:
        print(json.dumps(summary, indent=2), file=results)
    else:
        print_summary(summary, results)
    results.flush()


def _resume_command(ledger: Ledger, settings: Settings) -> str:
    arguments = [each for each in sys.argv[1:] if each != "--overwrite"]
    out = [] if settings.out else ["--out", str(ledger.path)]
    return shlex.join(["lanewise", *arguments, *out])
