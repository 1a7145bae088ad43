"""The commands that play stored episodes again: `replay` and `verify`."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from lanewise.api import on_one_new_lane
from lanewise.calls.verification import (
    MOST_SAMPLED,
    SAMPLE,
    StoredRun,
    StoredTask,
    TaskVerification,
    Verifying,
    same_outcome,
)
from lanewise.cli import terminal
from lanewise.cli.flags import F, flags_of, folder_argument, task_flag
from lanewise.concurrency import block_on
from lanewise.pool.replaying import play_replay
from lanewise.pool.replays import holds_replays
from lanewise.settings import Settings
from lanewise.settings.kinds import Use
from lanewise.settings.secrets import secrets_in
from lanewise.store.record import Record, describe_fault
from lanewise.text import as_settings, printable
from lanewise_lanes.errors import InputError


def secret_flags(command: F) -> F:
    """Add the flags that give again what a run stores only a digest of."""
    command = click.option(
        "--secret",
        multiple=True,
        metavar="TEXT",
        help="A key or password of the run, or the address that holds it.",
    )(command)
    command = click.option(
        "--agent",
        multiple=True,
        metavar="ADDRESS",
        callback=_addresses,
        help="The address of the run's agent, if that holds a key.",
    )(command)
    return click.option(
        "--env-var",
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
@secret_flags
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
            stored, played = play_replay(folder, episode, options["secret"], terminal.use_threads)
        else:
            run = StoredRun(folder, options)
            own = StoredTask(run, task)
            terminal.use_threads(own.threads)
            with run.in_its_directory():
                own.warn_of_changes()
                stored = own.record(episode)
                replay = partial(own.replay, episode=episode, video=video)
                played = block_on(partial(on_one_new_lane, replay))
            if video and own.video(episode).exists():
                terminal.say(f"the video is {own.video(episode)}")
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
        if condition := (stored or played).condition:
            print(f"Its condition is {printable(as_settings(condition), None)}.", file=results)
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
    default=SAMPLE,
    type=click.IntRange(1, MOST_SAMPLED),
    metavar="N",
    help="Episodes to play again.",
)
@secret_flags
@flags_of(Settings, Use.REPLAY)
def verify(folder: Path, **options: Any) -> None:
    """Play some episodes again, alone and in new environments, and explain any difference."""
    with terminal.command() as results:
        verifying = Verifying(folder, options)
        terminal.use_threads(verifying.tasks[0].threads)

        def print_task(name: str, found: TaskVerification) -> None:
            prefix = f"{printable(name)}: " if len(verifying.tasks) > 1 else ""
            print(prefix + _finding(found), file=results)

        with verifying.stored.in_its_directory():
            found = block_on(partial(on_one_new_lane, partial(verifying.play, on_task=print_task)))
        sys.exit(0 if found.passed else terminal.CHECK_FAILED)


def _finding(found: TaskVerification) -> str:
    if found.finding is None:
        return f"All {found.played} episodes played again match their records."
    episodes = ", ".join(str(record.episode) for record in found.mismatched)
    return (
        f"{len(found.mismatched)} of {found.played} episodes played again differ from their "
        f"records ({episodes}).\nFinding: {found.finding}"
    )


def _outcome(record: Record) -> str:
    if record.fault:
        return (
            f"{record.fault.code} at step {record.steps}, fingerprint {record.fault.fingerprint}."
        )
    return f"total reward {record.total_reward} in {record.steps} steps, digest {record.digest}."
