"""The `lanewise lane` command."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Any

import click

from lanewise.cli import terminal
from lanewise.cli.flags import flags_of
from lanewise.concurrency import block_on
from lanewise.experiment.snapshot import Snapshot
from lanewise.lanes.cores import default_lanes
from lanewise.net.keys import read_client_keys
from lanewise.net.sockets import zmq_address
from lanewise.plan.suite import is_suite
from lanewise.settings import JoinSettings, Settings
from lanewise.settings.kinds import Use, checked, options_of
from lanewise_lanes.errors import InputError


@click.command()
@click.argument("suite", required=False, metavar="[SUITE.toml]")
@click.option("--connect", required=True, metavar="ADDRESS", help="The run's --listen.")
@click.option("--env", metavar="ENV", help="The run's environment.")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="AGENT",
    help="The run's agent, or its sweep. It is needed only if it runs in the lanes.",
)
@click.option("--task", multiple=True, metavar="GLOB", help="Offer only these tasks of the suite.")
@flags_of(JoinSettings)
@flags_of(Settings, Use.LANES_OWN)
def lane(
    suite: str | None, connect: str, env: str | None, agents: tuple[str, ...], **options: Any
) -> None:
    """Run lanes on this machine for a `lanewise run --listen`, until that run ends."""
    from lanewise.lanes.remote.driver_connection import Route
    from lanewise.lanes.remote.host import host_lanes
    from lanewise.lanes.remote.offers import own_offers

    with terminal.command():
        source: Any = env if suite is None else suite  # None: the agent's recipe names it
        if (suite and (env or not is_suite(suite))) or not (source or agents):
            raise InputError("give either a suite's .toml file or --env, the same as the run's")
        if not connect.startswith(("tcp://", "ipc://")):
            raise InputError(f"cannot connect to {connect!r}; write tcp://HOST:PORT or ipc://PATH")
        given = {name: options.pop(name) for name in (*options_of(Settings, Use.LANES_OWN), "task")}
        own = checked(JoinSettings, options)
        route = Route(zmq_address(connect), read_client_keys(own.key, own.server_key))
        with closing(Snapshot()) as snapshot:
            has_no_agent = own.placement == "driver" and source is not None
            offers = own_offers(source, agents, given, has_no_agent, snapshot)
            lanes = own.lanes or default_lanes(offers[0].threads)
            block_on(partial(host_lanes, route, offers, lanes, own.wait))
