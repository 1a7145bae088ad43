"""The `lanewise tournament` command."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import click

from lanewise.api import sweep_on_new_lanes
from lanewise.calls.tournaments import TournamentRun
from lanewise.cli import terminal
from lanewise.cli.flags import flags_for, json_flag
from lanewise.cli.running import files_of, say_how_to_resume, with_progress
from lanewise.cli.tables import print_tournament
from lanewise.settings.tournament import tournament_options
from lanewise.store.own_files import TOURNAMENT
from lanewise.store.schema import as_json as json_of
from lanewise_lanes.errors import InputError


@click.command()
@click.option(
    "--env",
    metavar="GAME",
    help="A game for two, such as openspiel:connect_four, pgx:othello, pettingzoo:chess_v6, weiss: "
    "or your own.",
)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="AGENT",
    help="Any agent that `lanewise run` takes, a quoted pattern, a training folder, heuristic, or "
    "a bot such as 'openspiel:mcts(max_simulations=100)'. Give it once for each.",
)
@click.option(
    "--pick-best",
    is_flag=True,
    help="Play a quarter of the games, most of them among the leaders.",
)
@flags_for(tournament_options())
@json_flag
def tournament(
    env: str | None, agents: tuple[str, ...], pick_best: bool, as_json: bool, **options: Any
) -> None:
    """Play each pair of agents at a game, and rate them."""
    with terminal.command() as results:
        if not agents:
            raise InputError("give two agents or more by --agent, or a training folder")
        planned = TournamentRun(env, agents, options, pick_best)
        terminal.use_threads(planned.settings.threads)
        play = partial(sweep_on_new_lanes, planned, files_of(results))
        status = with_progress(play, lambda: planned.current)
        if (standings := planned.standings) is None:
            sys.exit(status)
        if as_json:
            print(json_of(standings), file=results)
        else:
            print_tournament(standings, results)
        results.flush()
        terminal.say(f"{TOURNAMENT} and the pairs' run folders are in {planned.folder}")
        if standings.partial:
            say_how_to_resume(None if planned.out else planned.folder)
        has_errors = any(pair.unscored for pair in standings.pairs)
        sys.exit(max(status, terminal.SOME_ERRORS if has_errors else 0))
