"""The commands that play stored episodes again: `replay` and `verify`."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.api import block_on
from lanewise.cli import terminal
from lanewise.cli.flags import F, flags_of, folder_argument, task_flag
from lanewise.pool.replaying import play_replay
from lanewise.pool.replays import holds_replays
from lanewise.reports.wording import describe_fault, printable
from lanewise.settings import Settings
from lanewise.settings.kinds import Use
from lanewise.settings.secrets import secrets_in
from lanewise.store.reading import read_summary
from lanewise.store.record import Record
from lanewise.verification import StoredRun, same_outcome
from lanewise_lanes.errors import InputError


def _secret_flags(command: F) -> F:
    """Add the flags that give again what a run stores only a digest of."""
    command = click.option(
        "--secret",
        "keys",
        multiple=True,
        metavar="TEXT",
        help="A key or password of the run, or the address that holds it.",
    )(command)
    command = click.option(
        "--agent",
        "addresses",
        multiple=True,
        metavar="ADDRESS",
        callback=_addresses,
        help="The address of the run's agent, if that holds a key.",
    )(command)
    return click.option(
        "--env-var",
        "variables",
        multiple=True,
        metavar="NAME=TEXT",
        callback=_variables,
        help="A variable of the run, unless it is exported here.",
    )(command)


def _addresses(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(secrets_in, given)):
        raise click.BadParameter("it holds no key or password; the run's own agent is played")
    return given


def _variables(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write NAME=TEXT")
    return {name.strip(): text for name, _, text in (pair.partition("=") for pair in given)}


@click.command()
@folder_argument
@task_flag
@click.option("--episode", required=True, type=int, metavar="K", help="Its number, from 0.")
@click.option("--video", is_flag=True, help="Save a video of it in the run folder.")
@_secret_flags
@flags_of(Settings, Use.REPLAY)
def replay(folder: Path, task: str | None, episode: int, video: bool, **options: Any) -> None:
    """Play one episode again in this process, where a debugger works.

    DIR is a run folder, or a pool's folder of replays.
    """
    with terminal.command() as results:
        stored: Record | None
        if holds_replays(folder):
            if video:
                raise InputError("--video needs a run folder; a pool's replays have no video")
            stored, played = play_replay(folder, episode, options["keys"], terminal.use_threads)
        else:
            stored_run = _open(folder, task, options)
            stored = stored_run.record(episode)
            played = block_on(partial(stored_run.replay, episode, video))
            if video and stored_run.video(episode).exists():
                terminal.say(f"the video is {stored_run.video(episode)}")
        if played is None:
            assert stored is not None
            print(
                f"Episode {episode} had not ended when its saved actions ran out. "
                f"The record has: {_outcome(stored)}",
                file=results,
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


@click.command()
@folder_argument
@task_flag
@click.option(
    "--sample",
    default=8,
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Episodes to play again.",
)
@_secret_flags
@flags_of(Settings, Use.REPLAY)
def verify(folder: Path, task: str | None, sample: int, **options: Any) -> None:
    """Play some episodes again, alone and in new environments, and explain any difference."""
    with terminal.command() as results:
        done = [name for name, own in read_summary(folder)["tasks"].items() if own["done"]]
        names: list[Any] = done if task is None and done else [task]
        here, status = Path.cwd(), 0
        for name in names:
            os.chdir(here)  # opening the previous task changed the directory
            verdict = block_on(partial(_open(folder, name, options).verify, sample))
            results.write(f"{printable(name)}: " if len(names) > 1 else "")
            if verdict.finding is None:
                print(
                    f"All {verdict.played} episodes played again match their records.", file=results
                )
                continue
            episodes = ", ".join(str(record.episode) for record in verdict.mismatched)
            print(
                f"{len(verdict.mismatched)} of {verdict.played} episodes played again differ from "
                f"their records ({episodes}).\nFinding: {verdict.finding}",
                file=results,
            )
            status = terminal.CHECK_FAILED
        sys.exit(status)


def _open(folder: Path, task: str | None, options: dict[str, Any]) -> StoredRun:
    overrides = dict(options)
    variables, keys = (
        overrides.pop("variables"),
        [*overrides.pop("keys"), *overrides.pop("addresses")],
    )
    stored_run = StoredRun(folder, task, overrides, variables, keys)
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
