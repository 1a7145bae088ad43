"""Remote lanes whose relay is in this process. Their lanes and sockets are real."""

import os
from contextlib import closing

import lanewise
from lanewise.concurrency import in_background
from lanewise.experiment.snapshot import Snapshot
from lanewise.lanes.remote.driver_connection import Route
from lanewise.lanes.remote.host import host_lanes
from lanewise.lanes.remote.offers import own_offers
from tests.kit.needs import ROOT

ENVS, AGENTS, GAMES = (f"{ROOT}/tests/kit/{name}.py" for name in ("envs", "agents", "games"))
WALK, RECALLS = f"{ENVS}:Walk", f"{AGENTS}:Recalls"


def listening(lanes=0, **settings):
    return lanewise.Runtime(lanes, listen="tcp://127.0.0.1:0", **settings)


async def join(address, env, agent=None, lanes=1, keys=None, wait=60, **given):
    """As `lanewise lane`."""
    with closing(Snapshot()) as snapshot:
        offers = own_offers(env, [agent] if agent else [], given, False, snapshot)
        await host_lanes(Route(address, keys), offers, lanes, wait)


def beside(*coroutines):
    return in_background(*(lambda each=each: each for each in coroutines))


class HeldTask:
    """Walk, where seed 5 rings and waits, the first time, until it is let go."""

    def __init__(self, folder, doorbell):
        self._go = folder / "go"
        os.mkfifo(self._go)
        self.flags = (
            f"--env {ENVS}:Held --env-arg at=[5] --env-arg folder={folder} "
            f"--env-arg doorbell={doorbell.path} --agent {RECALLS}"
        )

    def let_go(self):
        self._go.write_text("")
